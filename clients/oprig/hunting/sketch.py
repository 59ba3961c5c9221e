"""A graph in the making. Shapes are exact; of the values, only enough is known to stay defined."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Kind = Literal["float", "bool", "int"]
Shape = tuple[int, ...]

MOST_ELEMENTS = 4096
# Odd lengths, and those on either side of an NPU's blocks of 8 and 16.
LENGTHS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 17)
RANKS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 5)


class Unfit(Exception):
    """This op cannot take this value, or not with the arguments that were drawn."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Value:
    shape: Shape
    size: float = 1.0
    """Roughly its largest magnitude."""
    positive: bool = False
    """Every element is well above 0."""
    kind: Kind = "float"
    reference: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def shaped(self, shape: Sequence[int]) -> "Value":
        return Value(tuple(shape), self.size, self.positive, self.kind)

    def with_length(self, axis: int, length: int) -> "Value":
        shape = list(self.shape)
        shape[axis] = length
        return self.shaped(shape)


class Call(NamedTuple):
    args: list[Any]
    results: Value | list[Value]
    kwargs: dict[str, Any] | None = None


class Draw(NamedTuple):
    source: dict[str, Any]
    size: float
    positive: bool = False


BOTH_SIGNS = (
    Draw({"normal": [0, 1]}, 3),
    Draw({"uniform": [-1, 1]}, 1),
    Draw({"uniform": [-4, 4]}, 4),
    Draw({"uniform": [-3, 1]}, 3),
    Draw({"uniform": [-1, 8]}, 8),
)
POSITIVE = (Draw({"uniform": [0.5, 4]}, 4, True), Draw({"uniform": [0.25, 1]}, 1, True))
EDGES = (
    Draw({"uniform": [-4, -0.5]}, 4),
    Draw({"uniform": [-0.02, 0.02]}, 0.02),
    Draw({"uniform": [-100, 100]}, 100),
    Draw({"uniform": [9, 11]}, 11, True),
    # Zeros and ties.
    Draw({"randint": [-3, 4], "dtype": "float32"}, 3),
    Draw({"randint": [-128, 128], "dtype": "float32"}, 128),
)
DRAWS = (*BOTH_SIGNS, *BOTH_SIGNS, *BOTH_SIGNS, *POSITIVE, *POSITIVE, *EDGES)


@dataclass
class Sketch:
    rng: random.Random
    inputs: list[dict[str, Any]] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    """What a step may read: results, and the inputs that are not weights."""

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def one_of(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def length(self) -> int:
        return self.rng.choice(LENGTHS)

    def axis(self, x: Value) -> int:
        """Counted from either end."""
        require(x.rank)
        return self.rng.randrange(-x.rank, x.rank)

    def shape(self) -> Shape:
        rank = self.rng.choice(RANKS)
        while True:
            shape = [self.length() for _ in range(rank)]
            if rank >= 4:
                shape[0] = self.one_of(1, 1, 1, 2, 3)
            if 2 <= math.prod(shape) <= MOST_ELEMENTS // 4:
                return tuple(shape)

    def tensor(self, value: Value, source: dict[str, Any], *, constant: bool) -> Value:
        require(value.elements <= MOST_ELEMENTS)
        fields = {"shape": list(value.shape)} | source | ({"constant": True} if constant else {})
        if not constant and value.rank == 4 and self.chance(0.12):
            fields["layout"] = "channels_last"
        made = Value(value.shape, value.size, value.positive, value.kind, f"${len(self.inputs)}")
        self.inputs.append(fields)
        self.values += [] if constant else [made]
        return made

    def fresh(
        self, shape: Shape, kind: Kind = "float", *, positive: bool = False, constant: bool = False
    ) -> Value:
        draw = {
            "float": self.rng.choice(POSITIVE if positive else DRAWS),
            "bool": Draw({"bernoulli": 0.5}, 1),
            "int": Draw({"randint": [1 if positive else -20, 20]}, 20, positive),
        }[kind]
        value = Value(shape, draw.size, draw.positive, kind)
        return self.tensor(value, draw.source, constant=constant)

    def weight(self, *shape: int, fan_in: int = 1) -> Value:
        deviation = round(1 / math.sqrt(fan_in), 3)
        return self.tensor(Value(shape), {"normal": [0, deviation]}, constant=True)

    def indices(self, shape: Shape, bound: int, dtype: str) -> Value:
        source = {"randint": [0, bound], "dtype": dtype}
        return self.tensor(Value(shape, kind="int"), source, constant=True)

    def known(self, fits: Callable[[Value], bool]) -> Value | None:
        """Often a value that the graph has already: two readers of one value are a hard case."""
        found = list(filter(fits, self.values))
        return self.rng.choice(found) if found and self.chance(0.5) else None

    def partner(self, x: Value, kind: Kind | None = None, *, positive: bool = False) -> Value:
        """A value that broadcasts to the shape of `x`."""
        kind = kind or x.kind

        def fits(other: Value) -> bool:
            aligned = zip(other.shape[::-1], x.shape[::-1], strict=False)
            spreads = other.rank <= x.rank and all(mine in (1, full) for mine, full in aligned)
            return spreads and other.kind == kind and (other.positive or not positive)

        shape = x.shape
        if self.chance(0.45):
            shape = tuple(self.one_of(1, length) for length in shape[self.one_of(0, 0, 1, -1) :])
        return self.known(fits) or self.fresh(
            shape, kind, positive=positive, constant=self.chance(0.35)
        )


Build = Callable[[Sketch, Value], Call]
Role = Literal["activation", "arithmetic", "movement", "layer", "reduction", "logic"]


class Op(NamedTuple):
    name: str
    role: Role
    family: str
    """Ops that a compiler lowers in much the same way."""
    build: Build
    takes: tuple[Kind, ...] = ("float",)
