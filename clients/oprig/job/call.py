"""A call runs the program of a finished job on new inputs, and gives back its outputs."""

import base64
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from oprig.job.dtypes import read_dtype
from oprig.job.fields import Count, Digest, Request
from oprig.job.samples import Feedback

PlainName = Annotated[str, StringConstraints(pattern=r"^[\w.-]+$", max_length=100)]


class Stack(Request):
    """Holds a tensor's values for each sample. They go in the call, as blobs are slower."""

    dtype: Annotated[str, AfterValidator(read_dtype)]
    shape: Annotated[list[Count], Field(min_length=1, max_length=32)]
    """The samples lie along the first axis."""
    base64: str
    """The elements are little-endian, and in C order."""

    @classmethod
    def of(cls, dtype: str, shape: list[int], data: bytes) -> "Stack":
        return cls(dtype=dtype, shape=shape, base64=base64.b64encode(data).decode())

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.base64, validate=True)


class Stream(Request):
    """Names a series of samples over which state carries, and says where a call joins it."""

    number: Count = 0
    """Each reset starts a stream with a new number."""
    start: Count = 0
    """This many samples came before the call's. At 0, the state is reset."""
    skip: Count = 0
    """The call's first samples only bring the state up to date, and give no outputs."""
    feedback: Feedback = Field(default_factory=dict)
    """Each of these inputs has one sample, which is its first value."""
    worker: PlainName | None = None
    """This worker holds the state, so others leave the call to it for a moment."""


class Call(Request):
    device: PlainName
    """The caller makes this name up. A worker keeps the program loaded under it."""
    inputs: Annotated[list[Stack], Field(min_length=1)]
    as_floats: bool = False
    """Quantized outputs are dequantized."""
    stream: Stream | None = None
    """Without this, each sample starts from the program's initial state."""
    tosa: dict[str, Digest] = Field(default_factory=dict)
    """The service adds the TOSA graphs among the job's artifacts."""
