"""Smaller and plainer tensors with which a specimen may still fail, the boldest first.

Nothing here knows which shapes an op takes. PyTorch says so, in a few milliseconds.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oprig.diagnosis.specimen import Array, Specimen, Values
from oprig.diagnosis.steps import PlainStep
from oprig.job.ops import split_name

Place = tuple[str, int]
"""A tensor, and one of its axes."""

RESHAPES = ("view", "reshape", "_unsafe_view", "view_copy")
MOST_DIGITS = 3


def stock_settings(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    settings, quantize = specimen.settings, specimen.settings.get("quantize")
    stock = {name: value for name, value in settings.items() if name != "options"}
    schemes = []
    if isinstance(quantize, dict):
        schemes = [{"quantize": {"scheme": s}} for s in ("int8", quantize.get("scheme", "int8"))]
    for plainer in [*(rest | s for rest in (stock, settings) for s in schemes), stock]:
        yield replace(specimen, settings=plainer)


def plain_settings(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    operands = specimen.operands
    if any(operand.samples for operand in operands.values()):
        yield replace(specimen, operands={k: replace(o, samples=()) for k, o in operands.items()})
    for trait in ("layout", "role"):
        if any(trait in operand.traits for operand in operands.values()):
            plain = {
                name: replace(o, traits={k: v for k, v in o.traits.items() if k != trait})
                for name, o in operands.items()
            }
            yield replace(specimen, operands=plain)


def shorter_axes(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    lengths = {
        (name, axis): length
        for name, operand in specimen.operands.items()
        for axis, length in enumerate(operand.array.shape)
    }
    for most in (2, 4):
        yield _cropped(specimen, {place: most for place, n in lengths.items() if n > most})
    for length in sorted(set(lengths.values()) - {0, 1}, reverse=True):
        alike = [place for place, n in lengths.items() if n == length]
        for shorter in sorted({1, 2, (length + 1) // 2} - {length}):
            for places in [alike, *([place] for place in alike if alike[1:])]:
                cropped = _cropped(specimen, dict.fromkeys(places, shorter))
                yield cropped
                for steps in _resized(specimen.steps, length, shorter):
                    yield replace(cropped, steps=steps)


def fewer_axes(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    def leading_ones_dropped(array: Array) -> Array:
        while array.ndim > 1 and array.shape[0] == 1:
            array = array[0]
        return array

    yield _changed(specimen, dict.fromkeys(specimen.operands, leading_ones_dropped))


def rounder_values(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    floats = [name for name, o in specimen.operands.items() if o.array.dtype.kind == "f"]
    for digits in range(1, MOST_DIGITS + 1):
        yield _changed(specimen, dict.fromkeys(floats, partial(_rounded, digits=digits)))


def _rounded(array: Array, digits: int) -> Array:
    """To so many digits of the largest element."""
    largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    if not largest:
        return array
    places = digits - 1 - math.floor(math.log10(largest))
    # Adding 0 turns -0.0 into 0.0.
    return np.asarray(np.round(array.astype(np.float64), places) + 0.0, array.dtype)


def _changed(specimen: Specimen, changes: Mapping[str, Callable[[Array], Array]]) -> Specimen:
    changed = {name: specimen.operands[name].changed(change) for name, change in changes.items()}
    return replace(specimen, operands=specimen.operands | changed)


def _cropped(specimen: Specimen, lengths: Mapping[Place, int]) -> Specimen:
    def crop(name: str, array: Array) -> Array:
        return array[tuple(slice(lengths.get((name, axis))) for axis in range(array.ndim))]

    return _changed(specimen, {name: partial(crop, name) for name, _ in lengths})


def _resized(steps: list[PlainStep], length: int, shorter: int) -> Iterator[list[PlainStep]]:
    """Sizes among the arguments may have to follow an axis: equal ones, or a reshape's multiple."""

    def follow(value: Any) -> Any:
        is_sizes = isinstance(value, list) and all(type(item) is int for item in value)
        return [shorter if item == length else item for item in value] if is_sizes else value

    yield [replace(step, args=list(map(follow, step.args))) for step in steps]
    for index, step in enumerate(steps):
        sizes = step.args[1] if split_name(step.op)[0] in RESHAPES and step.args[1:] else None
        for axis, size in enumerate(sizes if isinstance(sizes, list) else ()):
            if type(size) is int and size > 0 and size * shorter % length == 0:
                assert isinstance(sizes, list)
                scaled = [*sizes[:axis], size * shorter // length, *sizes[axis + 1 :]]
                reshape = replace(step, args=[step.args[0], scaled])
                yield [*steps[:index], reshape, *steps[index + 1 :]]
