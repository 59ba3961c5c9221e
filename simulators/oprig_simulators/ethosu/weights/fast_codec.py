"""The U85's fast weight format has a header, then bytes or indices into the header's palette."""

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt, Fault, Unsupported
from oprig_simulators.ethosu.integers import round_up, sign_extend
from oprig_simulators.ethosu.weights.slices import unfold

_WORD_BITS = 256
_RAW, _SMALL_PALETTE = 1, 2
_ZERO_POINT_AT = 104
_PALETTE_AT = 112


def decode(stream: bytes, count: int) -> NDArray[np.int16]:
    """The format does not mark its end, so the caller says how many weights there are."""
    header_size = _WORD_BITS // 8
    if len(stream) < header_size:
        raise Corrupt("a fast weight stream ends inside its header")
    header = int.from_bytes(stream[:header_size], "little")
    flags = header & ((1 << _ZERO_POINT_AT) - 1)
    if flags not in (0, _RAW, _SMALL_PALETTE):
        raise Unsupported(f"a fast weight stream with flags {flags:#x}")

    bits = {_RAW: 8, _SMALL_PALETTE: 2, 0: 4}[flags]
    data = np.frombuffer(stream, np.uint8, offset=header_size)
    if 8 * len(data) != round_up(count * bits, _WORD_BITS):
        held = 8 * len(data) // bits
        raise Fault(f"a weight stream holds {held} weights, but the operation takes {count}")
    if flags == _RAW:
        zero_point = sign_extend(header >> _ZERO_POINT_AT, 8)
        return data[:count].view(np.int8).astype(np.int16) - np.int16(zero_point)
    palette = unfold(np.array([header >> (_PALETTE_AT + 9 * entry) & 511 for entry in range(16)]))
    indices = data[:, np.newaxis] >> np.arange(0, 8, bits, dtype=np.uint8) & ((1 << bits) - 1)
    return np.asarray(palette[indices.ravel()[:count]])
