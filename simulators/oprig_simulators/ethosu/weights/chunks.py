"""Finds where the chunks of a slice start. Each depends on the one before, so these loops are lean.

A chunk is its weights' first word, its zero runs' word, its weights' second word, and then the
previous chunk's remainders: those of the weights, and those of the runs. Whichever kind is too far
ahead sits a chunk out. A weight's quotient goes on into the next symbol where the second word has a
bit set, and a run's where its own word has.
"""

from typing import NamedTuple

import numpy as np

from oprig_simulators.errors import Corrupt
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.weights.slices import SYMBOLS, Bits, Code

HAS_WEIGHTS, HAS_RUNS = 1, 2
# How many weights may be ahead of their runs.
MOST_LEAD = 8

# For each word of 12 bits: how many are set, and a mask of so many.
_SET = [word.bit_count() for word in range(1 << SYMBOLS)]
_SECOND_MASKS = [(1 << length) - 1 for length in _SET]
_NO_MASKS = [0] * len(_SET)


class Chunks(NamedTuple):
    marks: Values
    """Each mark is a chunk's start, above two bits for what it holds."""
    last_remainders: int
    end: int


def find_chunks(bits: Bits, weights: Code, runs: Code) -> Chunks:
    try:
        return _with_runs(bits, weights, runs) if runs.values else _without_runs(bits, weights)
    except IndexError:
        raise Corrupt("a weight stream is cut short") from None


def _without_runs(bits: Bits, code: Code) -> Chunks:
    words, position, width = bits.words, bits.position, code.remainder_bits
    set_in, masks = _SET, _NO_MASKS if code.truncated else _SECOND_MASKS
    left, ended = code.values, 0
    starts = []
    while left > 0:
        starts.append(position)
        word = words[position >> 3] >> (position & 7)
        first = word & 0xFFF
        position += 12 + set_in[first] + ended * width
        ended = 12 - set_in[word >> 12 & masks[first]]
        left -= ended
    marks = np.fromiter(starts, np.int64, len(starts)) << 2 | HAS_WEIGHTS
    return Chunks(marks, position, position + (ended + left) * width)


def _with_runs(bits: Bits, weights: Code, runs: Code) -> Chunks:
    first_bits, run_bits, symbols = SYMBOLS * weights.has_quotients, runs.symbols, weights.symbols
    first_mask, run_mask = (1 << first_bits) - 1, (1 << run_bits) - 1
    weight_width, run_width = weights.remainder_bits, runs.remainder_bits
    set_in, masks = _SET, _NO_MASKS if weights.truncated else _SECOND_MASKS
    words, position, owed = bits.words, bits.position, 0
    weights_left, runs_left = weights.values, runs.values
    extra_runs = runs.values - weights.values
    marks = []
    while weights_left > 0 or runs_left > 0:
        lead = runs_left - weights_left - extra_runs
        word, mark = words[position >> 3] >> (position & 7), position * 4
        earlier, owed = owed, 0
        if has_weights := lead < MOST_LEAD and weights_left > 0:
            first = word & first_mask
            word >>= first_bits
            position += first_bits
        if lead >= 0 and runs_left > 0:
            mark += HAS_RUNS
            position += run_bits
            ended = run_bits - set_in[word & run_mask]
            owed = (ended if ended < runs_left else runs_left) * run_width
            runs_left -= ended
        if has_weights:
            mark += HAS_WEIGHTS
            ended = symbols - set_in[words[position >> 3] >> (position & 7) & masks[first]]
            position += set_in[first]
            owed += (ended if ended < weights_left else weights_left) * weight_width
            weights_left -= ended
        position += earlier
        marks.append(mark)
    return Chunks(np.array(marks), position, position + owed)
