"""What can be told from a program without running it: its delegation, cycles and memory."""

from collections.abc import Mapping

from oprig.job.schema import Job
from oprig.protocol.result import Figure, Performance
from oprig_simulators import ethosu
from oprig_workers.compiling.vela import AREAS
from oprig_workers.judging.expectations import check_budgets, check_delegation, summarize
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.subject import Subject


def inspect(job: Job, subject: Subject) -> Facts:
    count = len(subject.program.delegates)
    return Facts(
        delegation=summarize(count, subject.host_ops),
        findings=list(check_delegation(job, count, subject.host_ops)),
        performance=_estimate(subject),
    )


def within_budgets(job: Job, estimated: Performance | None, measured: Mapping[str, int]) -> Facts:
    """A board's figures take the place of the estimates."""
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    performance = (estimated or Performance()).model_copy(update=figures) if figures else estimated
    return Facts(performance=performance, findings=list(check_budgets(job.expect, performance)))


def _estimate(subject: Subject) -> Performance | None:
    blobs = [d.blob for d in subject.program.delegate_calls if d.backend == "EthosUBackend"]
    if not blobs:
        return None
    figures = {"scratch_bytes": max(ethosu.load(blob).scratch_size for blob in blobs)}
    if estimates := {b: subject.sources[b].estimates for b in blobs if b in subject.sources}:
        for name in ("cycles", "npu_cycles"):
            figures[name] = sum(estimates[blob][name] for blob in blobs)
        # Delegates take turns with the working space, while the constants of all stay in place.
        # A program stores equal delegates once.
        for kind in AREAS:
            working = max(each[f"{kind}_working"] for each in estimates.values())
            constants = sum(each[f"{kind}_constants"] for each in estimates.values())
            figures[f"{kind}_bytes"] = working + constants
    return Performance(
        **{name: Figure(value=value, source="estimated") for name, value in figures.items()}
    )
