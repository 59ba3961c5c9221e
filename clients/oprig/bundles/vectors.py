"""A test vector is a program's inputs and outputs. This says which vectors tell the most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig.errors import SuiteError
from oprig.protocol.programs import PortSummary

Array = NDArray[Any]

# After a ReLU, half of the values are at a limit whatever the inputs are.
UNSATURATED = 1 / 3


@dataclass(frozen=True)
class Bundled:
    name: str
    port: PortSummary
    values: Array
    """The axes are in memory order, and bfloat16 is held as its bits."""
    atol: float = 0.0
    rtol: float = 0.0
    """A board's floats may be this far off. Its integers are exact."""

    @property
    def is_float(self) -> bool:
        return "float" in self.port.dtype

    @property
    def numbers(self) -> Array:
        """Returns the values in the port's own order of axes, with bfloat16 as float32."""
        values = self.values.transpose(np.argsort(self.port.dim_order))
        if self.port.dtype == "bfloat16":
            return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
        return values

    def is_near(self, other: "Bundled") -> bool:
        if not self.is_float:
            return np.array_equal(self.values, other.values)
        with np.errstate(all="ignore"):
            return np.allclose(other.numbers, self.numbers, self.rtol, self.atol, equal_nan=True)


@dataclass(frozen=True)
class Vector:
    inputs: list[Bundled]
    """Inputs that are no tensors are left out."""
    outputs: list[Bundled]
    source: str
    is_checked: bool = False
    """The job compared these outputs with a reference, and they were right."""
    resets: bool = False
    """The program's state is put back to its initial values first."""

    @property
    def tensors(self) -> list[Bundled]:
        return self.inputs + self.outputs

    @property
    def description(self) -> str:
        checked = "checked" if self.is_checked else "NOT checked"
        return f"{self.source}; outputs {checked} against a reference"


def in_memory(values: Array, port: PortSummary) -> Array:
    if port.dtype == "bfloat16":
        values = np.asarray(values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    elif port.dtype.startswith(("float8", "complex")):
        raise SuiteError(f"a bundle cannot hold {port.dtype}")
    elif port.scale and values.dtype.kind == "f":
        limits = np.iinfo(port.dtype)
        steps = np.rint(values / port.scale) + (port.zero_point or 0)
        values = steps.clip(limits.min, limits.max).astype(port.dtype)
    if values.ndim != len(port.shape) or port.dtype not in (values.dtype.name, "bfloat16"):
        given = f"{values.dtype}{list(values.shape)}"
        raise SuiteError(f"the job has {given} where its program has {port.dtype}{port.shape}")
    return values.transpose(port.dim_order).copy()


def choose(first: Vector, candidates: Sequence[Vector], count: int) -> tuple[list[Vector], bool]:
    """Returns up to `count` vectors with outputs that differ, and whether better may be found.

    Those that are unsaturated come in the order given, and then the least saturated.
    """
    shares = unsaturated_shares([first, *candidates])[1:]
    ranked = sorted(zip(shares, candidates, strict=True), key=lambda p: -min(p[0], UNSATURATED))
    chosen, good = [first], 1
    for share, vector in ranked:
        if len(chosen) < count and not any(_is_alike(vector, other) for other in chosen):
            chosen.append(vector)
            good += share >= UNSATURATED
    return chosen, good < count


def _is_alike(one: Vector, other: Vector) -> bool:
    return all(map(Bundled.is_near, one.outputs, other.outputs))


def unsaturated_shares(vectors: Sequence[Vector]) -> list[float]:
    """Says for each vector which share of an output's values is at no limit, on average."""
    columns = zip(*(vector.outputs for vector in vectors), strict=True)
    shares = [_unsaturated(column) for column in columns if column[0].values.size]
    return list(np.mean(shares, axis=0)) if shares else [1.0] * len(vectors)


def _unsaturated(column: Sequence[Bundled]) -> Array:
    port, values = column[0].port, np.stack([one.numbers.ravel() for one in column])
    if port.scale:
        limits = [np.iinfo(port.dtype).min, np.iinfo(port.dtype).max]
    elif column[0].is_float and (finite := values[np.isfinite(values)]).size:
        # A result does not give a dequantized output's limits, but values pile up at them.
        limits = [end for end in (finite.min(), finite.max()) if (finite == end).sum() > 1]
    else:
        limits = []
    return np.asarray((np.isfinite(values) & ~np.isin(values, limits)).mean(axis=1))


def unchanging(vectors: Sequence[Vector]) -> list[int]:
    """Finds the outputs that one stale value would get right in every vector."""
    columns = enumerate(zip(*(vector.outputs for vector in vectors), strict=True))
    return [
        n
        for n, column in columns
        if column[0].values.size and all(one.is_near(column[0]) for one in column)
    ]


def gaps_in(vectors: Sequence[Vector]) -> Iterator[str]:
    """Says what the self-test cannot see, where no better vectors were found."""
    for n in unchanging(vectors):
        yield f"Output {n} is the same in every vector, so a stale copy of it would pass."
    if max(unsaturated_shares(vectors)) < UNSATURATED:
        yield "Most output values are saturated in every vector, so small errors may not show."
