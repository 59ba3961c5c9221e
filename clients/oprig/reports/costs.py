"""Describes a job's latency, its cycles and its ops on the CPU, for every report."""

from collections.abc import Iterable

from oprig.protocol.records import JobRecord
from oprig.protocol.result import Figure, Performance
from oprig.rules.delegation import host_ops
from oprig.spelling import milliseconds, short_name

ESTIMATES = "Estimated cycles are for the NPU alone, and leave out all work on the CPU."
BOUNDS = {"compute": "bound by compute", "sram": "bound by SRAM", "dram": "bound by DRAM"}
BOUNDS |= {"flash": "bound by flash", "cpu": "on the CPU"}
MOST_LAYERS = 3


def describe_host_ops(job: JobRecord) -> str:
    ops = host_ops(job.target, job.result)
    return ", ".join(op + (f" ({count} times)" if count > 1 else "") for op, count in ops.items())


def performance_of(job: JobRecord) -> Performance:
    return (job.result and job.result.performance) or Performance()


def cycles_of(job: JobRecord) -> Figure | None:
    return performance_of(job).cycles


def describe_cycles(job: JobRecord) -> str:
    return f"{cycles.value:,} {cycles.source}" if (cycles := cycles_of(job)) else ""


def describe_latency(job: JobRecord) -> str:
    latency = performance_of(job).latency_ms
    return "" if latency is None else f"{milliseconds(latency)} ms"


def has_estimates(jobs: Iterable[JobRecord]) -> bool:
    return any(cycles and cycles.source == "estimated" for cycles in map(cycles_of, jobs))


def why_slow(job: JobRecord) -> list[str]:
    """Lists the costliest layers, and then what would help."""
    speed, latency = job.result and job.result.speed, performance_of(job).latency_ms
    if not (speed and latency):
        return []
    lines = []
    for layer in speed.layers[:MOST_LAYERS]:
        what = f"`{short_name(layer.name)}` ({layer.op})" if layer.name else layer.op
        lines.append(f"time: {milliseconds(layer.ms)} ms in {what}, {BOUNDS[layer.bound]}")
    return lines + [f"faster: {line}" for line in speed.advice]
