"""A `Step` is one node of a job's graph."""

from typing import Annotated

from pydantic import Field, StringConstraints

from oprig.job.fields import Name, Request
from oprig.job.tensor import Argument


class Step(Request):
    """A node calls one op. `"$0"` is an input, `"$r"` a node, and `"$r[1]"` one of its results."""

    name: Annotated[str, StringConstraints(pattern=r"^[^\d\s\[\]$][^\s\[\]$]*$")] | None = None
    op: str
    args: list[Argument] = Field(default_factory=list)
    kwargs: dict[str, Argument] = Field(default_factory=dict)
    module: Name | None = None
    """The path of the module that makes the call, such as `layer1.0.conv1`."""
    quantized: bool | None = None
    """In a graph that is already quantized, this is true for a node that Arm's quantizer has marked
    as quantized, and false for one that it was told to leave in floats."""
