"""From the first step that is seen to be wrong, to the one that has made it so."""

from collections.abc import Sequence

from oprig.diagnosis.steps import PlainStep, source_of
from oprig.job.ops import is_quantizing, split_name
from oprig.job.schema import Job
from oprig.protocol.result import Explanation
from oprig_workers.explaining.excerpts import Excerpts
from oprig_workers.explaining.probes import Prober
from oprig_workers.messages.facts import Facts

BACK_ENDS = {"ethos-u": "Vela", "vgf": "the model converter"}
MOST_UNSEEN = 6


def explain_wrong_layer(
    job: Job, facts: Facts, prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """Following has found it. But it judges a layer together with those that it could not see."""
    layer = next((layer for layer in facts.layers if layer.passed is False), None)
    if layer is None or facts.blame != "lowering" or any(o.rewritten for o in facts.outputs):
        return None
    steps = dict(zip(job.plan.calls, excerpts.steps, strict=True))
    if (step := steps.get(layer.step)) is None:
        return None
    right = {steps[one.step].name for one in facts.layers if one.passed and one.step in steps}
    unseen = _unseen_before(step, excerpts.steps, right)
    if not unseen or excerpts.run([step.name], [step]).result.verdict != "pass":
        return _blaming(job, step, [])
    names = " and ".join(f"`{earlier.name}`" for earlier in unseen)
    joined = (
        f"It is right when it is run alone, so the fault lies in how it is joined to {names}, and "
        "may be the earlier step's."
    )
    return _first_wrong(job, step, unseen, prober, excerpts) or _blaming(job, step, [joined])


def _unseen_before(step: PlainStep, steps: Sequence[PlainStep], right: set[str]) -> list[PlainStep]:
    wanted, unseen = set(map(source_of, step.uses)) - right, []
    for earlier in reversed(steps):
        if earlier.name in wanted:
            wanted |= set(map(source_of, earlier.uses)) - right
            unseen += [] if is_quantizing(earlier.op) else [earlier]
    return unseen[:MOST_UNSEEN][::-1]


def explain_earlier(
    job: Job, seen: PlainStep, doubtful: Sequence[PlainStep], prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """For a step that is wrong in its graph, but may only have been fed wrongly."""
    innocent = doubtful and excerpts.run([seen.name], [seen]).result.verdict == "pass"
    return _first_wrong(job, seen, doubtful, prober, excerpts) if innocent else None


def _first_wrong(
    job: Job, seen: PlainStep, doubtful: Sequence[PlainStep], prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """Each is made one more output. A wrong shape then shows as a fault at run time."""
    # The fault is before Vela, which has faults of its own with outputs that it only passes on.
    lowered = {"target": "tosa", "runner": "auto"} if job.canonical_target.npu else {}
    for step in doubtful:
        own = excerpts.results_of(step)
        others = [output for output in prober.outputs if output not in own]
        result = prober.run([*own, *others], **lowered).result
        if result.cause == "run" or any(o.passed is False for o in result.outputs[: len(own)]):
            notes = [
                f"With that step as an output too: {result.message}",
                f"The fault is first seen at `{seen.name}`, which is right when it is run alone.",
            ]
            return _blaming(job, step, notes)
    return None


def _blaming(job: Job, step: PlainStep, notes: list[str]) -> Explanation:
    op, back_end = split_name(step.op)[0], BACK_ENDS.get(job.canonical_target.family)
    return Explanation(
        summary=f"`{step.name}` ({op}) is the first step whose numbers go wrong. The stage to "
        f"blame is ExecuTorch's lowering{f', before {back_end}' if back_end else ''}.",
        step=step.name,
        op=op,
        stage="lowering",
        notes=notes,
    )
