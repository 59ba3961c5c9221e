"""Lists a tuning run's candidates, with the figures that they trade against each other."""

import math

from sqlalchemy import Connection, exists, select

from oprig.job.fields import Answer
from oprig.protocol.result import Result, Verdict
from oprig.rules.baseline import TUNING
from oprig_service.store.documents import read_result
from oprig_service.store.tables import job_labels, jobs, key_of

STAGES = ("choosing", "held-out")
"""A job whose label says neither, as `screening` does, is no candidate."""
MOST_CANDIDATES = 500


class Candidate(Answer):
    id: str
    name: str
    stage: str
    verdict: Verdict
    right: bool
    """None of its numbers is wrong."""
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
    performance, (metric, quality) = result.performance, _quality(result)
    return Candidate(
        id=job_id,
        name=name,
        stage=stage,
        verdict=result.verdict,
        right=result.checks.numbers is not False,
        metric=metric,
        quality=quality,
        latency_ms=performance.latency_ms if performance else None,
        sram_bytes=performance.sram_bytes.value if performance and performance.sram_bytes else None,
    )


def _quality(result: Result) -> tuple[str, float | None]:
    if result.samples and result.samples.accuracy:
        return result.samples.metric, result.samples.accuracy.device
    # An output's own `snr_db` is against its quantized reference, and this one against floats.
    errors = [output.quantization.frobenius for output in result.outputs if output.quantization]
    is_finite = errors and all(map(math.isfinite, errors)) and max(errors) > 0
    return "snr_db", -20 * math.log10(max(errors)) if is_finite else None
