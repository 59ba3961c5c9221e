"""The standard weight format uses Golomb-Rice codes for palette indices and runs of zeros.

Vela's own decoder ends the process when a stream is cut short, so this is a second one.

A stream is a series of slices. A slice is a header and a series of chunks. A chunk holds the
unary quotients of up to 12 values, then the remainders of the previous chunk's. Only the search
for where chunks start is sequential; the values are then taken out a slice at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt
from oprig_simulators.ethosu.integers import Values, round_up
from oprig_simulators.ethosu.weights import compiled
from oprig_simulators.ethosu.weights.chunks import HAS_RUNS, HAS_WEIGHTS, find_chunks
from oprig_simulators.ethosu.weights.slices import (
    INDICES,
    SYMBOLS,
    Bits,
    Code,
    Palette,
    SliceHeader,
)

# Of any width that holds them. Narrow ones are quicker.
_Integers = NDArray[Any]


def decode(stream: bytes, *, with_numba: bool = False) -> NDArray[np.int16]:
    bits = Bits(stream)
    slices = [np.empty(0, np.int16)]
    palette = None
    while bits.position < bits.length:
        if (header := SliceHeader.read(bits)) is None:
            bits.position = round_up(bits.position, 8)
            palette = None
            continue
        palette = header.new_palette or palette
        if palette is None or palette.has_zero_runs != header.has_zero_runs:
            raise Corrupt("a slice of a weight stream lacks a palette")
        slices.append(_decode_slice(bits, header, palette, with_numba))
    return np.concatenate(slices)


def _decode_slice(
    bits: Bits, header: SliceHeader, palette: Palette, with_numba: bool
) -> NDArray[np.int16]:
    weights, runs = header.weight_code(palette.uncompressed_bits), header.run_code
    start, width = bits.position, weights.remainder_bits
    if not weights.has_quotients and not runs.values:
        bits.skip(header.count * width)
        return _look_up(palette, bits.gather(start + np.arange(header.count) * width, width))

    indices, zeros = (compiled.read_slice if with_numba else _read_slice)(bits, weights, runs)
    if zeros is None:
        return _look_up(palette, indices)
    before = zeros[:-1] if header.new_palette else np.concatenate(([0], zeros[:-1]))
    decoded = np.zeros(header.count + int(zeros[-1]), np.int16)
    decoded[before + np.arange(header.count)] = _look_up(palette, indices)
    return decoded


def _look_up(palette: Palette, indices: _Integers) -> NDArray[np.int16]:
    if indices.max() >= INDICES:
        raise Corrupt("a weight stream holds a weight of more than 9 bits")
    return palette.weights.take(indices)


def _read_slice(bits: Bits, weights: Code, runs: Code) -> tuple[_Integers, _Integers | None]:
    """Returns each weight's index, and the count of zeros by the end of each run."""
    chunks = find_chunks(bits, weights, runs)
    bits.skip(chunks.end - bits.position)
    at, has_weights = chunks.marks >> 2, chunks.marks & HAS_WEIGHTS > 0
    has_runs = chunks.marks & HAS_RUNS > 0
    first_bits = SYMBOLS * weights.has_quotients
    first = bits.gather(at, first_bits) * has_weights
    zeros_at = at + first_bits * has_weights
    second_at = zeros_at + runs.symbols * has_runs
    lengths = np.bitwise_count(first).astype(np.int32)
    second = bits.gather(second_at, SYMBOLS) & ((1 << lengths) - 1)
    remainders_at = np.append((second_at + lengths)[1:], chunks.last_remainders)

    continued = np.bitwise_count(second) * (not weights.truncated)
    ended = _up_to(weights.values, (weights.symbols - continued) * has_weights)
    quotients = _weight_quotients(first[has_weights], second[has_weights], weights)
    indices = _remainders(bits, weights, remainders_at, ended) | quotients << weights.remainder_bits
    if not runs.values:
        return indices, None

    unary = bits.gather(zeros_at[has_runs], runs.symbols)
    zeros = _sums_of_run_quotients(unary, runs) << runs.remainder_bits
    if runs.remainder_bits:
        after_weights = (remainders_at + ended * weights.remainder_bits)[has_runs]
        runs_ended = _up_to(runs.values, runs.symbols - np.bitwise_count(unary))
        zeros += _remainders(bits, runs, after_weights, runs_ended).cumsum()
    return indices, zeros


def _up_to(total: int, counts: _Integers) -> Values:
    """The last chunk may have symbols to spare."""
    sums = np.minimum(counts.cumsum(dtype=np.int64), total)
    return np.concatenate((sums[:1], sums[1:] - sums[:-1]))


def _remainders(bits: Bits, code: Code, starts: Values, counts: Values) -> _Integers:
    """Each chunk has so many, side by side from its start."""
    width = code.remainder_bits
    if not width:
        return np.zeros(code.values, np.int32)
    positions = (starts - (counts.cumsum() - counts) * width).repeat(counts)
    positions += np.arange(0, code.values * width, width)
    return bits.gather(positions, width)


def _symbol_table() -> NDArray[np.void]:
    """Gives six symbols, each 0, 1 or 2, for each 6 bits of the first word and of the second.

    The second word has one bit for each bit that is set in the first.
    """
    first, second, symbol = np.ogrid[:64, :64, :6]
    is_set = first >> symbol & 1
    rank = is_set.cumsum(axis=2) - is_set
    return np.asarray(is_set * (1 + (second >> rank & 1)), np.uint8).view("V6").ravel()


_SYMBOL_TABLE = _symbol_table()


def _weight_quotients(first: _Integers, second: _Integers, code: Code) -> _Integers:
    if not code.has_quotients:
        return np.zeros(code.values, np.int32)
    low = first & 63
    halves = low << 6 | second & 63, first & ~63 | second >> np.bitwise_count(low) & 63
    symbols = _SYMBOL_TABLE.take(np.stack(halves, axis=1)).view(np.uint8).ravel()
    if code.truncated:
        return np.asarray(symbols[: code.values], np.int32)
    # A quotient is the sum of its symbols, and any symbol but 2 ends it.
    ends = (symbols < 2).nonzero()[0][: code.values]
    twos = np.empty(code.values, np.int32)
    twos[0], twos[1:] = ends[0], ends[1:] - ends[:-1] - 1
    return np.asarray(2 * np.minimum(twos, INDICES) + symbols.take(ends))


def _sums_of_run_quotients(unary: _Integers, code: Code) -> Values:
    """A quotient is a count of ones, and a zero ends it."""
    pairs = (~unary).astype("<u2").view(np.uint8).reshape(-1, 2)
    ends = np.unpackbits(pairs, axis=1, count=code.symbols, bitorder="little").view(np.bool_)
    return ends.ravel().nonzero()[0][: code.values] - np.arange(code.values)
