"""Proposes smaller and plainer tensors with which a job may still fail, the smallest first.

Nothing here knows which shapes an op takes. PyTorch says so, in a few milliseconds.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oprig.diagnosis.editable_job import Array, EditableJob, Values
from oprig.diagnosis.nodes import PlainNode
from oprig.job.ops import split_name

Place = tuple[str, int]
"""A place is a tensor and one of its axes."""

RESHAPES = ("view", "reshape", "_unsafe_view", "view_copy")
MOST_DIGITS = 3


def stock_settings(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    settings, quantize = editable.settings, editable.settings.get("quantize")
    stock = {name: value for name, value in settings.items() if name != "options"}
    schemes = []
    if isinstance(quantize, dict):
        schemes = [{"quantize": {"scheme": s}} for s in ("int8", quantize.get("scheme", "int8"))]
    for plainer in [*(rest | s for rest in (stock, settings) for s in schemes), stock]:
        yield replace(editable, settings=plainer)


def plain_settings(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    operands = editable.operands
    if any(operand.samples for operand in operands.values()):
        yield replace(editable, operands={k: replace(o, samples=()) for k, o in operands.items()})
    for trait in ("layout", "role"):
        if any(trait in operand.traits for operand in operands.values()):
            plain = {
                name: replace(o, traits={k: v for k, v in o.traits.items() if k != trait})
                for name, o in operands.items()
            }
            yield replace(editable, operands=plain)


def shorter_axes(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    lengths = {
        (name, axis): length
        for name, operand in editable.operands.items()
        for axis, length in enumerate(operand.array.shape)
    }
    for most in (2, 4):
        yield _cropped(editable, {place: most for place, n in lengths.items() if n > most})
    for length in sorted(set(lengths.values()) - {0, 1}, reverse=True):
        alike = [place for place, n in lengths.items() if n == length]
        for shorter in sorted({1, 2, (length + 1) // 2} - {length}):
            for places in [alike, *([place] for place in alike if alike[1:])]:
                cropped = _cropped(editable, dict.fromkeys(places, shorter))
                yield cropped
                for nodes in _resized(editable.nodes, length, shorter):
                    yield replace(cropped, nodes=nodes)


def fewer_axes(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    def leading_ones_dropped(array: Array) -> Array:
        while array.ndim > 1 and array.shape[0] == 1:
            array = array[0]
        return array

    yield _changed(editable, dict.fromkeys(editable.operands, leading_ones_dropped))


def rounder_values(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    floats = [name for name, o in editable.operands.items() if o.array.dtype.kind == "f"]
    for digits in range(1, MOST_DIGITS + 1):
        yield _changed(editable, dict.fromkeys(floats, partial(_rounded, digits=digits)))


def _rounded(array: Array, digits: int) -> Array:
    """Rounds to so many digits of the largest element."""
    largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    if not largest:
        return array
    places = digits - 1 - math.floor(math.log10(largest))
    # Adding 0 turns -0.0 into 0.0.
    return np.asarray(np.round(array.astype(np.float64), places) + 0.0, array.dtype)


def _changed(editable: EditableJob, changes: Mapping[str, Callable[[Array], Array]]) -> EditableJob:
    changed = {name: editable.operands[name].changed(change) for name, change in changes.items()}
    return replace(editable, operands=editable.operands | changed)


def _cropped(editable: EditableJob, lengths: Mapping[Place, int]) -> EditableJob:
    def crop(name: str, array: Array) -> Array:
        return array[tuple(slice(lengths.get((name, axis))) for axis in range(array.ndim))]

    return _changed(editable, {name: partial(crop, name) for name, _ in lengths})


def _resized(nodes: list[PlainNode], length: int, shorter: int) -> Iterator[list[PlainNode]]:
    """Sizes among the arguments may have to follow an axis: equal ones, or a reshape's multiple."""

    def follow(value: Any) -> Any:
        is_sizes = isinstance(value, list) and all(type(item) is int for item in value)
        return [shorter if item == length else item for item in value] if is_sizes else value

    yield [replace(node, args=list(map(follow, node.args))) for node in nodes]
    for index, node in enumerate(nodes):
        sizes = node.args[1] if split_name(node.op)[0] in RESHAPES and node.args[1:] else None
        for axis, size in enumerate(sizes if isinstance(sizes, list) else ()):
            if type(size) is int and size > 0 and size * shorter % length == 0:
                assert isinstance(sizes, list)
                scaled = [*sizes[:axis], size * shorter // length, *sizes[axis + 1 :]]
                reshape = replace(node, args=[node.args[0], scaled])
                yield [*nodes[:index], reshape, *nodes[index + 1 :]]
