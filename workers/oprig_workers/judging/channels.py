"""Decides how large an error each channel of an output may have.

A head that gives boxes in pixels and scores up to 1 has two units under one scale, and the scores
must be right in their own. A rare class among many is small too, but its unit is that of the
others. Only the values can tell the two apart, so this needs a data set.
"""

import numpy as np

from oprig_workers.judging.sums import Sums
from oprig_workers.tensors.arrays import Array

FEWEST_VALUES = 4
# A channel that is this many times smaller than the largest may have a unit of its own.
APART = 8
# Among this many, some are small by chance. So they must also be `APART` from the next in size.
MANY = 16
# A channel that is zero this often is seldom active, as after a ReLU.
MOSTLY = 0.75
# But one that reaches this, and about 1 at most, is a detector's score and must not vanish.
LEAST_SCORE = 0.5
# An output within this range holds probabilities or normalized values, whose unit is 1.
UNIT_RANGE = (-0.5, 1.5)
# The errors of channels in one unit scatter about that of the whole output.
SCATTER = 3


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """The layout is unknown, so this returns each axis that is not clearly a picture's."""
    axes = set(range(len(shape)))
    squares = [axis for axis in range(1, len(shape) - 1) if shape[axis] == shape[axis + 1]]
    if len(shape) > 3 and squares:
        # Of three equal axes, the first or the last has the channels.
        axes -= {squares[-1]} if squares[1:] else {squares[0], squares[0] + 1} - {1}
    return [axis for axis in sorted(axes) if shape[axis] > 1]


def relative_errors(channels: Sums, rounding: float, *, one_unit: bool) -> Array:
    """Returns each error as a share of its unit. `rounding` is what floats leave of a zero."""
    length, error = channels.rms(channels.squared_want), channels.rms(channels.squared_error)
    shared = np.sqrt(np.square(length).mean())
    if channels.size[0] < FEWEST_VALUES or not shared > rounding:
        return np.zeros(error.shape)
    low, high = UNIT_RANGE
    if -channels.below_zero.max() >= low and channels.above_zero.max() <= high:
        return np.asarray(error / (SCATTER * np.maximum(length, 0.5)))
    own = _is_apart(channels) & (channels.peak_want > rounding) & (not one_unit)
    return np.asarray(error / np.where(own, length, SCATTER * np.maximum(length, shared)))


def _is_apart(channels: Sums) -> Array:
    peaks = np.maximum(channels.peak_want, channels.peak_reach)
    least_large = peaks.max()
    if peaks.size >= MANY:
        falling = np.sort(peaks)[::-1]
        least_large = falling[np.argmax([*(falling[:-1] > APART * falling[1:]), True])]
    small = APART * peaks < least_large
    # One that varies as much as the large ones do only happens to lie near zero.
    spread, usual = channels.spread, np.median(channels.spread[~small])
    alike = (APART * spread > usual) & (spread < APART * usual)
    is_score = (channels.peak_want >= LEAST_SCORE) & (channels.peak_want <= UNIT_RANGE[1])
    matters = (channels.zeros < MOSTLY * channels.size) | (is_score & (channels.peak_got == 0))
    return np.asarray(small & ~alike & matters)
