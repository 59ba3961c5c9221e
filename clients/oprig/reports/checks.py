"""Says what was checked, in a line each for numbers, accuracy, fit and speed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oprig.job.boards import MemoryKind
from oprig.job.metrics import write_drop, write_figure
from oprig.protocol.findings import Check
from oprig.protocol.programs import TITLES
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.reports.costs import describe_cycles, describe_latency, performance_of
from oprig.reports.numbers import (
    describe_accuracy,
    describe_error,
    describe_samples,
    describe_weak,
    worst_output,
)
from oprig.rules.changes import is_unfinished
from oprig.rules.models import is_captured
from oprig.spelling import milliseconds

STATUSES = {True: "ok", False: "failed", None: "not checked"}
REFERENCES = {
    "reference": "the reference",
    "followed": "the reference, followed layer by layer",
    "expected": "the outputs that the job gives",
}
CALIBRATIONS = {
    "input": "calibrated on the example input, for want of `quantize.calibration`",
    "samples": "calibrated on the test samples, for want of `quantize.calibration`",
}
# By a finding's kind, or by its cause where it has none. A check's figures may not show these.
FAULTS = {
    "damaged": "the file is damaged",
    "kernel": "the firmware cannot load it",
    "refused": "TFLite Micro does not load it",
    "alignment": "the driver would refuse it",
    "run": "the program faults",
    "rewrite": "Arm's passes change the float model",
    "layer": "an inner layer is wrong",
    "last_layer": "the last layer is wrong",
    "bias": "the errors are biased",
    "back_end": "the device differs from the TOSA graph",
    "cross_check": "two runners disagree",
    "shape": "quantizing changes an output's shape",
    "collapse": "a rescale collapses a tensor",
    "clipping": "the inputs clip",
    "state": "the state sticks or drifts",
    "accuracy": "the accuracy misses its gate",
    "frobenius": "an output is too far from the float model's",
    "channel": "an output channel is lost in quantizing",
}
STOPPED = "the job did not get that far"

Figures = tuple[list[str], str | None]
"""These are a check's figures, and how to have it made, if a change to the job would do that."""


class CheckLine(NamedTuple):
    check: Check
    passed: bool | None
    details: str

    @property
    def status(self) -> str:
        return STATUSES[self.passed]

    @property
    def heading(self) -> str:
        """It is padded, so that the four lines make a table."""
        return f"{self.check:10}{self.status:13}"

    def __str__(self) -> str:
        return (self.heading + self.details).rstrip()


def is_model(job: JobRecord) -> bool:
    """A suite of single ops would drown in four lines for each."""
    fields = job.job
    if any(fields.get(name) for name in ("program", "samples", "board")) or is_captured(fields):
        return True
    return job.result is not None and job.result.samples is not None


def model_checks(job: JobRecord) -> list[CheckLine]:
    """Returns the lines that a report leads with. There are none for a job that is no model."""
    return check_lines(job) if is_model(job) else []


def check_lines(job: JobRecord) -> list[CheckLine]:
    if (result := job.result) is None:
        return []
    describers: dict[Check, Callable[[JobRecord, Result], Figures]] = {
        "numbers": _numbers,
        "accuracy": _accuracy,
        "fit": _fit,
        "speed": _speed,
    }
    lines = []
    for check, describe in describers.items():
        passed, (figures, how) = getattr(result.checks, check), describe(job, result)
        if passed is None:
            figures.append(how or _why_unchecked(result))
        parts = filter(None, [*_faults(result, check), *figures])
        lines.append(CheckLine(check, passed, "; ".join(parts)))
    return lines


def _faults(result: Result, check: Check) -> list[str]:
    own = (one for one in result.findings if one.rule and one.rule.check == check)
    return list(dict.fromkeys(FAULTS.get(one.kind or one.cause, "") for one in own))


def _why_unchecked(result: Result) -> str:
    if is_unfinished(result):
        return "time ran out (`timeout_s`)"
    # A result of formats 1 to 3 does not say whether its gates and budgets were met.
    return STOPPED if result.cause else "the result does not say"


def _numbers(job: JobRecord, result: Result) -> Figures:
    if result.executed == "nothing" and result.runner:
        return [], f"the runner `{result.runner}` runs nothing, so choose another"
    figures = []
    if result.executed != "nothing":
        runner = f" on `{result.runner}`" if result.runner else ""
        figures.append(f"executed {result.executed}{runner}")
    if reference := REFERENCES.get(result.compared or ""):
        figures.append(f"against {reference}")
    if result.samples:
        figures.append(f"samples: {describe_samples(job)}")
    if worst := worst_output(result):
        where = f" in sample {result.samples.worst}" if result.samples else ""
        figures.append(f"max error {describe_error(worst)}{where}")
    if weak := describe_weak(job):
        figures.append(f"weak: {weak}")
    if reference or not result.outputs:
        return figures, None
    if job.job.get("reference"):
        return figures, "a float model cannot check them, so give the file from before Vela"
    if result.program and result.program.format == "tflite":
        either = "" if result.samples else "`expect.outputs`, or "
        return (
            figures,
            f"it has no reference, so give {either}the file from before Vela as `reference`",
        )
    if result.samples:
        return figures, "it has no reference, so check the model that it was compiled from"
    return figures, "it has no reference, so give `expect.outputs`"


def _accuracy(job: JobRecord, result: Result) -> Figures:
    figures = [describe_accuracy(job)]
    metric = result.samples.metric if result.samples else "accuracy"
    measured = result.samples and result.samples.accuracy
    errors = [output.quantization.frobenius for output in result.outputs if output.quantization]
    if errors and not (measured and result.checks.accuracy is not False):
        figures.append(f"quantization error {max(errors):.2%}")
    if (least := _expected(job, "min_accuracy")) is not None:
        figures.append(f"at least {write_figure(metric, least)} is asked")
    if (drop := _expected(job, "max_accuracy_drop")) is not None:
        figures.append(f"a drop of {write_drop(metric, drop)} is allowed")
    figures.append(CALIBRATIONS.get(result.calibrated_on or "", ""))
    if measured:
        gated = least is not None or drop is not None or is_unfinished(result)
        return figures, None if gated else "nothing gates it, so give `expect.min_accuracy`"
    samples = job.job.get("samples")
    if not isinstance(samples, dict):
        return figures, "give `samples` and `classes`"
    return figures, None if samples.get("classes") else "give the samples' `classes`"


def _fit(job: JobRecord, result: Result) -> Figures:
    if (memory := result.memory) is None:
        return [], None if job.target.startswith("ethos-u") else "it is counted only on an Ethos-U"
    budgets: dict[MemoryKind, float | None] = {
        kind: _expected(job, f"max_{kind}_bytes") for kind in TITLES
    }
    figures = []
    for kind in TITLES:
        if used := memory.used(kind):
            room = f" of {memory.capacity[kind]:,}" if kind in memory.capacity else ""
            budget = "" if budgets[kind] is None else f" (budget {budgets[kind]:,})"
            figures.append(f"{memory.title_of(kind)} {used:,}{room} bytes{budget}")
    where = f" on {memory.board}" if memory.board else ""
    asked = memory.board or any(budget is not None for budget in budgets.values())
    return [", ".join(figures) + where], None if asked else "give a `board`"


def _speed(job: JobRecord, result: Result) -> Figures:
    most_ms, most = _expected(job, "max_latency_ms"), _expected(job, "max_cycles")
    performance, speed, figures = performance_of(job), result.speed, []
    if speed and performance.latency_ms is not None:
        times = performance.npu_ms, performance.cpu_ms, speed.low_ms, speed.high_ms
        npu, cpu, low, high = (milliseconds(ms or 0) for ms in times)
        budget = "" if most_ms is None else f" (budget {most_ms:,g})"
        span = f"at least, as {speed.left_out}" if speed.left_out else f"likely {low} to {high}"
        figures.append(f"{describe_latency(job)}{budget}, {span}")
        figures.append(f"NPU {npu} at {speed.npu_mhz:,g} MHz, CPU {cpu} at {speed.cpu_mhz:,g} MHz")
    if performance.cycles:
        budget = "" if most is None else f" (budget {most:,})"
        alone = ", for the NPU alone" if performance.cycles.source == "estimated" else ""
        figures.append(f"cycles: {describe_cycles(job)}{alone}{budget}")
    if not figures:
        ran = result.outputs or not result.cause
        return [], "nothing counted or estimated its cycles" if ran else None
    if most is None and most_ms is None:
        return figures, f"give `expect.{'max_latency_ms' if speed else 'max_cycles'}`"
    return figures, "its budget cannot be checked" if speed and speed.left_out else None


def _expected(job: JobRecord, name: str) -> float | None:
    """A stored job may be damaged."""
    expect: Any = job.job.get("expect")
    value = expect.get(name) if isinstance(expect, dict) else None
    return value if isinstance(value, int | float) else None
