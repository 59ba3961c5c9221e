"""Describes a job's data set."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from oprig.errors import InvalidRequest, Location
from oprig.job.arguments import Operand
from oprig.job.dtypes import DTYPES
from oprig.job.fields import Count, Request, one_of
from oprig.job.metrics import Metric, Shape
from oprig.job.tensor import Tensor, flatten
from oprig.spelling import quote


def read_feedback(value: Any) -> dict[int, int]:
    """JSON's keys are text."""
    pairs = value.items() if isinstance(value, dict) else [(None, None)]
    words = [str(number) for pair in pairs for number in pair]
    if not all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
        raise ValueError(
            f"expected an output's index for an input's, as in {{1: 1}}, not {quote(value)}"
        )
    return {int(fed): int(given) for fed, given in value.items()}


Feedback = Annotated[dict[Count, Count], BeforeValidator(read_feedback)]


class Samples(Request):
    inputs: Annotated[list[Tensor], Field(min_length=1)]
    """Each input that is not constant has a tensor, with the samples along a new first axis."""
    classes: Tensor | None = None
    """Each sample has its right answer here: a class, a mask or, for `r2`, values."""
    metric: Annotated[Metric, one_of("metric", Metric)] = "accuracy"
    """This is reported as the accuracy, and gated as such."""
    ordered: bool = False
    """State carries over from one sample to the next."""
    feedback: Feedback = Field(default_factory=dict)
    """With `{1: 1}`, input 1 takes output 1 of the sample before, and has no samples itself."""

    @property
    def count(self) -> int:
        return next(iter(self.inputs[0].dimensions), 0)

    def check_against(self, operands: Sequence[Operand]) -> None:
        fed = [operand.tensor for operand in operands if not operand.tensor.constant]
        for index in self.feedback.keys() - range(len(fed)):
            raise _refusal(("feedback",), f"there is no input {index}: the job has {len(fed)}")
        fed = [tensor for index, tensor in enumerate(fed) if index not in self.feedback]
        if len(fed) != len(self.inputs):
            other = " or fed back" if self.feedback else ""
            raise _refusal(
                ("inputs",),
                f"the job has {len(fed)} input tensors that are not constant{other}, "
                f"but there are samples for {len(self.inputs)}",
            )
        self.check_counts()
        for index, (own, stacked) in enumerate(zip(fed, self.inputs, strict=True)):
            shape, each = own.dimensions, stacked.dimensions[1:]
            # People stack the samples of a batch of one along that same axis.
            if shape not in (each, [1, *each]) or own.element_type != stacked.element_type:
                raise _refusal(
                    ("inputs", index),
                    f"along its first axis, this holds samples of {stacked.element_type}{each}, "
                    f"but the input is {own.element_type}{shape}",
                )

    def check_counts(self) -> None:
        for index, stacked in enumerate(self.inputs):
            self._check_count(("inputs", index), stacked)
        if self.classes:
            self._check_count(("classes",), self.classes)
            dtype = self.classes.element_type
            if not (DTYPES[dtype].integers or _is_whole(self.classes) or self.metric == "r2"):
                raise _refusal(("classes",), f"expected integers, not {dtype}")
        elif self.metric != "accuracy":
            raise _refusal(("metric",), "this needs the right answers, as `classes`")

    def _check_count(self, at: Location, tensor: Tensor) -> None:
        if not (count := next(iter(tensor.dimensions), 0)):
            raise _refusal(at, "this holds no samples; they go along its first axis")
        if count != self.count:
            raise _refusal(at, f"this has {count} samples, but the first input has {self.count}")


def feedback_misfit(
    feedback: Mapping[int, int], inputs: Sequence[Shape], outputs: Sequence[Shape]
) -> str | None:
    for fed, given in feedback.items():
        for side, index, count in (("input", fed, len(inputs)), ("output", given, len(outputs))):
            if index >= count:
                return f"there is no {side} {index}: the model has {count}, counted from 0"
        if inputs[fed] != outputs[given]:
            return (
                f"input {fed} has the shape {list(inputs[fed])}, so it cannot take output {given}, "
                f"which has {list(outputs[given])}"
            )
    return None


def _is_whole(tensor: Tensor) -> bool:
    """`{data: [3, 1, 4]}` needs no dtype, though a tensor's default is float32."""
    written: Any = tensor.arange or (flatten(tensor.data)[1] if tensor.data else [tensor.fill])
    return tensor.dtype is None and all(type(n) is int and abs(n) < 2**24 for n in written)


def _refusal(at: Location, message: str) -> InvalidRequest:
    return InvalidRequest.at(("samples", *at), message)
