"""A job says what to compile, for which target, and how to judge it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from oprig.errors import InvalidRequest, Location
from oprig.job.boards import Board, Firmware
from oprig.job.call import Call
from oprig.job.criteria import Expect, Tolerance, Xfail
from oprig.job.draw import Draw
from oprig.job.fields import Count, Labels, Name, Request, Text, one_of
from oprig.job.known_boards import BOARDS, read_board
from oprig.job.metrics import Metric
from oprig.job.ops import TFLITE_OP, is_quantizing, namespace_of, split_name
from oprig.job.options import Options
from oprig.job.plan import Outline, Plan, plan_job
from oprig.job.programs import ProgramBlob, ReferenceBlob
from oprig.job.quantize import PYTORCH_ONLY, Quantize
from oprig.job.rewrites import Rewrite, check_for_program, rewrites_by_node
from oprig.job.samples import Samples
from oprig.job.schemes import LayerScheme, Scheme, extensions_in, layers_by_node, scheme_in
from oprig.job.share import Share
from oprig.job.step import Step
from oprig.job.targets import Target, check_runner, read_target
from oprig.job.tensor import Argument, Tensor, tensors_in
from oprig.job.toolchains import DEFAULT, ToolchainName, in_ranges
from oprig.spelling import quote, unknown

Priority = Literal["low", "normal", "high"]

IN_NAME = ("op", "graph", "program", "method", "inputs", "kwargs", "outputs", "out", "seed")
# Of a data set, where the job gives nothing else to calibrate on.
MOST_CALIBRATED = 100


def _read_quantize(value: Any) -> Any:
    if value is None or isinstance(value, bool | Quantize):
        return value
    if isinstance(value, str):
        if value.lower() not in ("int8", "16a8w"):
            raise ValueError(unknown("scheme", value, ["int8", "16a8w"]) + " (or true, or false)")
        return value.lower()
    return Quantize.parse(value)


def _read_xfail(value: Any) -> Any:
    return {"reason": value} if isinstance(value, str) else value


def _read_output(value: Any) -> Any:
    if type(value) not in (int, str):
        raise ValueError(f"expected an index or a reference, not {quote(value)}")
    return value


def _check_target(text: str) -> str:
    read_target(text)
    return text


class Job(Request):
    """A job checks one op, graph or program, on one target."""

    op: str | None = None
    """An ATen op: `cosh`, `add.Tensor` or `torch.ops.aten.cosh.default`."""
    graph: Annotated[list[Step], Field(min_length=1)] | None = None
    program: ProgramBlob | None = None
    """A `.pte` or a `.tflite`."""
    reference: ReferenceBlob | None = None
    """The `.tflite` that `program` was made from: the one from before Vela, or the float model."""
    method: Name | None = None
    """Which method of a `.pte` to run. By default `forward`, or the only one."""
    methods_take_turns: bool = False
    """The firmware unloads one method before it loads the next, so they can share memory."""
    draw: Draw | None = None
    """For a hunt: test nothing, and give graphs for the target in the artifact `drawn.json`."""
    call: SkipJsonSchema[Call | None] = None
    """Only the service sets this: run `program` on these inputs, and judge nothing."""
    share: SkipJsonSchema[Share | None] = None
    """Only the service sets this: run some samples for another worker, which judges them."""
    inputs: list[Argument] = Field(default_factory=list)
    kwargs: dict[str, Argument] = Field(default_factory=dict)
    outputs: (
        Annotated[list[Annotated[int | str, BeforeValidator(_read_output)]], Field(min_length=1)]
        | None
    ) = None
    """Which results count: indices for an op, references for a graph."""
    samples: Samples | None = None
    """A data set, which the program is run on in place of the inputs."""
    target: (
        Annotated[str, StringConstraints(max_length=200), AfterValidator(_check_target)] | None
    ) = None
    """`tosa`, `ethos-u55`, `ethos-u85-256` and so on. By default the board's, or the program's."""
    board: Annotated[str | Board | None, BeforeValidator(read_board)] = None
    """A name such as `himax-we2`, or a row of your own. The program must fit its memory."""
    quantize: Annotated[bool | Scheme | Quantize | None, BeforeValidator(_read_quantize)] = None
    """By default, true where the target is integer-only and the graph is not yet quantized."""
    rewrites: dict[Name, Rewrite] = Field(default_factory=dict)
    """Compile these layers in another form that the NPU takes, as in `{pool: split_pool}`."""
    options: Options = Options()
    runner: Annotated[str, AfterValidator(check_runner)] = "auto"
    """`auto`, `numpy`, `board`, `fvp`, `qemu`, `vulkan`, `executorch`, `tosa`, `tosa-reference`
    or `none`."""
    toolchain: ToolchainName = DEFAULT
    """A name from `oprig toolchain list`."""
    cross_check: bool = False
    """Run on `numpy` as well, and fail unless the two agree bit for bit."""
    measure_cycles: bool = False
    """Have an FVP count cycles, which is slower. `expect.max_cycles` implies it."""
    layers: bool = False
    """Report the table of layers on a pass too."""
    measure_noise: bool = False
    """On a mismatch, say how much of it rounding inside the graph could account for."""
    measure_coverage: bool = False
    """Compile afresh, and keep the branches that Arm's passes took in `branches.json`."""
    diagnose: bool = True
    """On a failure, look for a known fault and a workaround. This compiles a few more times."""
    explain: bool = False
    """On a failure, find the first node that goes wrong. This compiles the job many times."""
    screen: bool = False
    """For tuning: compile and check nothing, and estimate what 16 bits in some layers gain."""
    keep_values: bool = False
    """Keep every input, and PyTorch's result of every node, in the artifact `values.npz`."""
    cache: bool = True
    """Take the compiled program from the worker's cache, if it is there."""
    tolerance: Tolerance = Tolerance()
    expect: Expect = Expect()
    out: Tensor | None = None
    """The out tensor of an out-variant kernel on `portable`."""
    xfail: Annotated[
        Xfail | None,
        BeforeValidator(_read_xfail, json_schema_input_type=str | Xfail | None),
    ] = None
    name: Name | None = None
    labels: Labels = Field(default_factory=dict)
    notes: Annotated[list[Text], Field(max_length=20)] = Field(default_factory=list)
    """The result repeats these. A client says here how it has prepared the data."""
    seed: Count = 0
    priority: Annotated[Priority, one_of("priority", Priority)] = "normal"
    timeout_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 600
    """Time in the queue does not count. By default, a data set gets more for each sample."""

    @field_validator("target", "board", "quantize", "toolchain", mode="before")
    @classmethod
    def _refuse_lists(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError("a list makes several jobs, so send it in a run or a suite file")
        return value

    @classmethod
    def explain_unknown_field(cls, name: str) -> str:
        if name in ("matrix", "jobs"):
            return f"`{name}` makes several jobs, so send it in a run or a suite file"
        for part, model in (("tolerance", Tolerance), ("expect", Expect), ("options", Options)):
            if name in model.model_fields:
                return f"unknown field {name!r}; did you mean '{part}.{name}'?"
        return super().explain_unknown_field(name)

    @model_validator(mode="after")
    def _check(self) -> Self:
        subjects = ("op", "graph", "program", "draw")
        given = [name for name in subjects if getattr(self, name) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"a job needs one of op, graph and program; this has {found}")
        self._check_target()
        for location, wrong, message in self._contradictions():
            if wrong:
                raise InvalidRequest.at(tuple(location.split(".")), message)
        # These raise for what they cannot resolve.
        _ = self.canonical_target, self.plan, self.layers_by_node
        if self.samples and self.program and not self.inputs:
            self.samples.check_counts()
        elif self.samples:
            self.samples.check_against(self.plan.operands)
        return self

    def _check_target(self) -> None:
        board = self.board_row
        if not (self.target or board):
            why = "this program does not say what it is for, so " if self.program else ""
            message = f"{why}name a target, such as ethos-u55, or a board, such as himax-we2"
            raise InvalidRequest.at(("target",), message)
        if self.target and board and not board.has(self.target):
            own, other = (read_target(name).name for name in (board.target, self.target))
            raise InvalidRequest.at(("target",), f"{board.name} has an {own}, not {other}")

    def _contradictions(self) -> list[tuple[str, object, str]]:
        target = self.named_target
        kernel = self.op is not None and target.family == "portable"
        methodless = "only a .pte has methods"
        compiled = "a program is already compiled"
        direct = "a job with `out` calls its kernel directly, and has no graph"
        opaque = "this needs an op or a graph that oprig compiles"
        classes, classless = self.samples and self.samples.classes, "this needs `samples.classes`"
        unrun = "the runner `none` runs nothing, so there is no number to check"
        settings = self.quantize.model_fields_set if isinstance(self.quantize, Quantize) else ()
        may_have_floats = not self.program or self.reference or self.quantize
        return [
            ("kwargs", self.kwargs and self.op is None, "only an op takes keyword arguments"),
            *(
                (name, getattr(self, name) and (self.is_tflite or not self.program), methodless)
                for name in ("method", "methods_take_turns")
            ),
            (
                "quantize.io",
                self.program and not self.is_tflite and self.has_quantized_io,
                "a program's inputs and outputs stay as they are",
            ),
            (
                "quantize",
                self.quantize and self.program and not self.is_tflite,
                "a .pte is already compiled, and is run as it is; leave `quantize` out",
            ),
            (
                "target",
                self.is_tflite and not target.npu,
                f"a .tflite runs on an Ethos-U, not on {target.name}",
            ),
            *(
                (f"expect.{name}", not self.is_tflite, f"{quote(op)} is no ATen op; try lower case")
                for name in ("aten_ops", "edge_ops", "host_ops")
                for op in filter(TFLITE_OP.fullmatch, getattr(self.expect, name))
            ),
            ("reference", self.reference and not self.is_tflite, "this is for a .tflite program"),
            ("reference", self.reference and self.runner == "none", unrun),
            *(
                (
                    f"quantize.{name}",
                    self.is_tflite and name in settings,
                    "a .tflite cannot have it",
                )
                for name in PYTORCH_ONLY
            ),
            ("out", self.out and not kernel, "this is for an op on the target `portable`"),
            ("expect.refusal", self.expect.refusal and not self.out, "this needs `out`"),
            (
                "expect.outputs",
                self.expect.outputs and self.expect.refusal,
                "a call that is refused has no outputs",
            ),
            ("expect.outputs", self.expect.outputs and self.runner == "none", unrun),
            ("cross_check", self.cross_check and self.runner == "none", unrun),
            ("cross_check", self.cross_check and self.out, "a kernel has no other runner"),
            ("expect.aten_ops", self.out and self.expect.aten_ops, direct),
            ("expect.edge_ops", self.out and self.expect.edge_ops, direct),
            ("expect.host_ops", self.out and self.expect.host_ops, direct),
            *(
                (name, getattr(self, name) and (self.program or self.out), opaque)
                for name in ("measure_noise", "measure_coverage", "keep_values")
            ),
            (
                "explain",
                self.explain and (self.out or (self.program and not self.is_tflite)),
                "this needs an op, a graph or a .tflite",
            ),
            (
                "rewrites",
                self.rewrites and self.is_already_quantized,
                "the model is already quantized; make the change in the float model",
            ),
            (
                "rewrites",
                self.feedback and "nhwc" in self.rewrites.values(),
                "nhwc changes an output's layout, so it cannot go with `samples.feedback`",
            ),
            (
                "screen",
                self.screen and (self.program or self.out or not self.quantization),
                "this needs a PyTorch model that oprig quantizes",
            ),
            ("samples", self.samples and self.out, direct),
            ("samples", self.samples and self.runner == "none", unrun),
            ("expect.outputs", self.samples and self.expect.outputs, "these are for one sample"),
            (
                "samples.feedback",
                self.feedback and not self.inputs,
                "this needs `inputs`, which give the state's first value",
            ),
            (
                "explain",
                self.explain and self.feedback and not self.program,
                "a part of a graph has no loop to close",
            ),
            ("cross_check", self.cross_check and self.is_ordered, "this needs unordered samples"),
            *(
                (
                    f"expect.{name}",
                    getattr(self.expect, name) is not None and not classes,
                    classless,
                )
                for name in ("min_accuracy", "max_accuracy_drop")
            ),
            (
                "expect.max_accuracy_drop",
                self.expect.max_accuracy_drop is not None and not may_have_floats,
                "a program has no float model to compare with; use `min_accuracy`, or give a "
                ".tflite its `reference`",
            ),
            ("op", self.op and namespace_of(self.op) != "aten", "only a graph can hold this op"),
            (
                "quantize",
                self.quantize and self.is_already_quantized and not self._names_only_io,
                "the model is already quantized, and is compiled as it is; leave `quantize` out, "
                "or give the float model",
            ),
            ("outputs", self.program and self.outputs, compiled),
            ("expect.aten_ops", self.program and self.expect.aten_ops, compiled),
            ("expect.edge_ops", self.program and self.expect.edge_ops, compiled),
            (
                "quantize",
                self.quantization and (target.profiles == ("FP",) or target.family == "portable"),
                f"{target.name} has no quantizer",
            ),
            (
                "target",
                self.is_already_quantized and target.profiles == ("FP",),
                f"the model is already quantized, and {target.name} has no integers",
            ),
        ]

    @property
    def board_row(self) -> Board | None:
        if not isinstance(self.board, str):
            return self.board
        # A Corstone-300 comes with either of two NPUs.
        npu = read_target(self.target).npu if self.target else None
        return BOARDS.get(f"{self.board}-{npu and npu.name[-3:]}") or BOARDS[self.board]

    @property
    def firmware(self) -> Firmware:
        return self.board_row.firmware if self.board_row else Firmware()

    @cached_property
    def named_target(self) -> Target:
        board = self.board_row
        return read_target(self.target or (board.target if board else ""))

    @cached_property
    def all_options(self) -> Options:
        """Returns the job's own options over its board's."""
        return self.options.over(self.board_row.options) if self.board_row else self.options

    @property
    def is_tflite(self) -> bool:
        return self.program is not None and self.program.format == "tflite"

    @property
    def has_quantized_io(self) -> bool:
        return isinstance(self.quantize, Quantize) and self.quantize.io == "quantized"

    @property
    def _names_only_io(self) -> bool:
        """Only `io` is left to choose for a model that is already quantized."""
        return isinstance(self.quantize, Quantize) and self.quantize.model_fields_set == {"io"}

    def xfail_on(self, versions: Mapping[str, str]) -> Xfail | None:
        """Returns the xfail, if it holds on a toolchain with these versions."""
        holds = self.xfail and in_ranges(versions, self.xfail.versions or {})
        return self.xfail if holds else None

    @cached_property
    def plan(self) -> Plan:
        calibration = self.quantization.calibration if self.quantization else []
        subject = self.op, self.graph, self.inputs, self.kwargs, self.out, self.outputs
        plan = plan_job(Outline(*subject, calibration), self.feedback)
        if self.program or self.out:
            check_for_program(self.rewrites.values(), is_tflite=self.is_tflite)
            return plan
        return replace(plan, rewrites=rewrites_by_node(self.rewrites, plan))

    @cached_property
    def quantization(self) -> Quantize | None:
        """Returns `quantize` in full, or None for a job that is compiled as given."""
        if self._names_only_io and self.is_already_quantized:
            return None
        if isinstance(self.quantize, Quantize):
            return self.quantize
        if isinstance(self.quantize, str):
            return Quantize(scheme=self.quantize)
        by_default = self.named_target.integer_only and not self.is_already_quantized
        return Quantize() if (by_default if self.quantize is None else self.quantize) else None

    @cached_property
    def layers_by_node(self) -> dict[str, str]:
        """Maps each node that `quantize.layers` covers to its key there."""
        return layers_by_node(self.quantization.layers if self.quantization else {}, self.plan)

    @property
    def node_schemes(self) -> dict[str, LayerScheme]:
        """Returns `quantize.layers` by node."""
        layers = self.quantization.layers if self.quantization else {}
        return {step: layers[name] for step, name in self.layers_by_node.items()}

    @cached_property
    def is_already_quantized(self) -> bool:
        return any(is_quantizing(step.op) for step in self.graph or ())

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None or self.is_already_quantized

    @property
    def is_unlisted(self) -> bool:
        """A call and a share get no verdict, and are deleted once they are answered."""
        return bool(self.call or self.share)

    @property
    def is_ordered(self) -> bool:
        if self.call:
            return self.call.stream is not None
        return self.samples is not None and (self.samples.ordered or bool(self.feedback))

    @property
    def calibration_stride(self) -> int:
        """Without `quantize.calibration`, every so many of its samples are calibrated on."""
        # State reaches its range only over all the frames.
        if self.samples is None or self.is_ordered:
            return 1
        return -(-self.samples.count // MOST_CALIBRATED)

    @property
    def feedback(self) -> dict[int, int]:
        return self.samples.feedback if self.samples else {}

    @property
    def metric(self) -> Metric:
        return self.samples.metric if self.samples else "accuracy"

    @property
    def scheme(self) -> str:
        if self.is_already_quantized:
            return scheme_in(self.plan)
        return self.quantization.scheme if self.quantization else "float"

    @cached_property
    def canonical_target(self) -> Target:
        """Returns the target, with the TOSA profile and extensions that the job implies."""
        target = self.named_target
        if target.family != "tosa":
            return target
        profiles = target.profiles or ("INT" if self.is_quantized else "FP",)
        needed = ["int16"] if "16a8w" in (self.scheme, *self.node_schemes.values()) else []
        needed += extensions_in(self.plan) if "INT" in profiles else []
        extensions = (*target.extensions, *map(str.lower, self.options.tosa_extensions), *needed)
        try:
            return target.with_tosa(profiles, extensions)
        except ValueError as error:
            raise InvalidRequest.at(("options", "tosa_extensions"), str(error)) from None

    @cached_property
    def blobs(self) -> dict[Location, str]:
        """Returns the digest of each blob that the job refers to, by where it does so."""
        blobs = {at: tensor.blob for at, tensor in tensors_in(self) if tensor.blob}
        files = {"program": self.program, "reference": self.reference}
        blobs |= (
            {("call", name): blob for name, blob in self.call.tosa.items()} if self.call else {}
        )
        return blobs | {(name,): file.blob for name, file in files.items() if file}

    @property
    def acceptable_runners(self) -> tuple[str, ...]:
        """Lists the runners that may take this job, the most faithful first."""
        backend = self.canonical_target.backend
        if self.runner != "auto":
            return (self.runner,)
        wanted = self.expect.executed
        return (
            tuple(name for name in backend.auto if backend.runners[name] == wanted) or backend.auto
        )

    @property
    def case_name(self) -> str:
        """Returns `name`, or one that differs wherever the op or its inputs do."""
        if self.name is not None:
            return self.name
        ops = [self.op] if self.op else [step.op for step in self.graph or []]
        words = [split_name(op)[0] for op in ops[:3]] or ["program"]
        if self.plan.operands:
            words.append("x".join(map(str, self.plan.operands[0].tensor.dimensions)) or "scalar")
        subject = self.model_dump(
            mode="json",
            include={*IN_NAME},
            exclude={"graph": {"__all__": {"module"}}},
            exclude_defaults=True,
        )
        digest = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()
        return "-".join([*words, digest[:6]])
