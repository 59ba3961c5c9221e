"""Compares the figures of two results. Baselines, toolchains and the dashboard all use it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from oprig.protocol.result import Performance, Result
from oprig.rules.delegation import host_ops

OpTopic = Literal["to_the_cpu", "off_the_cpu"]
FigureTopic = Literal["cycles", "memory", "accuracy"]
MEMORY = ("sram_bytes", "dram_bytes", "flash_bytes", "scratch_bytes")


class FigureDiff(NamedTuple):
    topic: Literal[OpTopic, FigureTopic, "failed_output"]
    subject: str
    """This is the name of a figure, or of an op whose count on the CPU has changed."""
    before: float
    after: float


def figure_diffs(target: str, old: Result, new: Result) -> list[FigureDiff]:
    """Returns each figure that both results have, and that has changed."""
    return [diff for diff in _figures(target, old, new) if diff.before != diff.after]


def _figures(target: str, old: Result, new: Result) -> Iterator[FigureDiff]:
    if old.delegation and new.delegation:
        then, now = host_ops(target, old), host_ops(target, new)
        yield from (FigureDiff("to_the_cpu", op, then[op], now[op]) for op in now - then)
        yield from (FigureDiff("off_the_cpu", op, then[op], now[op]) for op in then - now)
    for was, output in zip(old.outputs, new.outputs, strict=False):
        if output.passed is False and was.max_abs_error is not None:
            errors = was.max_abs_error, output.max_abs_error or 0
            yield FigureDiff("failed_output", "max_abs_error", *errors)
        if output.quantization and not output.quantization.passed and was.quantization:
            errors = was.quantization.frobenius, output.quantization.frobenius
            yield FigureDiff("failed_output", "frobenius", *errors)
    if old.performance and new.performance:
        yield from _speeds(old.performance, new.performance)
    for name in _counted_alike(old, new):
        before, after = (getattr(result.performance, name, None) for result in (old, new))
        if before and after and before.source == after.source:
            yield FigureDiff("memory", name, before.value, after.value)
    latest = _accuracy(new)
    if old.samples and new.samples and old.samples.metric != new.samples.metric:
        latest.pop("accuracy", None)
    for name, value in _accuracy(old).items():
        yield FigureDiff("accuracy", name, value, latest.get(name, value))


def _speeds(old: Performance, new: Performance) -> Iterator[FigureDiff]:
    """A measurement is never compared with an estimate, nor Vela's estimate with ours."""
    before, after = old.cycles, new.cycles
    if before and after and before.source != after.source:
        return
    if old.latency_ms is not None and new.latency_ms is not None:
        yield FigureDiff("cycles", "latency_ms", old.latency_ms, new.latency_ms)
    elif before and before.source == "estimated":
        # A result with no latency is of a release that had only Vela's cycles.
        before, after = (
            one.cycles if one.latency_ms is None else one.vela_cycles for one in (old, new)
        )
    if before and after:
        yield FigureDiff("cycles", "cycles", before.value, after.value)


def _counted_alike(old: Result, new: Result) -> tuple[str, ...]:
    if old.memory and new.memory:
        return MEMORY if old.memory.counting == new.memory.counting else ("flash_bytes",)
    # A result with no `memory` counted only what Vela uses.
    return ("scratch_bytes",) if old.memory or new.memory else MEMORY


def _accuracy(result: Result) -> dict[str, float]:
    """These are rounded, as their last digits follow the order of PyTorch's own sums."""
    samples, outputs = result.samples, result.outputs
    lsbs = [out.max_error_steps for out in outputs if out.max_error_steps is not None]
    floats = [out.max_abs_error for out in outputs if out.max_abs_error and out.scale is None]
    lost = [out.quantization.frobenius for out in outputs if out.quantization]
    figures = {
        "accuracy": samples.accuracy.device if samples and samples.accuracy else None,
        "agreement": samples.agreement if samples else None,
        "failed_samples": samples.failed if samples else None,
        "max_error_steps": round(max(lsbs), 1) if lsbs else None,
        "max_abs_error": float(f"{max(floats, default=0):.2g}") if outputs else None,
        "frobenius": round(max(lost), 4) if lost else None,
    }
    # A NaN would differ from itself.
    return {name: value for name, value in figures.items() if value is not None and value == value}
