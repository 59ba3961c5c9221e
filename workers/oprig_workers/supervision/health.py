"""Runners that depend on something outside can break, and must not then fail users' jobs."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oprig.job.known import KNOWN_JOB
from oprig.job.schema import Job
from oprig.job.targets import SELF_CONTAINED
from oprig.job.toolchains import DEFAULT
from oprig.protocol.records import Offer
from oprig.protocol.result import Result
from oprig.rules.need import Need

# These are all within the toolchain's process, and work as well as they did at the start.
# What a broken board looks like.
SUSPICIOUS = ("lab", "run", "timeout", "mismatch")
STRIKES = 3
FIRST_RECHECK_S = 2
LAST_RECHECK_S = 60

log = logging.getLogger("oprig")


def known_job(like: Job, runner: str) -> Job:
    """Returns the self-test job, for the board that `like` ran on."""
    target = like.canonical_target
    memory_mode = like.all_options.memory_mode if not like.options.vela_ini else None
    board = {"target": target.name if target.npu else target.family, "runner": runner}
    return Job.parse(KNOWN_JOB | board | {"options": {"memory_mode": memory_mode}})


@dataclass
class _Trouble:
    job: Job
    message: str = ""
    strikes: int = 0
    due: float = 0


class RunnerHealth:
    def __init__(self, try_job: Callable[[Job], Result]) -> None:
        self._try_job = try_job
        self._troubles: dict[Need, _Trouble] = {}

    def applied_to(self, offers: Sequence[Offer]) -> list[Offer]:
        return [self._applied_to(offer) for offer in offers]

    def doubt(self, job: Job, result: Result) -> str | None:
        """Says why the runner is to blame for this result, if it is."""
        runner = result.runner
        # A board is checked with a stored program, while its job still holds it.
        if runner is None or runner in (*SELF_CONTAINED, "board") or result.cause not in SUSPICIOUS:
            return None
        known = known_job(job, runner)
        alike = known.model_copy(update={"toolchain": job.toolchain})
        if job.toolchain != DEFAULT and self._try_job(alike).verdict == "pass":
            return None
        # An added toolchain may itself be what is broken, so the default one has the last word.
        trouble = self._check(known)
        return trouble and f"the runner `{runner}` fails its known job too: {trouble}"

    def recheck(self) -> None:
        for trouble in list(self._troubles.values()):
            if trouble.strikes >= STRIKES and time.monotonic() >= trouble.due:
                self._check(trouble.job)

    def _check(self, job: Job) -> str | None:
        need, result = Need.of(job), self._try_job(job)
        # A job that never reached the runner says nothing against it.
        if result.verdict == "pass" or result.runner is None:
            if self._troubles.pop(need, None):
                log.warning("%s passes its known job again", need)
            return None
        trouble = self._troubles.setdefault(need, _Trouble(job))
        trouble.message, trouble.strikes = result.message, trouble.strikes + 1
        pause_s = FIRST_RECHECK_S * 2 ** min(trouble.strikes - STRIKES, 10)
        trouble.due = time.monotonic() + min(pause_s, LAST_RECHECK_S)
        log.warning(
            "%s fails its known job (%d in a row): %s", need, trouble.strikes, result.message
        )
        return result.message

    def _applied_to(self, offer: Offer) -> Offer:
        if not self._troubles:
            return offer
        withdrawn = {
            need.configuration: f"withdrawn, as it fails its known job: {trouble.message}"
            for need, trouble in list(self._troubles.items())
            if (need.family, need.runners) == (offer.family, (offer.runner,))
            and trouble.strikes >= STRIKES
        }
        # One broken board leaves a runner its others.
        if offer.reason or not withdrawn or set(offer.configurations or []) - set(withdrawn):
            return offer.model_copy(update={"withdrawn": withdrawn})
        return offer.model_copy(update={"reason": next(iter(withdrawn.values()))})
