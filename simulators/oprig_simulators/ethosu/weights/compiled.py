"""Reads a slice symbol by symbol, as the NPU does, in a loop that numba compiles.

That is four to six times as fast as numpy, but numba takes a second to load. So it waits
for a large model. An install without a worker has no numba, and loses nothing but time.
"""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.weights.chunks import MOST_LEAD
from oprig_simulators.ethosu.weights.slices import SYMBOLS, Bits, Code

# Of a model's constants. Below this, numpy is done in less time than numba takes to load.
_LEAST_BYTES = 4 << 20


def pays_off(constant_bytes: int) -> bool:
    if _loop.cache_info().currsize:
        return True
    return constant_bytes >= _LEAST_BYTES and find_spec("numba") is not None


def read_slice(bits: Bits, weights: Code, runs: Code) -> tuple[Values, Values | None]:
    """Returns each weight's index, and the count of zeros by the end of each run."""
    # The last chunk may have symbols to spare.
    indices, lengths = (np.empty(code.values + SYMBOLS, np.int64) for code in (weights, runs))
    start = bits.position
    end = _loop()(bits.array, start, bits.length, tuple(weights), tuple(runs), indices, lengths)
    bits.skip(end - start)
    zeros = lengths[: runs.values].cumsum() if runs.values else None
    return indices[: weights.values], zeros


@functools.cache
def _loop() -> Callable[..., int]:
    import numba

    try:
        loop: Callable[..., int] = numba.njit(cache=True)(_read_chunks)
    except RuntimeError:  # No folder for numba's cache is writable.
        loop = numba.njit(_read_chunks)
    return loop


def _read_chunks(
    words: NDArray[np.int32],
    position: int,
    limit: int,
    weight_code: tuple[Any, ...],
    run_code: tuple[Any, ...],
    indices: Values,
    lengths: Values,
) -> int:
    """Returns the position after the slice, which is past the limit if the stream is cut short."""

    def peek(at: int, width: int) -> Any:
        # Compiled code checks no index.
        return words[np.uint64(min(at, limit) >> 3)] >> (at & 7) & ((1 << width) - 1)

    weight_count, weight_width, weight_symbols, has_quotients, truncated = weight_code
    run_count, run_width, run_symbols, _, _ = run_code
    # How many values have their quotient, and how many their remainder too.
    weights = runs = whole_weights = whole_runs = 0
    weight_quotient = run_quotient = 0
    while (whole_weights < weight_count or whole_runs < run_count) and position <= limit:
        earlier_weights, earlier_runs = min(weights, weight_count), min(runs, run_count)
        has_weights = weights < weight_count and (weights - runs < MOST_LEAD or not run_count)
        has_runs = runs < run_count and weights >= runs
        first = 0
        if has_weights and has_quotients:
            first = peek(position, SYMBOLS)
            position += SYMBOLS
        if has_runs:
            unary = peek(position, run_symbols)
            position += run_symbols
            for symbol in range(run_symbols):
                goes_on = unary >> symbol & 1
                lengths[np.uint64(runs)] = run_quotient
                runs += 1 - goes_on
                run_quotient = (run_quotient + 1) * goes_on
        if has_weights:
            second = peek(position, SYMBOLS)
            for symbol in range(weight_symbols):
                one = first >> symbol & 1
                two = second & one
                second >>= one
                position += one
                weight_quotient += one + two
                indices[np.uint64(weights)] = weight_quotient
                goes_on = 0 if truncated else two
                weights += 1 - goes_on
                weight_quotient *= goes_on
        for at in range(whole_weights, earlier_weights):
            indices[at] = indices[at] << weight_width | peek(position, weight_width)
            position += weight_width
        for at in range(whole_runs, earlier_runs):
            lengths[at] = lengths[at] << run_width | peek(position, run_width)
            position += run_width
        whole_weights, whole_runs = earlier_weights, earlier_runs
    return position
