"""The workers that are live, and what they offer."""

import time
from collections.abc import Mapping, Sequence

from oprig.assignment import Registration
from oprig.errors import NotFound
from oprig.records import Offer, RunnerStatus, TargetRecord
from oprig.targets import MAIN_TARGETS, NAMED_TARGETS, RUNNERS
from oprig_service.store.queue import Need

# A worker calls at least every ten seconds, however busy its toolchain is.
LEASE_S = 30.0
NO_WORKER = "no worker is live"


class Roster:
    def __init__(self) -> None:
        self._workers: dict[str, Registration] = {}
        self._last_seen: dict[str, float] = {}

    def add(self, worker: str, registration: Registration) -> None:
        self._last_seen[worker] = time.monotonic()
        self._workers[worker] = registration

    def remove(self, worker: str) -> None:
        self._workers.pop(worker, None)
        self._last_seen.pop(worker, None)

    def touch(self, worker: str) -> Registration:
        """Renew a worker's lease."""
        if (registration := self._workers.get(worker)) is None:
            raise NotFound(f"the worker {worker} is not registered")
        self._last_seen[worker] = time.monotonic()
        return registration

    def live(self) -> Mapping[str, Registration]:
        return self._workers.copy()

    def offers(self) -> list[Offer]:
        return [offer for worker in self.live().values() for offer in worker.offers]

    def silent(self) -> list[str]:
        oldest = time.monotonic() - LEASE_S
        return [worker for worker, seen in self._last_seen.copy().items() if seen < oldest]


def objection(offers: Sequence[Offer], need: Need) -> str | None:
    """Say why none of these offers meets a need, or None if one does."""
    reasons = {runner: _reason(offers, need.family, runner) for runner in need.runners.split()}
    if None in reasons.values():
        return None
    return "; ".join(f"no runner `{runner}`: {reason}" for runner, reason in reasons.items())


def _reason(offers: Sequence[Offer], family: str, runner: str) -> str | None:
    for_family = [offer for offer in offers if offer.family == family]
    reasons = [offer.reason for offer in for_family if offer.runner == runner]
    if reasons:
        return None if None in reasons else reasons[0]
    if not offers:
        return NO_WORKER
    others = ", ".join(dict.fromkeys(offer.runner for offer in for_family))
    return f"the runners for {family} targets are {others}"


def describe_targets(offers: Sequence[Offer]) -> list[TargetRecord]:
    return [_describe_target(name, offers) for name in MAIN_TARGETS]


def _describe_target(name: str, offers: Sequence[Offer]) -> TargetRecord:
    target = NAMED_TARGETS[name]
    executes = RUNNERS[target.family] | {
        offer.runner: offer.executes for offer in offers if offer.family == target.family
    }
    reasons = {runner: _reason(offers, target.family, runner) for runner in executes}
    return TargetRecord(
        name=name,
        aliases=[
            alias for alias, other in NAMED_TARGETS.items() if other == target and alias != name
        ],
        macs=list(target.npu.sizes) if target.npu else [],
        integer_only=target.integer_only,
        runners=[
            RunnerStatus(
                name=runner, executes=executes[runner], available=not reason, reason=reason
            )
            for runner, reason in reasons.items()
        ],
    )
