"""Reduces an output and its reference to what a plot can show.

The files are read a piece at a time, so memory does not grow with them. No element is sampled
away: one that is wrong shows in every plot.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig.errors import NotFound
from oprig.job.fields import Answer
from oprig.rules.bounds import Bounds

Array = NDArray[Any]

PIECE = 2**16
SCATTER_BINS = 96
ERROR_BINS = 41
MAP_BINS = 48
# Beyond this, the distance between two values could overflow.
LARGEST = 1e300


class Series(Answer):
    """A series has the elements that are within tolerance, or those that are not."""

    points: list[tuple[float, float]]
    """Each small square of the plot that has elements gives one of them, as want and got."""
    histogram: list[int]
    """This counts got - want, in even bins from -`max_error` to `max_error`."""


class ErrorMap(Answer):
    """Shows the tensor along one or two axes. Each cell stands for an even share of them."""

    axes: list[int]
    sizes: list[int]
    max_error: list[list[float]]
    wrong: list[list[int]]


class Plots(Answer):
    elements: int
    wrong: int
    not_finite: int
    """These have a place in the maps only."""
    low: float
    high: float
    max_error: float
    within: Series
    beyond: Series
    maps: list[ErrorMap]


class _Piece(NamedTuple):
    start: int
    got: Array
    want: Array
    error: Array
    """This is got - want, and 0 where either is not finite."""
    finite: Array
    wrong: Array


class _Map:
    def __init__(self, shape: tuple[int, ...], axes: list[int]) -> None:
        self.shape, self.axes = shape, axes
        self.bins = [min(shape[axis], MAP_BINS) for axis in axes]
        self.max_error = np.zeros(math.prod(self.bins))
        self.wrong = np.zeros(self.max_error.size, np.int64)

    def add(self, positions: Array, error: Array, wrong: Array) -> None:
        cells = np.zeros_like(positions)
        for axis, bins in zip(self.axes, self.bins, strict=True):
            size, stride = self.shape[axis], math.prod(self.shape[axis + 1 :])
            along = positions // stride - positions // (stride * size) * size
            cells = cells * bins + along * bins // size
        np.maximum.at(self.max_error, cells, error)
        self.wrong += np.bincount(cells[wrong], minlength=self.wrong.size)

    def finish(self) -> ErrorMap:
        width = self.bins[-1] if self.bins else 1
        return ErrorMap(
            axes=self.axes,
            sizes=[self.shape[axis] for axis in self.axes],
            max_error=self.max_error.reshape(-1, width).tolist(),
            wrong=self.wrong.reshape(-1, width).tolist(),
        )


def summarize(got: Path, want: Path, bounds: Bounds) -> Plots:
    shape = _common_shape(got, want)
    low, high, max_error, not_finite = math.inf, -math.inf, 0.0, 0
    for piece in _pieces(got, want, bounds):
        for values in (piece.got, piece.want):
            low = min(low, values.min(where=piece.finite, initial=math.inf))
            high = max(high, values.max(where=piece.finite, initial=-math.inf))
        max_error = max(max_error, np.abs(piece.error).max())
        not_finite += int((~piece.finite).sum())
    low, high = (low, high) if low <= high else (0.0, 0.0)
    long = [axis for axis, size in enumerate(shape) if size > 1]
    maps = [_Map(shape, axes) for axes in (long[-2:], *([axis] for axis in long[:-2]))]
    points = np.full((2, 2 * SCATTER_BINS**2), math.nan)
    counts = np.zeros(2 * ERROR_BINS, np.int64)
    for piece in _pieces(got, want, bounds):
        y, x, error, wrong = (
            values[piece.finite] for values in (piece.got, piece.want, piece.error, piece.wrong)
        )
        column, row = (_bin(values, low, high, SCATTER_BINS) for values in (x, y))
        squares = (wrong * SCATTER_BINS + row) * SCATTER_BINS + column
        points[0, squares], points[1, squares] = x, y
        bins = wrong * ERROR_BINS + _bin(error, -max_error, max_error, ERROR_BINS)
        counts += np.bincount(bins, minlength=counts.size)
        off = np.flatnonzero(piece.wrong | (piece.error != 0))
        for each in maps:
            each.add(piece.start + off, np.abs(piece.error[off]), piece.wrong[off])
    within, beyond = (
        Series(points=pairs[~np.isnan(pairs[:, 0])].tolist(), histogram=histogram.tolist())
        for pairs, histogram in zip(np.split(points.T, 2), np.split(counts, 2), strict=True)
    )
    return Plots(
        elements=math.prod(shape),
        wrong=int(maps[0].wrong.sum()),
        not_finite=not_finite,
        low=low,
        high=high,
        max_error=max_error,
        within=within,
        beyond=beyond,
        maps=[each.finish() for each in maps],
    )


def open_array(path: Path) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise NotFound(f"an artifact is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise NotFound(f"an artifact holds {array.dtype}, which cannot be plotted")
    return array


def _common_shape(got_path: Path, want_path: Path) -> tuple[int, ...]:
    """A complex number is a pair, along one more axis."""
    got, want = open_array(got_path), open_array(want_path)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise NotFound("the output and its reference differ in shape or dtype")
    return (*got.shape, 2) if got.dtype.kind == "c" else got.shape


def _read(path: Path, start: int) -> Array:
    """The file is mapped anew for each piece, as the pages of a map count as memory in use."""
    array = open_array(path)
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    values = np.array(flat[start : start + PIECE])
    return values.view(values.real.dtype)


def _pieces(got_path: Path, want_path: Path, bounds: Bounds) -> Iterator[_Piece]:
    position = 0
    for start in range(0, open_array(got_path).size, PIECE):
        raw = _read(got_path, start), _read(want_path, start)
        with np.errstate(all="ignore"):
            got, want = (values.astype(np.float64) for values in raw)
            finite = np.isfinite(got) & np.isfinite(want)
            wrong = raw[0] != raw[1]
            if not bounds.is_exact(raw[0]):
                wrong = bounds.needed_atol(got, want) > bounds.atol
            got, want = got.clip(-LARGEST, LARGEST), want.clip(-LARGEST, LARGEST)
            error = np.where(finite, got - want, 0.0)
        yield _Piece(position, got, want, error, finite, wrong)
        position += got.size


def _bin(values: Array, low: float, high: float, bins: int) -> Array:
    if high == low:
        return np.full(values.size, bins // 2)
    found: Array = np.minimum(((values - low) / (high - low) * bins).astype(np.int64), bins - 1)
    return found
