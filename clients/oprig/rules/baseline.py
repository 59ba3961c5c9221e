"""Chooses a run's baseline among earlier runs. The service applies this rule for every client."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oprig.errors import InvalidRequest
from oprig.spelling import quote

BASELINE = "baseline"
"""This label keeps the id of the run that a build was compared with."""
ALLOW_GROWTH = "allow_growth"
"""This label keeps the percent of growth that a build allowed, if that was not the usual."""
TUNING = "tuning"
"""A run with this label, like each of its jobs, tries settings. It is no build."""

MOST_LOOKED_INTO = 50


class Candidate(NamedTuple):
    id: str
    name: str | None
    labels: Mapping[str, str]
    whole: bool
    """It went to its end, none of it was cancelled, and some of it reached a verdict."""


def read_label(text: str, at: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InvalidRequest.at((at,), f"expected a label such as branch=main, not {quote(text)}")
    return name, value


def choose_baseline(
    oldest_first: Sequence[Candidate],
    name: str | None,
    labels: Mapping[str, str],
    shares_a_target: Callable[[Candidate], bool],
) -> Candidate | None:
    """Picks the best baseline among these runs, for a run with this name and these labels."""
    builds = (run for run in oldest_first if TUNING not in run.labels)
    ours = [run for run in builds if same_repository(run.labels, labels)]
    # A commit's place in history is that of its first run, however late it is tried again.
    places: dict[str, int] = {}
    for place, run in enumerate(ours):
        places.setdefault(_commit(run), place)
    own_place = places.get(labels.get("commit", ""), len(ours))

    def merit(run: Candidate) -> tuple[bool, bool, bool, int]:
        # `pytest tests` holds the cases of `pytest tests -k conv`.
        wider = bool(name and run.name and name.startswith(run.name))
        # A pull request's run may be of a merge, which is on no branch.
        return run.name == name, wider, "pull_request" not in run.labels, places[_commit(run)]

    earlier = [run for run in ours if run.whole and places[_commit(run)] < own_place]
    best_first = sorted(earlier, key=merit)[::-1][:MOST_LOOKED_INTO]
    # A build for each target makes runs of one name that have no case in common.
    return next(filter(shares_a_target, best_first), best_first[0] if best_first else None)


def _commit(run: Candidate) -> str:
    return run.labels.get("commit") or run.id


def same_repository(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """A fork that builds on the same lab has a `main` too."""
    return len({one.get("repository"), other.get("repository")} - {None}) < 2
