"""The standard weight format: Golomb-Rice codes for palette indices and for runs of zeros.

Vela's own decoder ends the process when a stream is cut short, so this is a second one.

A stream is a series of slices. A slice is a header and a series of chunks. A chunk holds the
unary quotients of up to 12 values, then the remainders of the previous chunk's. Only the search
for where chunks start is sequential; the values are then taken out a slice at a time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt
from oprig_simulators.ethosu.integers import Values, round_up

# Values of a slice's two divisor fields that are not divisors.
_NO_ZERO_RUNS = 6
_END_OF_STREAM = 7
_UNCOMPRESSED = 7

_SYMBOLS = 12
_SYMBOLS_MASK = (1 << _SYMBOLS) - 1
_INDICES = 512
_HAS_WEIGHTS, _HAS_RUNS = 1, 2


def unfold(codes: Values) -> NDArray[np.int16]:
    """Weights from codes that have the sign in their lowest bit."""
    return np.where(codes & 1, -(codes >> 1), codes >> 1).astype(np.int16)


class _Bits:
    def __init__(self, stream: bytes) -> None:
        self.length = 8 * len(stream)
        self.position = 0
        # The 32 bits from each byte on, so that any 25 bits are one lookup away.
        overlapping: NDArray[np.uint32] = np.ndarray(
            (len(stream) + 1,), "<u4", stream + bytes(4), strides=(1,)
        )
        self._array = overlapping.astype(np.uint32)
        self.words = self._array.data

    def take(self, width: int) -> int:
        position = self.position
        self.skip(width)
        return self.words[position >> 3] >> (position & 7) & ((1 << width) - 1)

    def skip(self, width: int) -> None:
        self.position += width
        if self.position > self.length:
            raise Corrupt("a weight stream is cut short")

    def gather(self, positions: Values, width: int) -> Values:
        words: Values = self._array[positions >> 3].astype(np.int64)
        return words >> (positions & 7) & ((1 << width) - 1)


@dataclass(frozen=True)
class _Palette:
    weights: NDArray[np.int16]
    uncompressed_bits: int
    has_zero_runs: bool


@dataclass(frozen=True)
class _Code:
    """How a slice codes its weights, or its zero runs."""

    count: int
    remainder_bits: int
    symbols: int
    has_quotients: bool = True
    # Every symbol is a whole quotient.
    truncated: bool = False


@dataclass(frozen=True)
class _Chunks:
    """For each chunk: its unary words, how many values end in it, where their remainders are."""

    first: Values
    second: Values
    ended: Values
    remainders_at: Values

    def values(self, bits: _Bits, code: _Code, quotients: Values) -> Values:
        earlier = self.ended.cumsum() - self.ended
        positions = (self.remainders_at - earlier * code.remainder_bits).repeat(self.ended)
        positions = positions[: code.count] + np.arange(code.count) * code.remainder_bits
        remainders = bits.gather(positions, code.remainder_bits)
        return quotients[: code.count] << code.remainder_bits | remainders


def decode(stream: bytes) -> NDArray[np.int16]:
    bits = _Bits(stream)
    slices = [np.empty(0, np.int16)]
    palette = None
    while bits.position < bits.length:
        zero_divisor = bits.take(3)
        if zero_divisor == _END_OF_STREAM:
            bits.position = round_up(bits.position, 8)
            palette = None
        else:
            weights, palette = _decode_slice(bits, zero_divisor, palette)
            slices.append(weights)
    return np.concatenate(slices)


def _decode_slice(
    bits: _Bits, zero_divisor: int, palette: _Palette | None
) -> tuple[NDArray[np.int16], _Palette]:
    count = bits.take(15) + 1
    divisor = bits.take(3)
    truncated = bool(bits.take(1))
    new_palette = bits.take(1)
    has_zero_runs = zero_divisor != _NO_ZERO_RUNS
    if zero_divisor in (4, 5) or divisor == 6:
        raise Corrupt("a slice of a weight stream has a reserved divisor")
    if new_palette:
        palette = _read_palette(bits, has_zero_runs)
    elif palette is None or palette.has_zero_runs != has_zero_runs:
        raise Corrupt("a slice of a weight stream lacks a palette")

    if divisor == _UNCOMPRESSED:
        width = palette.uncompressed_bits
        weights = _Code(count, width, 8 if width > 5 else _SYMBOLS, has_quotients=False)
    else:
        weights = _Code(count, divisor, _SYMBOLS, truncated=truncated)
    if not has_zero_runs:
        return _look_up(palette, _read_weights(bits, weights)), palette

    # A run follows each weight, and one more leads a slice with a new palette.
    runs = _Code(count + new_palette, zero_divisor, _SYMBOLS if zero_divisor < 3 else 8)
    indices, lengths = _read_weights_and_runs(bits, weights, runs)
    before = lengths[:-1] if new_palette else np.concatenate(([0], lengths[:-1]))
    decoded = np.zeros(count + int(lengths.sum()), np.int16)
    decoded[before.cumsum() + np.arange(count)] = _look_up(palette, indices)
    return decoded, palette


def _read_palette(bits: _Bits, has_zero_runs: bool) -> _Palette:
    direct_offset = bits.take(5)
    size = bits.take(5)
    size += size > 0
    entry_bits = bits.take(3) + 2
    entries = [bits.take(entry_bits) for _ in range(size)]
    # Indices past the palette stand for the codes themselves.
    codes = np.concatenate(
        (np.array(entries, np.int64), direct_offset + np.arange(_INDICES - size))
    )
    return _Palette(unfold(codes), (size - 1).bit_length() if size else entry_bits, has_zero_runs)


def _look_up(palette: _Palette, indices: Values) -> NDArray[np.int16]:
    if indices.max() >= _INDICES:
        raise Corrupt("a weight stream holds a weight of more than 9 bits")
    return palette.weights[indices]


def _read_weights(bits: _Bits, code: _Code) -> Values:
    """A slice without zero runs. Large models spend their time in this loop, so it is lean."""
    position, width = bits.position, code.remainder_bits
    if not code.has_quotients:
        bits.skip(code.count * width)
        return bits.gather(position + np.arange(code.count) * width, width)

    # A quotient goes on into the next symbol where the second word has a bit set.
    continues = [0 if code.truncated else (1 << length) - 1 for length in range(_SYMBOLS + 1)]
    words, missing, ended = bits.words, code.count, 0
    starts = []
    try:
        while missing > 0:
            starts.append(position)
            word = words[position >> 3] >> (position & 7)
            length = (word & _SYMBOLS_MASK).bit_count()
            position += _SYMBOLS + length + ended * width
            ended = _SYMBOLS - (word >> _SYMBOLS & continues[length]).bit_count()
            missing -= ended
    except IndexError:
        raise Corrupt("a weight stream is cut short") from None
    bits.skip(position - bits.position + (ended + missing) * width)

    at = np.array(starts)
    first = bits.gather(at, _SYMBOLS)
    lengths = np.bitwise_count(first).astype(np.int64)
    second = bits.gather(at + _SYMBOLS, _SYMBOLS) & ((1 << lengths) - 1)
    continued = np.bitwise_count(second & continues[-1]).astype(np.int64)
    remainders_at = np.append((at + _SYMBOLS + lengths)[1:], position)
    chunks = _Chunks(first, second, _SYMBOLS - continued, remainders_at)
    return chunks.values(bits, code, _weight_quotients(chunks, code))


def _read_weights_and_runs(bits: _Bits, weights: _Code, runs: _Code) -> tuple[Values, Values]:
    """A slice with zero runs. A chunk is its weights' first word, its runs' word, the second word,
    and then the previous chunk's remainders: those of the weights, and those of the runs."""
    marks, last_remainders = _find_mixed_chunks(bits, weights, runs)
    at, has_weights, has_runs = marks >> 2, marks & _HAS_WEIGHTS > 0, marks & _HAS_RUNS > 0
    first_bits = _SYMBOLS * weights.has_quotients
    first = bits.gather(at, first_bits) * has_weights
    zeros_at = at + first_bits * has_weights
    second_at = zeros_at + runs.symbols * has_runs
    lengths = np.bitwise_count(first).astype(np.int64)
    second = bits.gather(second_at, _SYMBOLS) & ((1 << lengths) - 1)
    remainders_at = np.append((second_at + lengths)[1:], last_remainders)

    continued = np.bitwise_count(second).astype(np.int64) * (not weights.truncated)
    ended = (weights.symbols - continued) * has_weights
    weight_chunks = _Chunks(*(a[has_weights] for a in (first, second, ended, remainders_at)))

    used = np.diff(np.minimum(ended.cumsum(), weights.count), prepend=0)
    zeros = bits.gather(zeros_at[has_runs], runs.symbols)
    run_chunks = _Chunks(
        zeros,
        np.zeros_like(zeros),
        runs.symbols - np.bitwise_count(zeros).astype(np.int64),
        (remainders_at + used * weights.remainder_bits)[has_runs],
    )
    return (
        weight_chunks.values(bits, weights, _weight_quotients(weight_chunks, weights)),
        run_chunks.values(bits, runs, _run_quotients(run_chunks, runs)),
    )


def _find_mixed_chunks(bits: _Bits, weights: _Code, runs: _Code) -> tuple[Values, int]:
    """Give each chunk's start, above two bits for what it holds, and where the last one ends.

    Whichever kind is too far ahead sits a chunk out. This loop is lean too.
    """
    first_bits, run_bits, symbols = _SYMBOLS * weights.has_quotients, runs.symbols, weights.symbols
    first_mask, run_mask = (1 << first_bits) - 1, (1 << run_bits) - 1
    weight_width, run_width = weights.remainder_bits, runs.remainder_bits
    continues = [0 if weights.truncated else (1 << length) - 1 for length in range(_SYMBOLS + 1)]
    words, position, owed = bits.words, bits.position, 0
    weights_left, runs_left = weights.count, runs.count
    extra_runs = runs.count - weights.count
    marks = []
    try:
        while weights_left > 0 or runs_left > 0:
            lead = runs_left - weights_left - extra_runs
            word, mark = words[position >> 3] >> (position & 7), position << 2
            earlier, owed = owed, 0
            if has_weights := lead < 8 and weights_left > 0:
                length = (word & first_mask).bit_count()
                word >>= first_bits
                position += first_bits
            if lead >= 0 and runs_left > 0:
                mark += _HAS_RUNS
                position += run_bits
                ended = run_bits - (word & run_mask).bit_count()
                owed = (ended if ended < runs_left else runs_left) * run_width
                runs_left -= ended
            if has_weights:
                mark += _HAS_WEIGHTS
                second = words[position >> 3] >> (position & 7)
                position += length
                ended = symbols - (second & continues[length]).bit_count()
                owed += (ended if ended < weights_left else weights_left) * weight_width
                weights_left -= ended
            position += earlier
            marks.append(mark)
    except IndexError:
        raise Corrupt("a weight stream is cut short") from None
    bits.skip(position - bits.position + owed)
    return np.array(marks), position


def _symbol_table() -> NDArray[np.uint8]:
    """Six symbols, each 0, 1 or 2, for each 6 bits of the first word and of the second.

    The second word has one bit for each bit that is set in the first.
    """
    first, second, symbol = np.ogrid[:64, :64, :6]
    is_set = first >> symbol & 1
    rank = is_set.cumsum(axis=2) - is_set
    return np.asarray(is_set * (1 + (second >> rank & 1)), np.uint8).reshape(-1, 6)


_SYMBOL_TABLE = _symbol_table()


def _weight_quotients(chunks: _Chunks, code: _Code) -> Values:
    first, second = chunks.first, chunks.second
    low = first & 63
    halves = low << 6 | second & 63, first & ~63 | second >> np.bitwise_count(low) & 63
    symbols: NDArray[np.uint8] = _SYMBOL_TABLE.take(np.stack(halves, axis=1), axis=0).ravel()
    if code.truncated:
        return symbols.astype(np.int64)
    # A quotient is the sum of its symbols, and any symbol but 2 ends it.
    ends = np.flatnonzero(symbols < 2)
    return np.asarray(2 * (np.diff(ends, prepend=-1) - 1) + symbols[ends])


def _run_quotients(chunks: _Chunks, code: _Code) -> Values:
    symbols = chunks.first[:, np.newaxis] >> np.arange(code.symbols) & 1
    return np.asarray(np.diff(np.flatnonzero(symbols == 0), prepend=-1) - 1)
