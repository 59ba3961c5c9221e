"""Defines a job's result."""

import builtins
import re
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from oprig.job.call import Stack
from oprig.job.change import Change
from oprig.job.criteria import Tolerance
from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.recipe import Recipe
from oprig.job.schemes import LayerScheme
from oprig.job.targets import Executed
from oprig.protocol.findings import Blame, Cause, Check, Checks, Finding
from oprig.protocol.programs import MemoryUse, ProgramSummary
from oprig.protocol.speed import Speed

Verdict = Literal["pass", "fail", "xfail", "xpass", "error"]
Compared = Literal["reference", "followed", "expected", "nothing"]
FaultyStage = Literal["quantization", Blame, "kernels"]
DumpCause = Literal["layout", "sign", "zero_point", "swapped", "stale_cache", "desktop_kernels"]
CalibratedOn = Literal["input", "samples", "calibration"]

# This artifact has the program's own inputs and outputs for a data set's first samples.
FIRST_SAMPLES = "first_samples.npz"

# Before results had `findings`, each but the first was only a note.
LESSER_FINDING = re.compile(rf"Also ({'|'.join(get_args(Cause))}): (.*)")
# And before they had `missing_runners`, so was each of those.
MISSING_RUNNER = re.compile(r"Ran on `[^`]+`, as there is (no runner .*)\.")


class Element(Answer):
    index: list[int]
    got: Number
    want: Number


class QuantizationError(Answer):
    """Compares the quantized model with the float one."""

    frobenius: Number
    cosine: Number
    passed: bool
    float_shape: list[int] | None = None
    """This is set only where quantizing changed the output's shape, which no tolerance allows."""
    part: str | None = None
    """In an output that is joined from parts, this node or input gave the worst one."""
    of_spread: Number | None = None
    """The error is this share of the output's spread. It is set where only that is too large."""
    least_frobenius: Number | None = None
    """This is the least `frobenius` that would pass."""
    channel: int | None = None
    """The channel with this index along `axis` fails. The figures are then its own."""
    axis: int | None = None
    peak: Number | None = None
    """That channel reaches this magnitude in floats."""


class Output(Answer):
    """Compares one output with its reference."""

    index: int
    writes: str | None = None
    """The output is the new value of this input, such as `$1`. It is null for a result."""
    shape: list[int]
    dtype: str
    passed: bool | None = None
    """This is null where there was nothing to compare with."""
    weak: bool = False
    """The check says little: zeros would pass too, or a last layer that was shuffled."""
    scale: float | None = None
    """One LSB has this size."""
    atol: float | None = None
    """This applied: the job's own, or the default for this output."""
    rtol: float | None = None
    qtol: float | None = None
    """This is set only where it differs from the result's `tolerance`."""
    rewritten: bool = False
    """The figures are of the float model after Arm's passes, which is already wrong."""
    mismatches: int | None = None
    max_abs_error: Number | None = None
    """This is infinite where a value that is not finite is wrong."""
    max_error_steps: Number | None = None
    worst: Element | None = None
    """This element is furthest past its tolerance, or nearest to it."""
    snr_db: Number | None = None
    least_atol: Number | None = None
    """This is the least `atol` that would pass, or null if none would."""
    span: Number | None = None
    """The reference's finite values, and zero, lie within a range of this width."""
    explained_by: DumpCause | None = None
    """This accounts for the whole difference from `expect.outputs`."""
    noise: Number | None = None
    """With `measure_noise`, rounding inside the graph moves an element by this much at most."""
    beyond_noise: int | None = None
    """With `measure_noise`, that cannot account for this many mismatches."""
    quantization: QuantizationError | None = None

    @property
    def title(self) -> str:
        written = f" (what is written to {self.writes})" if self.writes else ""
        return f"output {self.index}{written}"


class Layer(Answer):
    """A layer of a quantized model is judged on the inputs that it had on the device."""

    name: str
    """This is the module's path, or else the node's name."""
    op: str
    step: str
    passed: bool | None = None
    """This is null where the device has no such tensor."""
    max_error_steps: int | None = None
    snr_db: Number | None = None
    """This is against the float model."""
    cycles: int | None = None
    """These are estimated from the command stream."""


class Accuracy(Answer):
    """Each version of the model reaches this in the samples' metric."""

    quantized: builtins.float | None = None
    device: builtins.float | None = None
    float: builtins.float | None = None


class SampleAnswer(Answer):
    """Holds one sample's answers. Each is null where it has too many elements, as a mask does."""

    sample: int
    expected: Number | list[Number] | None = None
    predicted: Number | list[Number] | None = None
    """The device gives this class, score or value."""
    in_floats: Number | list[Number] | None = None
    wrong: int | None = None
    """The device gets this many of the sample's classes wrong."""


class SampleSummary(Answer):
    count: int
    failed: int
    """This many samples mismatch."""
    worst: int
    """This sample is most wrong or, if none is, loses most of the metric on the device."""
    worst_samples: list[int] = Field(default_factory=list)
    """These are the first few in that order."""
    worst_answers: list[SampleAnswer] = Field(default_factory=list)
    """With `classes`, each of those has its answers here."""
    agreement: float | None = None
    """The device classifies this share as the float model does. Only a classifier has this."""
    metric: str = "accuracy"
    accuracy: Accuracy | None = None


class HostOp(Answer):
    op: str
    reason: str
    layer: str | None = None
    """It belongs to this module, node or tensor. A program that came compiled names none."""
    step: str | None = None
    """This is the job's node, or the op's index in a `.tflite`."""
    blame: Literal["job", "quantizer", "partitioner", "vela"] | None = None
    """This left it on the CPU."""


class Delegation(Answer):
    count: int
    host_ops: list[HostOp] = Field(default_factory=list)
    """These stayed on the CPU. Quantizing and dequantizing are left out."""


class Figure(Answer):
    value: int
    source: Literal["estimated", "measured"]


class Performance(Answer):
    latency_ms: float | None = None
    """One inference takes this long. It is the sum of the next two."""
    npu_ms: float | None = None
    """This is `cycles` at the NPU's clock."""
    cpu_ms: float | None = None
    """This is always an estimate."""
    cycles: Figure | None = None
    npu_cycles: Figure | None = None
    vela_cycles: Figure | None = None
    """Vela estimates these, where it compiled the program for this job."""
    cpu_instructions: Figure | None = None
    """Emulated firmware ran this many from reset to its exit. They are not cycles."""
    inference_instructions: Figure | None = None
    """This many of them were for the inference itself."""
    sram_bytes: Figure | None = None
    dram_bytes: Figure | None = None
    flash_bytes: Figure | None = None
    scratch_bytes: Figure | None = None


class CrossCheck(Answer):
    """Compares the runner that gave the verdict with `numpy`."""

    agrees: bool | None
    """They agree bit for bit. This is null if the second run could not be made."""
    differing_elements: int | None = None
    message: str


class LayerError(Answer):
    step: str
    op: str
    error: Number
    """Quantizing it moves the outputs by this share of their length."""


class Explanation(Answer):
    """Says where a failure begins."""

    summary: str
    step: str | None = None
    """This node is the first that goes wrong, or adds the most quantization error."""
    op: str | None = None
    stage: FaultyStage | None = None
    hidden_by: list[str] = Field(default_factory=list)
    """The failure goes away once these nodes' values are outputs too."""
    layers: list[LayerError] = Field(default_factory=list)
    """A quantization failure has these, the worst first."""
    notes: list[str] = Field(default_factory=list)


class KnownFault(Answer):
    """This job has met a fault of `known-faults.yaml`."""

    name: str
    summary: str
    """This says what goes wrong."""
    steps: list[str]
    """These nodes of the job meet it."""
    versions: list[str]
    """It has been seen in these, such as `ethos-u-vela 5.1.0`."""
    mended_in: str | None = None
    """This is the first version that is known to be fixed."""
    evidence: str
    """This says what was run to show that it is this fault."""


class Screened(Answer):
    """PyTorch's simulation of one setting gives these figures. No device has."""

    layers: dict[str, LayerScheme]
    wide_share: float
    """This share of the model's work has been given 16 bits."""
    error: Number
    """The worst output is off by this share of its length."""
    accuracy: Number | None = None


class Screening(Answer):
    float_accuracy: Number | None = None
    ladder: list[Screened]
    """Each step has more layers in 16 bits, the most sensitive first."""


class CallOutputs(Answer):
    stacks: list[Stack] | None
    """The program gave these. It is null if the worker lacks the state at the stream's start."""


class Result(Answer):
    verdict: Verdict
    cause: Cause | None = None
    message: str = ""
    """This gives the root cause, in one line."""
    checks: Checks = Checks()
    findings: list[Finding] = Field(default_factory=list)
    """These are all that went wrong, with the root cause first."""
    calibrated_on: CalibratedOn | None = None
    """If oprig quantized the model, it did so on the `input` or the `samples` that it then checked,
    or on separate `calibration` data."""
    runner: str | None = None
    executed: Executed = "nothing"
    blame: Blame | None = None
    """This says whether a mismatch, a compile error or a fault begins before the back end."""
    cross_check: CrossCheck | None = None
    explanation: Explanation | None = None
    known_fault: KnownFault | None = None
    way_out: Change | None = None
    """With this, the job got past a fault of the compiler."""
    advice: list[Change] = Field(default_factory=list)
    """These may make the model fit or quantize well. The most promising is first."""
    recipe: Recipe | None = None
    """This says how the program was compiled. It is null where the job compiled nothing."""
    tolerance: Tolerance = Tolerance()
    compared: Compared | None = None
    """The numbers were compared with this. It is null in a result of format 1."""
    outputs: list[Output] = Field(default_factory=list)
    """For a data set, these are the worst sample's."""
    layers: list[Layer] = Field(default_factory=list)
    samples: SampleSummary | None = None
    delegation: Delegation | None = None
    performance: Performance | None = None
    speed: Speed | None = None
    memory: MemoryUse | None = None
    """Only an Ethos-U target has these two."""
    program: ProgramSummary | None = None
    timings: dict[str, float] = Field(default_factory=dict)
    """Each stage took this many seconds."""
    toolchain: str | None = None
    """This is null where no worker took the job, and in a result of format 1."""
    versions: dict[str, str] = Field(default_factory=dict)
    shortcuts: list[str] = Field(default_factory=list)
    """These were on while the program was compiled."""
    cached: bool = False
    notes: list[str] = Field(default_factory=list)
    missing_runners: list[str] = Field(default_factory=list)
    """These say why the worker lacks each runner that would have been better, such as an FVP."""
    artifacts: dict[str, str] = Field(default_factory=dict)
    """Each file's name maps to the SHA-256 of its blob."""
    screening: Screening | None = None
    """Only a job with `screen` has this."""
    call: CallOutputs | None = None
    """Only the result of a call has this."""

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
