"""Describes a job's cycles and its ops on the CPU, for every report."""

from collections.abc import Iterable

from oprig.protocol.records import JobRecord
from oprig.protocol.result import Figure
from oprig.rules.delegation import host_ops

ESTIMATES = "Estimated cycles are for the NPU alone, and leave out all work on the CPU."


def describe_host_ops(job: JobRecord) -> str:
    ops = host_ops(job.target, job.result)
    return ", ".join(op + (f" ({count} times)" if count > 1 else "") for op, count in ops.items())


def cycles_of(job: JobRecord) -> Figure | None:
    return job.result.performance.cycles if job.result and job.result.performance else None


def describe_cycles(job: JobRecord) -> str:
    return f"{cycles.value:,} {cycles.source}" if (cycles := cycles_of(job)) else ""


def has_estimates(jobs: Iterable[JobRecord]) -> bool:
    return any(cycles and cycles.source == "estimated" for cycles in map(cycles_of, jobs))
