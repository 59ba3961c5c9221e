"""Generates the elements of a job's tensors. Users' verdicts depend on these never changing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oprig.errors import Location
from oprig.job.arguments import Operand
from oprig.job.dtypes import DTYPES
from oprig.job.numbers import read_number
from oprig.job.schema import Job
from oprig.job.tensor import Tensor, flatten
from oprig_workers.tensors.arrays import Array, numpy_dtype

PIECE = 2**16
DRAWS: dict[str, Callable[[np.random.Generator, Any, int], Array]] = {
    "uniform": lambda rng, bounds, size: rng.uniform(bounds[0], bounds[1], size),
    "normal": lambda rng, moments, size: rng.normal(moments[0], moments[1], size),
    "randint": lambda rng, bounds, size: rng.integers(bounds[0], bounds[1], size),
    "bernoulli": lambda rng, chance, size: rng.random(size) < chance,
}


def streams(job: Job, operands: Sequence[Operand]) -> dict[Location, tuple[int, int]]:
    """Gives each tensor its position, and its number among the tensors at that position.

    Keywords come after the inputs in alphabetical order, which no JSON writer can disturb.
    """
    places: list[Location] = [("inputs", index) for index in range(len(job.inputs))]
    places += [("kwargs", name) for name in sorted(job.kwargs)]
    positions = {place: position for position, place in enumerate(places)}
    seen: Counter[int] = Counter()
    numbered = {}
    for operand in operands:
        position = positions.get(operand.location[:2], len(places))
        numbered[operand.location] = position, seen[position]
        seen[position] += 1
    return numbered


def materialize(tensor: Tensor, entropy: Sequence[int], blobs: Path) -> Array:
    """`entropy` is the seed, the position, the number at that position, and the sample."""
    dtype = numpy_dtype(tensor.element_type)
    if tensor.blob:
        flat = np.fromfile(blobs / tensor.blob, np.uint8 if dtype.kind == "b" else dtype)
    elif tensor.source in DRAWS:
        flat = DRAWS[tensor.source](
            _generator(entropy), getattr(tensor, tensor.source), tensor.size
        )
    else:
        flat = _stated(tensor)
    array = _cast(flat, dtype).reshape(tensor.dimensions)
    if tensor.layout == "channels_last":
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    return array


def in_pieces(tensor: Tensor, entropy: Sequence[int]) -> Iterator[Array]:
    """Yields the elements that `materialize` gives, in C order, for a tensor that is no blob."""
    dtype, rng = numpy_dtype(tensor.element_type), _generator(entropy)
    if tensor.source not in DRAWS:
        yield _cast(_stated(tensor), dtype)
        return
    for start in range(0, tensor.size, PIECE):
        size = min(PIECE, tensor.size - start)
        yield _cast(DRAWS[tensor.source](rng, getattr(tensor, tensor.source), size), dtype)


def _generator(entropy: Sequence[int]) -> np.random.Generator:
    # The plain case is default_rng([seed, position]), as the contract has it.
    return np.random.default_rng(list(entropy if any(entropy[2:]) else entropy[:2]))


def _stated(tensor: Tensor) -> Array:
    # Integers stay integers all the way, as float64 cannot hold every int64.
    wide, convert = (np.int64, int) if DTYPES[tensor.element_type].integers else (np.float64, float)
    if tensor.arange is not None:
        start, _, step = tensor.arange
        return convert(start) + convert(step) * np.arange(tensor.size, dtype=wide)
    if tensor.fill is not None:
        return np.full(tensor.size, convert(tensor.fill), wide)
    return np.array([convert(read_number(value)) for value in flatten(tensor.data)[1]], wide)


def _cast(flat: Array, dtype: np.dtype[Any]) -> Array:
    if flat.dtype.kind == "f" and dtype.kind in "iu":
        # Out of range, a cast to an integer gives what the processor likes.
        limits = np.iinfo(dtype)
        flat = np.clip(flat, limits.min, np.nextafter(float(limits.max + 1), 0))
    with np.errstate(over="ignore"):
        return flat.astype(dtype, copy=False)
