"""Runners that depend on something outside can break, and must not then fail users' jobs."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oprig.job import Job
from oprig.records import Offer
from oprig.result import Result

# These are all within the toolchain's process, and work as well as they did at the start.
SELF_CONTAINED = ("numpy", "tosa", "tosa-reference", "executorch", "none")
# What a broken board looks like.
SUSPICIOUS = ("lab", "internal", "run", "timeout", "mismatch")
TRIES = 2
TRUSTED_FOR_S = 10
FIRST_RECHECK_S = 5
LAST_RECHECK_S = 60

log = logging.getLogger("oprig")


def known_job(like: Job, runner: str) -> Job:
    """A job that every working runner passes, for the board that `like` ran on."""
    target = like.canonical_target
    own_ini = like.options.vela_ini is not None
    return Job.parse(
        {
            "op": "add",
            "inputs": [{"shape": [4, 8], "uniform": [-1, 1]}] * 2,
            "target": target.name if target.npu else target.family,
            "quantize": like.quantization is not None,
            "options": {"memory_mode": None if own_ini else like.options.memory_mode},
            "runner": runner,
            "timeout_s": 120,
        }
    )


@dataclass
class _Withdrawal:
    job: Job
    reason: str
    pause_s: float
    due: float


class Health:
    def __init__(self, try_job: Callable[[Job], Result]) -> None:
        self._try_job = try_job
        self._passed_at: dict[str, float] = {}
        self._withdrawn: dict[str, _Withdrawal] = {}

    def applied_to(self, offers: Sequence[Offer]) -> list[Offer]:
        return [
            offer.model_copy(update={"reason": offer.reason or withdrawal.reason})
            if (withdrawal := self._withdrawn.get(offer.runner))
            else offer
            for offer in offers
        ]

    def doubt(self, job: Job, result: Result) -> str | None:
        """If the runner is to blame for this result, withdraw it, and say why."""
        runner = result.runner
        if runner is None or runner in SELF_CONTAINED or result.cause not in SUSPICIOUS:
            return None
        trusted = time.monotonic() - self._passed_at.get(runner, -math.inf) < TRUSTED_FOR_S
        if trusted and result.cause != "lab":
            return None
        check = known_job(job, runner)
        for _ in range(TRIES):
            if (trouble := self._trouble_with(check)) is None:
                return None
        reason = f"withdrawn, as it fails its known job: {trouble}"
        due = time.monotonic() + FIRST_RECHECK_S
        self._withdrawn[runner] = _Withdrawal(check, reason, FIRST_RECHECK_S, due)
        log.warning("the runner %s is %s", runner, reason)
        return f"the runner `{runner}` is {reason}"

    def recheck(self) -> None:
        for runner, withdrawal in list(self._withdrawn.items()):
            if time.monotonic() < withdrawal.due:
                continue
            if self._trouble_with(withdrawal.job) is None:
                del self._withdrawn[runner]
                log.warning("the runner %s passes its known job, and is offered again", runner)
            withdrawal.pause_s = min(2 * withdrawal.pause_s, LAST_RECHECK_S)
            withdrawal.due = time.monotonic() + withdrawal.pause_s

    def _trouble_with(self, job: Job) -> str | None:
        result = self._try_job(job)
        # A job that never reached the runner says nothing against it.
        if result.verdict != "pass" and result.runner == job.runner:
            return result.message
        self._passed_at[job.runner] = time.monotonic()
        return None
