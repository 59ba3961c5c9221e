"""Holds a program's latency and cycles against the job's budgets."""

from collections.abc import Iterator

from oprig.job.criteria import Expect
from oprig.protocol.findings import Finding
from oprig.protocol.result import Performance
from oprig.protocol.speed import Speed
from oprig.spelling import milliseconds

NO_LATENCY = "there is a figure only on an Ethos-U, for a command stream that can be read"
NO_CYCLES = "there is a figure only where an Ethos-U does some of the work"


def check_speed(
    expect: Expect, performance: Performance | None, speed: Speed | None
) -> Iterator[Finding]:
    known = performance or Performance()
    source = known.cycles.source if known.cycles else "estimated"
    advice = f"; {speed.advice[0].rstrip('.')}" if speed and speed.advice else ""
    left_out = speed.left_out if speed else None
    if (most_ms := expect.max_latency_ms) is not None:
        if known.latency_ms is not None and known.latency_ms > most_ms:
            npu, cpu = (milliseconds(ms or 0) for ms in (known.npu_ms, known.cpu_ms))
            parts = f"NPU {npu} {source}, CPU {cpu} estimated"
            message = f"{known.latency_ms:,.6g} ms ({parts}) is over max_latency_ms, {most_ms:,g}"
            yield Finding.of("latency", message + advice)
        elif why := NO_LATENCY if known.latency_ms is None else left_out:
            yield Finding("unsupported", f"max_latency_ms cannot be checked: {why}")
    if (most := expect.max_cycles) is not None:
        off_npu = speed.off_npu_cycles if speed else 0
        if known.cycles and known.cycles.value + off_npu > most:
            more = f", with {off_npu:,} more for its ops on the CPU," if off_npu else ""
            message = f"{known.cycles.value:,} cycles ({source}){more} is over max_cycles, {most:,}"
            yield Finding.of("cycles", message + advice)
        elif why := NO_CYCLES if known.cycles is None else left_out:
            yield Finding("unsupported", f"max_cycles cannot be checked: {why}")
