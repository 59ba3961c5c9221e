"""Names layers in a sentence."""

from collections.abc import Sequence

MOST_NAMED = 4


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more layers"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
