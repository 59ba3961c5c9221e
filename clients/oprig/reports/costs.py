"""What every report says of a job's ops on the CPU, and of its cycles."""

from collections import Counter
from collections.abc import Iterable

from oprig.protocol.records import JobRecord
from oprig.protocol.result import Figure, Result

ESTIMATES = "Estimated cycles are for the NPU alone, and leave out all work on the CPU."


def host_ops(target: str, result: Result | None) -> Counter[str]:
    """On `portable` there is nowhere else for an op to be, so none is listed."""
    listed = result.delegation.host_ops if result and result.delegation else []
    return Counter(host.op for host in listed if target != "portable")


def describe_host_ops(job: JobRecord) -> str:
    ops = host_ops(job.target, job.result)
    return ", ".join(op + f" ({count} times)" * (count > 1) for op, count in ops.items())


def cycles_of(job: JobRecord) -> Figure | None:
    return job.result.performance.cycles if job.result and job.result.performance else None


def describe_cycles(job: JobRecord) -> str:
    return f"{cycles.value:,} {cycles.source}" if (cycles := cycles_of(job)) else ""


def has_estimates(jobs: Iterable[JobRecord]) -> bool:
    return any(cycles and cycles.source == "estimated" for cycles in map(cycles_of, jobs))
