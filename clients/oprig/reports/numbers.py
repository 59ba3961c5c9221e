"""Describes a job's samples, its reference and its layers, for every report."""

from collections.abc import Sequence
from functools import partial

from oprig.job.metrics import TITLES, write_figure
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Layer, Output, Result, SampleAnswer

MOST_LAYERS = 20
MOST_WORST = 5
LAYER_HEADER = ("Layer", "Op", "Verdict", "LSBs off", "SNR (dB)", "Cycles")
FIRST_WRONG = "first wrong"
VERDICTS = {True: "right", False: "wrong", None: "not seen"}


def worst_output(result: Result | None) -> Output | None:
    measured = [o for o in result.outputs if o.max_abs_error is not None] if result else []
    return max(measured, key=lambda output: output.max_abs_error or 0, default=None)


def describe_error(output: Output) -> str:
    lsbs = output.max_error_steps
    in_lsbs = f" ({lsbs:.3g} LSB)" if lsbs else ""
    return f"{output.max_abs_error:.3g}{in_lsbs}"


def describe_accuracy(job: JobRecord) -> str:
    """Without classes, this gives the agreement with the float model."""
    if not (job.result and (samples := job.result.samples)):
        return ""
    if samples.accuracy is None:
        return "" if samples.agreement is None else f"{samples.agreement:.2%} agree with float"
    shares = ((form, getattr(samples.accuracy, form)) for form in ("float", "quantized", "device"))
    write = partial(write_figure, samples.metric)
    figures = ", ".join(f"{write(share)} {form}" for form, share in shares if share is not None)
    return figures and metric_prefix(samples.metric) + figures


def metric_prefix(metric: str) -> str:
    """A figure under the heading of accuracy is named only if it is another metric."""
    return "" if metric == "accuracy" else f"{TITLES.get(metric, metric)} "


def describe_samples(job: JobRecord) -> str:
    if not (job.result and (samples := job.result.samples)):
        return ""
    listed = [*map(_with_answers, samples.worst_answers)] or samples.worst_samples
    worst = ", ".join(map(str, listed[:MOST_WORST] or [samples.worst]))
    judged = "" if job.result.compared == "nothing" else f", {samples.failed:,} failed"
    return f"{samples.count:,} run{judged}; worst: {worst}"


def _with_answers(one: SampleAnswer) -> str:
    if one.wrong == 0:
        return str(one.sample)
    if isinstance(one.expected, int | float) and isinstance(one.predicted, int | float):
        return f"{one.sample} (expected {one.expected:g}, got {one.predicted:.4g})"
    return f"{one.sample} ({one.wrong:,} wrong)" if one.wrong else str(one.sample)


def describe_compared(job: JobRecord) -> str:
    return (job.result.compared or "") if job.result else ""


def describe_weak(job: JobRecord) -> str:
    weak = [output.title for output in job.result.outputs if output.weak] if job.result else []
    return f"a shuffled last layer or zeros would pass too, for {', '.join(weak)}" if weak else ""


def layer_rows(job: JobRecord, *, whole: bool = True) -> list[Sequence[str]]:
    """Returns the layers around the first wrong one. With `whole`, a job may ask for all."""
    layers = job.result.layers if job.result else []
    first = next((n for n, layer in enumerate(layers) if layer.passed is False), None)
    rows = [_layer_row(layer, is_first=n == first) for n, layer in enumerate(layers)]
    asked = job.job.get("layers")
    if asked and whole:
        return rows
    start = max(0, min((first or 0) - MOST_LAYERS // 2, len(rows) - MOST_LAYERS))
    # A single layer is the job itself.
    return rows[start : start + MOST_LAYERS] if asked or len(rows) > 1 else []


def _layer_row(layer: Layer, *, is_first: bool) -> Sequence[str]:
    figures = (layer.max_error_steps, ","), (layer.snr_db, ".1f"), (layer.cycles, ",")
    cells = ("" if value is None else format(value, form) for value, form in figures)
    return layer.name, layer.op, FIRST_WRONG if is_first else VERDICTS[layer.passed], *cells


def layer_table(job: JobRecord) -> list[str]:
    if not (job.result and (rows := layer_rows(job))):
        return []
    table = [LAYER_HEADER, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if more := len(job.result.layers) - len(rows):
        lines.append(f"and {more} more layers, which `layers: true` lists")
    return lines
