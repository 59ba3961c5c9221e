"""A hunt's request for graphs. A worker draws them, as only PyTorch knows which calls are valid."""

from typing import Annotated

from pydantic import Field

from oprig.job.fields import Count, Name, Request
from oprig.job.schemes import Scheme

DRAWN, BRANCHES = "drawn.json", "branches.json"
MOST_DRAWN = 200
MOST_PARTS = 8

Place = Annotated[int, Field(ge=0)]


class Part(Request):
    """One step of a form."""

    ops: list[Name]
    """Any of these."""
    traits: list[Name] = Field(default_factory=list)
    """What is particular about the call, such as `dim<0` or `broadcast`."""
    reads: list[Place] = Field(default_factory=list)
    """The earlier parts whose results it takes."""


Form = list[Part]
"""A graph without its tensors."""


class Draw(Request):
    seed: Count
    first: Count
    """The number of the first graph."""
    count: Annotated[int, Field(ge=1, le=MOST_DRAWN)]
    scheme: Scheme | None = None
    """By default each graph gets its own. The job's `quantize` says whether there is one."""
    untaken: dict[Name, Count] = Field(default_factory=dict)
    """By the file of a pass, how many of its branches no job has taken. By default, all."""
    tried: list[Name] = Field(default_factory=list)
    """Ops with one of their traits, as in `add broadcast`, that earlier graphs have had."""
    barren: dict[Name, Count] = Field(default_factory=dict)
    """By op, how many graphs have left it on the CPU, if none has had it delegated."""
    avoid: list[Annotated[Form, Field(max_length=MOST_PARTS)]] = Field(default_factory=list)
    """Forms that are known to fail."""
