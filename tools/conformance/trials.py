"""The inputs on which a graph is tried."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from tools.conformance.corpus import Array
from tools.conformance.graph import Graph, Spec, is_float

# Draws one input, given the values that the test itself feeds there.
Draw = Callable[[Generator, Spec, Array], Array]

# Products of two such values, and sums of many, still fit in 32 bits.
MODERATE = 2**15


def _whole_range(rng: Generator, spec: Spec, own: Array) -> Array:
    if is_float(spec.dtype):
        return np.asarray(rng.normal(0, 1, spec.shape) * 2.0 ** rng.uniform(-6, 6, spec.shape))
    limits = np.iinfo(spec.dtype)
    return rng.integers(limits.min, limits.max, spec.shape, endpoint=True)


def _edges(rng: Generator, spec: Spec, own: Array) -> Array:
    if is_float(spec.dtype):
        return rng.choice([-np.inf, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, np.inf, np.nan], spec.shape)
    limits = np.iinfo(spec.dtype)
    return rng.choice([limits.min, limits.min + 1, -1, 0, 1, limits.max], spec.shape)


def _moderate(rng: Generator, spec: Spec, own: Array) -> Array:
    if is_float(spec.dtype):
        return rng.normal(0, 1, spec.shape)
    limit = MODERATE if spec.dtype.itemsize >= 4 else np.iinfo(spec.dtype).max // 4
    return rng.integers(-limit, limit, spec.shape)


def _own_range(rng: Generator, spec: Spec, own: Array) -> Array:
    """Keeps indices and shift counts valid."""
    if is_float(spec.dtype):
        finite = np.nan_to_num(own.astype(np.float64), posinf=0, neginf=0)
        return rng.uniform(finite.min(), finite.max(), spec.shape)
    return rng.integers(own.min(), own.max(), spec.shape, endpoint=True)


def _small(rng: Generator, spec: Spec, own: Array) -> Array:
    if is_float(spec.dtype):
        return rng.uniform(0, 8, spec.shape)
    return rng.integers(0, 8, spec.shape)


DRAWS: dict[str, Draw] = {
    "whole range": _whole_range,
    "edges": _edges,
    "moderate": _moderate,
    "own range": _own_range,
    "small": _small,
}


def trials(graph: Graph, own_bytes: Sequence[Array] | None) -> dict[str, list[Array]]:
    """Sets of inputs by name, the same for a graph on every run and every target."""
    if not graph.inputs:
        return {"own": []}
    found = {}
    if [data.nbytes for data in own_bytes or []] == [spec.nbytes for spec in graph.inputs]:
        own = [spec.view(data) for spec, data in zip(graph.inputs, own_bytes or [], strict=True)]
        found["own"] = own
    else:
        own = [np.array([0, 1], spec.dtype) for spec in graph.inputs]
    rng = np.random.default_rng(zlib.crc32(graph.tosa))
    for name, draw in DRAWS.items():
        found[name] = [
            _input(draw, rng, spec, values) for spec, values in zip(graph.inputs, own, strict=True)
        ]
    return found


def _input(draw: Draw, rng: Generator, spec: Spec, own: Array) -> Array:
    if spec.dtype == np.bool_ or not spec.nbytes:
        return np.asarray(rng.integers(0, 2, spec.shape)).astype(spec.dtype)
    return np.asarray(draw(rng, spec, own)).astype(spec.dtype)
