"""What each channel of an output may be off by.

A head that gives boxes in pixels and scores up to 1 has two units under one scale, and the scores
must be right in their own. A rare class among many is small too, but its unit is that of the
others. Only the values can tell the two apart, so this needs a data set.
"""

import numpy as np

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.sums import Sums

FEWEST_VALUES = 4
# A channel that is this many times smaller than the largest may have a unit of its own.
APART = 8
# Among this many, some are small by chance. So they must also be `APART` from the next in size.
MANY = 16
# A channel that is zero this often is seldom active, as after a ReLU.
MOSTLY = 0.75
# An output within this range holds probabilities or normalized values, whose unit is 1.
UNIT_RANGE = (-0.5, 1.5)
# The errors of channels in one unit scatter about that of the whole output.
SCATTER = 3


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """A layout is not known, so this is each axis that is not clearly a picture's."""
    axes = list(range(len(shape)))
    if len(shape) > 3:
        axes = [1] if shape[-1] == shape[-2] else [1, axes[-1]]
    return [axis for axis in axes if shape[axis] > 1]


def relative_errors(channels: Sums, rounding: float) -> Array:
    """Each channel's error as a share of its unit. `rounding` is what floats leave of a zero."""
    length, error = channels.rms(channels.squared_want), channels.rms(channels.squared_error)
    shared = np.sqrt(np.square(length).mean())
    if channels.size[0] < FEWEST_VALUES or not shared > rounding:
        return np.zeros(error.shape)
    low, high = UNIT_RANGE
    if -channels.below_zero.max() >= low and channels.above_zero.max() <= high:
        return np.asarray(error / (SCATTER * np.maximum(length, 0.5)))
    own = _is_apart(channels) & (channels.peak_want > rounding)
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
    return np.asarray(small & ~alike & (channels.zeros < MOSTLY * channels.size))
