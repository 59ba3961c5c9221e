"""Finding the first step that goes wrong, with few tries. Nothing here runs a job."""

from collections.abc import Callable, Sequence

from oprig.diagnosis.steps import PlainStep, needed

# Among this many, each is tried in turn: a later step can mask a fault, which misleads halving.
MOST_SCANNED = 40
SCANNED_AFTER_HALVING = 4


def first_wrong(
    steps: Sequence[PlainStep], suspects: Sequence[PlainStep], wrong: Callable[[PlainStep], bool]
) -> PlainStep | None:
    """`suspects` are some of `steps`, in order."""
    left = list(suspects)
    limit = MOST_SCANNED if len(left) <= MOST_SCANNED else SCANNED_AFTER_HALVING
    while len(left) > limit:
        middle = left[(len(left) - 1) // 2]
        before = {step.name for step in needed(steps, [middle.reference])}
        keep_before = wrong(middle)
        left = [step for step in left if (step.name in before) == keep_before]
    return next(filter(wrong, left), None)
