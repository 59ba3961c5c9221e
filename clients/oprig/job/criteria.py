"""A job is held to its tolerance and its expectations, and may declare that it fails."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
)

from oprig.job.fields import Count, Request, Text, one_of
from oprig.job.ops import check_graph_op
from oprig.job.targets import Executed
from oprig.job.tensor import Tensor
from oprig.job.toolchains import Ranges
from oprig.spelling import quote

# In the order in which they are looked for: a result names the first that applies.
FailureCause = Literal[
    "compile", "delegation", "budget", "run", "timeout", "mismatch", "quantization", "accepted"
]
ExpectedCause = Literal[FailureCause, "no_runner"]

Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
GraphOp = Annotated[str, AfterValidator(check_graph_op)]


class Tolerance(Request):
    """Each element needs |got - want| <= atol + qtol * output scale + rtol * |want|."""

    atol: Bound | None = None
    """By default, it follows the size of each output, and what rounding can do to it."""
    rtol: Bound | None = None
    """By default 0.001, or one last place where that is more."""
    qtol: Bound = 1
    """This many LSBs are allowed. For a `.tflite` the default is 0."""
    frobenius: Bound | None = 0.15
    """The quantized model may have this relative error against the float one."""
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = 0.9
    """The quantized model must have this cosine with the float one."""


def _read_delegates(value: Any) -> Any:
    if value not in (None, "any") and not (type(value) is int and value >= 0):
        raise ValueError(f'expected a count or "any", not {quote(value)}')
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# The accuracy may drop by this much where the job has no gate on it.
MOST_DROP = 0.05


class Expect(Request):
    delegates: Annotated[int | Literal["any"] | None, BeforeValidator(_read_delegates)] = None
    """The default is 1, and 0 on `portable`. "any" also accepts every op that stays on the CPU."""
    aten_ops: Annotated[list[GraphOp], BeforeValidator(_as_list)] = Field(default_factory=list)
    """These ops must occur after quantizing."""
    edge_ops: Annotated[list[GraphOp], BeforeValidator(_as_list)] = Field(default_factory=list)
    """These ops must occur before partitioning."""
    host_ops: dict[GraphOp, Count] = Field(default_factory=dict)
    """This many of each listed op must stay on the CPU."""
    outputs: Annotated[list[Tensor], Field(min_length=1)] | None = None
    """These outputs are expected, in place of PyTorch's."""
    refusal: bool = False
    """The kernel must reject the call."""
    executed: Annotated[Executed, one_of("value", Executed)] | None = None
    """If anything else would execute the program, the job is `no_runner`."""
    max_latency_ms: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """One inference may take this long, on the NPU and the CPU together."""
    max_cycles: Count | None = None
    """Ops on the CPU count too, as the NPU's cycles that pass meanwhile."""
    max_sram_bytes: Count | None = None
    max_flash_bytes: Count | None = None
    min_accuracy: Share | None = None
    """The samples' metric must reach this on the device."""
    max_accuracy_drop: Share | None = None
    """It may be this much under the float model's."""

    @property
    def gates_accuracy(self) -> bool:
        return self.min_accuracy is not None or self.max_accuracy_drop is not None


class Xfail(Request):
    reason: Annotated[Text, StringConstraints(min_length=1)] = "expected to fail"
    cause: Annotated[ExpectedCause, one_of("cause", ExpectedCause)] | None = None
    strict: bool = True
    versions: Ranges | None = None
    """It holds only where each tool is in its range, as in `{"ethos-u-vela": "<5.2"}`."""
