"""Says why a board's dump is not what the program gives. A cause has to explain every element."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from oprig.protocol.result import DumpCause
from oprig.rules.bounds import Bounds
from oprig_workers.judging.compare import past_tolerance
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

# A Cortex-M55's cache line has 32 bytes, and a tensor starts at a multiple of 16.
LINE_BYTES, LINE_OFFSETS = 32, (0, 16)
# Fewer different values than this can fit a cause by chance.
FEWEST_VALUES = 3
MOST_AXES = 5
# Memory holds these bytes once it is cleared, erased or painted.
FILLS = (0x00, 0xFF, 0xA5, 0xAA, 0xCD)
INVALIDATE = "invalidate the data cache over the output after the inference"


class Diagnosis(NamedTuple):
    cause: DumpCause
    message: str


@dataclass(frozen=True)
class Dump:
    """Holds one output. Both arrays have their axes in memory order."""

    got: Array
    want: Array
    """The job expects this."""
    bounds: Bounds
    qparams: QuantParams | None = None

    def is_near(self, one: Array, other: Array) -> bool:
        """Compares the elements in order, within the output's tolerance."""
        return one.size == other.size and not self.differing(one, other).any()

    def differing(self, one: Array, other: Array) -> Array:
        one, other = (array.ravel().astype(np.float64) for array in (one, other))
        if self.got.dtype.kind != "f":
            # A board's integers are exact, and an LSB of slack would let chance fit a cause.
            return np.asarray(one != other)
        return past_tolerance(one, other, self.bounds) > 0


def diagnose_dump(
    dump: Dump, outputs: Sequence[Array], inputs: Sequence[Array]
) -> Diagnosis | None:
    """`outputs` are all that the program gave, and `inputs` what it was fed."""
    if dump.want.dtype.kind not in "iuf" or dump.got.dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        if found := next(_swapped(dump, outputs), None):
            return found
        if dump.got.size != dump.want.size:
            return None
        causes = _sign(dump), _zero_point(dump), _layout(dump), _stale(dump, inputs)
        return next((found for cause in causes for found in cause), None)


def is_varied(*arrays: Array) -> bool:
    return sum(len(np.unique(array)) for array in arrays) >= FEWEST_VALUES


def _swapped(dump: Dump, outputs: Sequence[Array]) -> Iterator[Diagnosis]:
    for index, other in enumerate(outputs):
        is_other = other is not dump.got and other.dtype.kind in "iuf"
        telling = other.size < FEWEST_VALUES or np.ptp(other.astype(np.float64)) > 0
        if is_other and telling and dump.is_near(other, dump.want):
            yield Diagnosis("swapped", f"are those of output {index}, so the outputs are swapped")


def _layout(dump: Dump) -> Iterator[Diagnosis]:
    got = dump.got
    ones = [axis for axis, size in enumerate(got.shape) if size == 1]
    axes = [axis for axis in range(got.ndim) if axis not in ones]
    if len(axes) > MOST_AXES or not is_varied(got) or dump.is_near(got, dump.want):
        return
    for order in permutations(axes):
        if dump.is_near(moved := got.transpose(*ones, *order), dump.want):
            said = f"{list(got.shape)} transposed by {[*ones, *order]} to {list(moved.shape)}"
            yield Diagnosis("layout", f"are right, but in another layout: {said}")


def _codes(dump: Dump) -> tuple[Array, Array] | None:
    """Returns both sides as integers, if they are quantized."""
    got, want = (array.ravel().astype(np.float64) for array in (dump.got, dump.want))
    if dump.got.dtype.kind != "f":
        return got, want
    if not (qparams := dump.qparams):
        return None
    return np.rint(got / qparams.scale) + qparams.zero_point, (
        np.rint(want / qparams.scale) + qparams.zero_point
    )


def _sign(dump: Dump) -> Iterator[Diagnosis]:
    qparams = dump.qparams
    is_8_bit = qparams.is_8_bit if qparams else dump.got.itemsize == 1
    if is_8_bit and (codes := _codes(dump)):
        got, want = codes
        unlike = dump.got.dtype != dump.want.dtype or (got != want).any()
        if unlike and ((want - got) % 256 == 0).all():
            yield Diagnosis("sign", "have the right bytes, read with the wrong sign: int8 or uint8")
        if ((want - got) % 256 == 128).all():
            how = "as between int8 and uint8"
            if qparams and abs(qparams.zero_point) == 128:
                how += f", or as the zero point of {qparams.zero_point} was left out"
            yield Diagnosis("sign", f"are each off by 128, so the sign bit is flipped, {how}")
    if is_varied(dump.got) and dump.is_near(-dump.got.astype(np.float64), dump.want):
        yield Diagnosis("sign", "have the opposite sign")


def _zero_point(dump: Dump) -> Iterator[Diagnosis]:
    if not ((qparams := dump.qparams) and (codes := _codes(dump))) or not is_varied(codes[0]):
        return
    (got, want), zero = codes, qparams.zero_point
    low, high = qparams.minimum, qparams.maximum
    inner = (want - got)[(want != low) & (want != high)]
    usual = [np.median(inner)] if inner.size > FEWEST_VALUES else []
    for shift in (-zero, zero, *usual):
        moved = got + shift
        forms = moved, moved.clip(low, high), (moved - low) % (high - low + 1) + low
        # One LSB is what another rounding gives.
        if abs(shift) > 1 and is_varied(want) and any((form == want).all() for form in forms):
            how = f"is {zero}, and was left out or applied twice"
            how = how if abs(shift) == abs(zero) else f"should be {zero}"
            yield Diagnosis("zero_point", f"are each {shift:+.0f} LSBs off: the zero point {how}")


def _stale(dump: Dump, inputs: Sequence[Array]) -> Iterator[Diagnosis]:
    got, want = dump.got, dump.want
    if got.dtype != want.dtype or not is_varied(got):
        return
    data = want.tobytes()
    if data[0] in FILLS and len(set(data)) == 1:
        said = f"are all the byte {data[0]:#04x}, so nothing wrote them or the cache is stale"
        yield Diagnosis("stale_cache", f"{said}: {INVALIDATE}")
    for index, fed in enumerate(inputs):
        if is_varied(want) and len(data) >= 8 and fed.tobytes().startswith(data):
            said = f"are the bytes of input {index}, so nothing wrote them or the cache is stale"
            yield Diagnosis("stale_cache", f"{said}: {INVALIDATE}")
    for offset in LINE_OFFSETS:
        lines = (np.arange(got.size) * got.itemsize + offset) // LINE_BYTES
        if count := _stale_lines(dump, lines):
            said = f"are wrong in {count} whole lines of {LINE_BYTES} bytes and right in the other "
            said += f"{lines[-1] + 1 - count}, as a stale cache leaves them"
            yield Diagnosis("stale_cache", f"{said}: {INVALIDATE}")


def _stale_lines(dump: Dump, lines: Array) -> int:
    """Counts the wrong lines, if each is wrong from end to end and the rest are right."""
    got, want = dump.got.ravel(), dump.want.ravel()
    wrong = dump.differing(got, want)
    stale = np.isin(lines, lines[wrong])
    if not wrong.any() or not is_varied(got[~stale]):
        return 0
    # Old and new values agree wherever both are saturated, or are a fill.
    values, counts = np.unique(want[stale], return_counts=True)
    telling = wrong | (want != values[counts.argmax()])
    quarters = np.arange(got.size) * got.itemsize // (LINE_BYTES // 4)
    hits, all_told = (np.bincount(quarters, mask & stale) for mask in (wrong, telling))
    is_whole = (2 * hits >= all_told).all() and 2 * wrong.sum() >= stale.sum() > FEWEST_VALUES
    errors = np.nan_to_num(np.abs(got[wrong].astype(np.float64) - want[wrong]), nan=np.inf)
    is_far = np.median(errors) > np.nanstd(got.astype(np.float64)) / 4
    return len(np.unique(lines[wrong])) if is_whole and is_far else 0


def misfed(
    inputs: Sequence[Array], qparams: Sequence[QuantParams | None]
) -> Iterator[tuple[Diagnosis, list[Array]]]:
    """Yields the inputs as firmware with each usual mistake would leave them."""
    for index, (array, own) in enumerate(zip(inputs, qparams, strict=True)):
        for (cause, how), changed in _mistakes(array, own):
            if not np.array_equal(changed, array):
                said = f"are what the program gives if input {index} {how}"
                yield Diagnosis(cause, said), [*inputs[:index], changed, *inputs[index + 1 :]]


def _mistakes(array: Array, qparams: QuantParams | None) -> Iterator[tuple[Diagnosis, Array]]:
    if array.dtype.kind in "iu" and array.itemsize == 1:
        flipped = (array.view(np.uint8) ^ 0x80).view(array.dtype)
        how = "is off by 128: its sign is wrong, as between uint8 and int8, or its zero point is"
        yield Diagnosis("sign", how), flipped
    if array.dtype.kind in "iu" and qparams and abs(qparams.zero_point) != 128:
        moved = (array.astype(np.int64) - qparams.zero_point).clip(qparams.minimum, qparams.maximum)
        how = f"lacks its zero point of {qparams.zero_point}"
        yield Diagnosis("zero_point", how), moved.astype(array.dtype)
    if array.ndim in (3, 4):
        for source, to, where in ((-1, 1, "first"), (1, -1, "last")):
            moved = np.moveaxis(array, source, to).reshape(array.shape)
            yield Diagnosis("layout", f"is written in another layout, with channels {where}"), moved
    how = "is all zero bytes, as when the cache is stale: clean it over the input before the run"
    yield Diagnosis("stale_cache", how), np.zeros_like(array)
