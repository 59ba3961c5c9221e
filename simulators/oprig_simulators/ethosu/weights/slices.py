"""Reads the bits of a stream in the standard weight format, and the header of each slice."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt
from oprig_simulators.ethosu.integers import Values

# Values of a slice's two divisor fields that are not divisors.
_NO_ZERO_RUNS = 6
_END_OF_STREAM = 7
_UNCOMPRESSED = 7

SYMBOLS = 12
INDICES = 512


def unfold(codes: Values) -> NDArray[np.int16]:
    """Decodes weights from codes that have the sign in their lowest bit."""
    return np.where(codes & 1, -(codes >> 1), codes >> 1).astype(np.int16)


class Bits:
    def __init__(self, stream: bytes) -> None:
        self.length = 8 * len(stream)
        self.position = 0
        # The 32 bits from each byte on, so that any 25 bits are one lookup away.
        overlapping: NDArray[np.int32] = np.ndarray(
            (len(stream) + 1,), "<i4", stream + bytes(4), strides=(1,)
        )
        self.array = overlapping.astype(np.int32)
        self.words = self.array.data

    def take(self, width: int) -> int:
        position = self.position
        self.skip(width)
        return self.words[position >> 3] >> (position & 7) & ((1 << width) - 1)

    def skip(self, width: int) -> None:
        self.position += width
        if self.position > self.length:
            raise Corrupt("a weight stream is cut short")

    def gather(self, positions: Values, width: int) -> NDArray[np.int32]:
        words = self.array.take(positions >> 3)
        words >>= positions.astype(np.int32) & 7
        words &= (1 << width) - 1
        return words


@dataclass(frozen=True)
class Palette:
    weights: NDArray[np.int16]
    uncompressed_bits: int
    has_zero_runs: bool


class Code(NamedTuple):
    """Says how a slice codes its weights, or its zero runs."""

    values: int
    remainder_bits: int
    symbols: int
    has_quotients: bool = True
    # Every symbol is a whole quotient.
    truncated: bool = False


@dataclass(frozen=True)
class SliceHeader:
    zero_divisor: int
    count: int
    divisor: int
    truncated: bool
    new_palette: Palette | None

    @classmethod
    def read(cls, bits: Bits) -> "SliceHeader | None":
        """Returns None at the mark that ends a stream."""
        zero_divisor = bits.take(3)
        if zero_divisor == _END_OF_STREAM:
            return None
        count, divisor, truncated, is_new = (bits.take(width) for width in (15, 3, 1, 1))
        if zero_divisor in (4, 5) or divisor == 6:
            raise Corrupt("a slice of a weight stream has a reserved divisor")
        palette = _read_palette(bits, zero_divisor != _NO_ZERO_RUNS) if is_new else None
        return cls(zero_divisor, count + 1, divisor, bool(truncated), palette)

    @property
    def has_zero_runs(self) -> bool:
        return self.zero_divisor != _NO_ZERO_RUNS

    def weight_code(self, uncompressed_bits: int) -> Code:
        if self.divisor != _UNCOMPRESSED:
            return Code(self.count, self.divisor, SYMBOLS, truncated=self.truncated)
        symbols = 8 if uncompressed_bits > 5 else SYMBOLS
        return Code(self.count, uncompressed_bits, symbols, has_quotients=False)

    @property
    def run_code(self) -> Code:
        """A run follows each weight, and one more leads a slice with a new palette."""
        if not self.has_zero_runs:
            return Code(0, 0, 0)
        count = self.count + (self.new_palette is not None)
        return Code(count, self.zero_divisor, SYMBOLS if self.zero_divisor < 3 else 8)


def _read_palette(bits: Bits, has_zero_runs: bool) -> Palette:
    direct_offset = bits.take(5)
    size = bits.take(5)
    size += size > 0
    entry_bits = bits.take(3) + 2
    bits.skip(size * entry_bits)
    entries = bits.gather(bits.position - entry_bits * np.arange(size, 0, -1), entry_bits)
    # Indices past the palette stand for the codes themselves.
    codes = np.concatenate((entries.astype(np.int64), direct_offset + np.arange(INDICES - size)))
    return Palette(unfold(codes), (size - 1).bit_length() if size else entry_bits, has_zero_runs)
