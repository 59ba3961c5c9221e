"""Says how many tries a diagnosis may make. Each costs about as much as the job did."""

from typing import NamedTuple

from oprig.job.schema import Job


class Effort(NamedTuple):
    excerpts: int
    rewrites: int
    workarounds_if_known: int
    workarounds_otherwise: int


USUAL, SLOW, EXPLAINING = Effort(3, 2, 3, 1), Effort(3, 1, 1, 0), Effort(12, 6, 12, 6)
SLOW_S = 60


def effort_for(job: Job, took_s: float) -> Effort:
    return EXPLAINING if job.explain else SLOW if took_s > SLOW_S else USUAL
