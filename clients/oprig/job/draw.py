"""A hunt asks a worker to draw graphs, as only PyTorch knows which calls are valid."""

from typing import Annotated

from pydantic import Field

from oprig.job.fields import Count, Name, Request
from oprig.job.schemes import Scheme

DRAWN, BRANCHES = "drawn.json", "branches.json"
MOST_DRAWN = 200
MOST_PARTS = 8

Place = Annotated[int, Field(ge=0)]


class PatternNode(Request):
    """Describes one node of a pattern."""

    ops: list[Name]
    """Any of these ops matches."""
    traits: list[Name] = Field(default_factory=list)
    """These say what is particular about the call, such as `dim<0` or `broadcast`."""
    reads: list[Place] = Field(default_factory=list)
    """It takes the results of these earlier nodes."""


GraphPattern = list[PatternNode]
"""A pattern is a graph without its tensors."""


class Draw(Request):
    seed: Count
    first: Count
    """The first graph has this number."""
    count: Annotated[int, Field(ge=1, le=MOST_DRAWN)]
    scheme: Scheme | None = None
    """By default each graph gets its own. The job's `quantize` says whether there is one."""
    blocks: bool = False
    """Draw networks from the blocks of real models, with large feature maps."""
    untaken: dict[Name, Count] = Field(default_factory=dict)
    """Each pass's file has this many branches that no job has taken. By default, all are."""
    tried: list[Name] = Field(default_factory=list)
    """Earlier graphs have had these ops and traits, as in `add broadcast`."""
    barren: dict[Name, Count] = Field(default_factory=dict)
    """Each op that was never delegated has stayed on the CPU in this many graphs."""
    avoid: list[Annotated[GraphPattern, Field(max_length=MOST_PARTS)]] = Field(default_factory=list)
    """These patterns are known to fail."""
