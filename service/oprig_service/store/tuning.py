"""Lists a tuning run's candidates, with the figures that they trade against each other."""

import math

from sqlalchemy import Connection, exists, select

from oprig.job.fields import Answer
from oprig.protocol.result import Result, Verdict
from oprig.rules.baseline import TUNING
from oprig.tuning.outcome import score_of
from oprig_service.store.documents import read_result
from oprig_service.store.tables import job_labels, jobs, key_of

STAGES = ("choosing", "held-out", "whole")
"""A job whose label says neither, as `screening` does, is no candidate."""
MOST_CANDIDATES = 500


class Candidate(Answer):
    id: str
    name: str
    stage: str
    verdict: Verdict
    right: bool
    """It ran, and none of its numbers is wrong."""
    metric: str
    """This is the samples' metric, or `snr_db` where there are no classes."""
    quality: float | None
    latency_ms: float | None
    sram_bytes: int | None


def candidates(sql: Connection, run_id: str) -> list[Candidate]:
    c, found = jobs.c, []
    for stage in STAGES:
        labelled = exists().where(
            job_labels.c.owner == c.serial, job_labels.c.key == key_of(TUNING, stage)
        )
        query = select(c.id, c.name, c.result).filter_by(run_id=run_id)
        query = query.where(c.result.is_not(None), labelled).order_by(c.serial)
        for job_id, name, text in sql.execute(query.limit(MOST_CANDIDATES)):
            found.append(_candidate(job_id, name, stage, read_result(text)))
    return found


def _candidate(job_id: str, name: str, stage: str, result: Result) -> Candidate:
    performance, samples, score = result.performance, result.samples, score_of(result)
    return Candidate(
        id=job_id,
        name=name,
        stage=stage,
        verdict=result.verdict,
        right=result.executed != "nothing" and result.checks.numbers is not False,
        metric=samples.metric if samples and samples.accuracy else "snr_db",
        quality=score if score is not None and math.isfinite(score) else None,
        latency_ms=performance.latency_ms if performance else None,
        sram_bytes=performance.sram_bytes.value if performance and performance.sram_bytes else None,
    )
