"""What came of a job."""

import builtins
import re
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from oprig.job.criteria import Tolerance
from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.recipe import Recipe
from oprig.job.targets import Executed
from oprig.protocol.findings import Blame, Cause, Check, Checks, Finding
from oprig.protocol.programs import MemoryUse, ProgramSummary

Verdict = Literal["pass", "fail", "xfail", "xpass", "error"]
Compared = Literal["reference", "followed", "expected", "nothing"]
FaultyStage = Literal["quantization", Blame, "kernels"]
CalibratedOn = Literal["input", "samples", "calibration"]

# Before results had `findings`, each but the first was only a note.
LESSER_FINDING = re.compile(rf"Also ({'|'.join(get_args(Cause))}): (.*)")
# And before they had `missing_runners`, so was each of those.
MISSING_RUNNER = re.compile(r"Ran on `[^`]+`, as there is (no runner .*)\.")


class Element(Answer):
    index: list[int]
    got: Number
    want: Number


class QuantizationError(Answer):
    """The quantized model against the float one."""

    frobenius: Number
    cosine: Number
    passed: bool
    float_shape: list[int] | None = None
    """Only where quantizing changed the output's shape, which no tolerance allows."""
    part: str | None = None
    """Where the output is joined from parts, the step or input that gave the worst of them."""
    of_spread: Number | None = None
    """The error as a share of the output's spread about its mean, where only that is too large."""
    least_frobenius: Number | None = None
    """The least `frobenius` that would pass."""
    channel: int | None = None
    """Where only one channel fails, its index along `axis`. The figures are then its own."""
    axis: int | None = None
    peak: Number | None = None
    """That channel's largest magnitude in floats."""


class Output(Answer):
    """One output against its reference."""

    index: int
    writes: str | None = None
    """The input, such as `$1`, whose new value this is. Null for what the model returns."""
    shape: list[int]
    dtype: str
    passed: bool | None = None
    """Null where there was nothing to compare with."""
    weak: bool = False
    """The check says little: zeros would pass too, or a last layer that was shuffled."""
    scale: float | None = None
    """The size of one quantization step."""
    atol: float | None = None
    """As applied: the job's own, or the default for this output."""
    rtol: float | None = None
    qtol: float | None = None
    """Only where it is not that of the result's `tolerance`."""
    rewritten: bool = False
    """The figures are of the float model after Arm's passes, which is already wrong."""
    mismatches: int | None = None
    max_abs_error: Number | None = None
    """Infinite where a value that is not finite is wrong."""
    max_error_steps: Number | None = None
    worst: Element | None = None
    """The element that is furthest past its tolerance, or nearest to it."""
    snr_db: Number | None = None
    least_atol: Number | None = None
    """The least `atol` that would pass, or null if none would."""
    noise: Number | None = None
    """With `measure_noise`: the most that rounding inside the graph moves an element."""
    beyond_noise: int | None = None
    """With `measure_noise`: how many mismatches that cannot account for."""
    quantization: QuantizationError | None = None

    @property
    def title(self) -> str:
        written = f" (what is written to {self.writes})" if self.writes else ""
        return f"output {self.index}{written}"


class Layer(Answer):
    """One layer of a quantized model, judged on the inputs that it had on the device."""

    name: str
    """The module's path, or else the step's name."""
    op: str
    step: str
    passed: bool | None = None
    """Null where the device has no such tensor."""
    max_error_steps: int | None = None
    snr_db: Number | None = None
    """Against the float model."""
    cycles: int | None = None
    """As Vela estimates them."""


class Accuracy(Answer):
    """The share of the samples that each form of the model classifies rightly."""

    quantized: builtins.float | None = None
    device: builtins.float | None = None
    float: builtins.float | None = None


class SampleSummary(Answer):
    count: int
    failed: int
    """How many mismatch."""
    worst: int
    """The one that is most wrong or, if none is, furthest from the float model."""
    worst_samples: list[int] = Field(default_factory=list)
    """The first few in that order."""
    agreement: float | None = None
    """The share that the device classifies as the float model does."""
    accuracy: Accuracy | None = None


class HostOp(Answer):
    op: str
    reason: str


class Delegation(Answer):
    count: int
    host_ops: list[HostOp] = Field(default_factory=list)
    """What stayed on the CPU, apart from quantizing and dequantizing."""


class Figure(Answer):
    value: int
    source: Literal["estimated", "measured"]


class Performance(Answer):
    cycles: Figure | None = None
    npu_cycles: Figure | None = None
    sram_bytes: Figure | None = None
    dram_bytes: Figure | None = None
    flash_bytes: Figure | None = None
    scratch_bytes: Figure | None = None


class CrossCheck(Answer):
    """The runner that gave the verdict, against `numpy`."""

    agrees: bool | None
    """Bit for bit. Null if the second run could not be made."""
    differing_elements: int | None = None
    message: str


class LayerError(Answer):
    step: str
    op: str
    error: Number
    """How far quantizing it moves the outputs, as a share of their length."""


class Explanation(Answer):
    """Where a failure begins."""

    summary: str
    step: str | None = None
    """The first that goes wrong or, for a quantization failure, the one that adds most error."""
    op: str | None = None
    stage: FaultyStage | None = None
    hidden_by: list[str] = Field(default_factory=list)
    """Steps whose values, once they are outputs too, make the failure go away."""
    layers: list[LayerError] = Field(default_factory=list)
    """For a quantization failure, the worst first."""
    notes: list[str] = Field(default_factory=list)


class KnownFault(Answer):
    """A job of `known-faults.yaml` whose fault this job has met."""

    name: str
    summary: str
    """What goes wrong."""
    steps: list[str]
    """Those of this job that meet it."""
    versions: list[str]
    """Those that it has been seen in, such as `ethos-u-vela 5.1.0`."""
    mended_in: str | None = None
    """The first version that is known to be without it."""
    evidence: str
    """What was run to show that it is this fault."""


class WayOut(Answer):
    """A change to the job with which it was run again, and passed."""

    summary: str
    fields: dict[str, Any]
    """What to merge into the job. An object such as `quantize` keeps its other keys."""
    paste: str
    """The same, as lines of a suite file."""


class Result(Answer):
    verdict: Verdict
    cause: Cause | None = None
    message: str = ""
    """The root cause, in one line."""
    checks: Checks = Checks()
    findings: list[Finding] = Field(default_factory=list)
    """All that went wrong, with the root cause first."""
    calibrated_on: CalibratedOn | None = None
    """Where oprig quantized the model: the one input or the samples that it was then checked on,
    or separate `calibration` data."""
    runner: str | None = None
    executed: Executed = "nothing"
    blame: Blame | None = None
    """For a mismatch: whether the numbers were wrong before the back end, or only after."""
    cross_check: CrossCheck | None = None
    explanation: Explanation | None = None
    known_fault: KnownFault | None = None
    way_out: WayOut | None = None
    recipe: Recipe | None = None
    """How the program was compiled. Null where the job compiled nothing."""
    tolerance: Tolerance = Tolerance()
    compared: Compared | None = None
    """What the numbers were held against. Null in a result of format 1."""
    outputs: list[Output] = Field(default_factory=list)
    """Of a data set, those of the worst sample."""
    layers: list[Layer] = Field(default_factory=list)
    samples: SampleSummary | None = None
    delegation: Delegation | None = None
    performance: Performance | None = None
    memory: MemoryUse | None = None
    """On an Ethos-U."""
    program: ProgramSummary | None = None
    timings: dict[str, float] = Field(default_factory=dict)
    """Seconds by stage."""
    toolchain: str | None = None
    """Its name. Null where no worker took the job, and in a result of format 1."""
    versions: dict[str, str] = Field(default_factory=dict)
    shortcuts: list[str] = Field(default_factory=list)
    """Those that were on while the program was compiled."""
    cached: bool = False
    notes: list[str] = Field(default_factory=list)
    missing_runners: list[str] = Field(default_factory=list)
    """Why the worker lacks each runner that would have been better, such as an FVP."""
    artifacts: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of a blob, by file name."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Stored results and baselines of formats 1 to 3 have neither findings nor checks."""
        if "findings" not in self.model_fields_set and self.cause:
            lesser = filter(None, map(LESSER_FINDING.match, self.notes))
            pairs: list[Any] = [(self.cause, self.message), *(found.groups() for found in lesser)]
            self.findings = [Finding(*pair) for pair in pairs]
        if "missing_runners" not in self.model_fields_set:
            missing = filter(None, map(MISSING_RUNNER.match, self.notes))
            self.missing_runners = [found[1] for found in missing]
            self.notes = [note for note in self.notes if not MISSING_RUNNER.match(note)]
        if "checks" not in self.model_fields_set:
            compared = any(output.passed is not None for output in self.outputs)
            fitted = self.memory is not None and self.memory.board is not None
            done: dict[Check, bool] = {"numbers": compared, "fit": fitted}
            # Such a budget may have been of cycles or of memory.
            told = [finding for finding in self.findings if finding.cause != "budget"]
            done["fit"] &= told == self.findings
            self.checks = Checks.of(told, {check for check in done if done[check]})
        return self
