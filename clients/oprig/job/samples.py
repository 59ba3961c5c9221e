"""Describes a job's data set."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from oprig.errors import InvalidRequest, Location
from oprig.job.arguments import Operand
from oprig.job.dtypes import DTYPES
from oprig.job.fields import Request
from oprig.job.tensor import Tensor, flatten


class Samples(Request):
    inputs: Annotated[list[Tensor], Field(min_length=1)]
    """Each input that is not constant has a tensor, with the samples along a new first axis."""
    classes: Tensor | None = None
    """Each sample has its expected class here."""
    ordered: bool = False
    """State carries over from one sample to the next."""

    @property
    def count(self) -> int:
        return next(iter(self.inputs[0].dimensions), 0)

    def check_against(self, operands: Sequence[Operand]) -> None:
        fed = [operand.tensor for operand in operands if not operand.tensor.constant]
        if len(fed) != len(self.inputs):
            raise _refusal(
                ("inputs",),
                f"the job has {len(fed)} input tensors that are not constant, "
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
            if not (DTYPES[self.classes.element_type].integers or _is_whole(self.classes)):
                raise _refusal(("classes",), f"expected integers, not {self.classes.element_type}")

    def _check_count(self, at: Location, tensor: Tensor) -> None:
        if not (count := next(iter(tensor.dimensions), 0)):
            raise _refusal(at, "this holds no samples; they go along its first axis")
        if count != self.count:
            raise _refusal(at, f"this has {count} samples, but the first input has {self.count}")


def _is_whole(tensor: Tensor) -> bool:
    """`{data: [3, 1, 4]}` needs no dtype, though a tensor's default is float32."""
    written: Any = tensor.arange or (flatten(tensor.data)[1] if tensor.data else [tensor.fill])
    return tensor.dtype is None and all(type(n) is int and abs(n) < 2**24 for n in written)


def _refusal(at: Location, message: str) -> InvalidRequest:
    return InvalidRequest.at(("samples", *at), message)
