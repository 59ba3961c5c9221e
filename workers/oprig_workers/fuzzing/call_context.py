"""Holds what is known of a call while its arguments are drawn."""

from dataclasses import dataclass, field
from typing import Any

from oprig.job.ops import Overload
from oprig_workers.fuzzing.graph_builder import GraphBuilder, Shape, Value


@dataclass
class CallContext:
    builder: GraphBuilder
    overload: Overload
    subject: Value | None
    """The op works on this tensor. It is None for an op that takes none."""
    drawn: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.subject.shape if self.subject else ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return self.subject.dtype if self.subject else "float32"

    @property
    def axis(self) -> int:
        """Returns the axis that the call names, or else the first."""
        named = (self.drawn.get(name) for name in ("dim", "dimension"))
        return next((dim for dim in named if isinstance(dim, int)), 0) % max(self.rank, 1)

    @property
    def length(self) -> int:
        return self.shape[self.axis] if self.shape else 1

    @property
    def channels(self) -> int:
        return self.shape[1] if self.rank > 1 else self.length

    def with_length(self, length: int) -> Shape:
        return tuple(length if at == self.axis else n for at, n in enumerate(self.shape))

    def odd(self) -> bool:
        return self.builder.chance(self.builder.profile.odd_share)

    def takes(self, *names: str) -> bool:
        return any(parameter.name in names for parameter in self.overload.parameters)
