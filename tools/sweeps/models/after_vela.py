"""Faults in a delegate's blob. Each changes it in place, and says whether it found a place."""

import struct
from collections.abc import Callable

from numpy.random import Generator

from oprig_simulators import ethosu
from oprig_simulators.ethosu.commands import decode

Plant = Callable[[bytearray, Generator], bool]
CONSTANTS_REGION = 0
# A channel's record starts with its bias. On each NPU, this byte is high in its scale.
RECORD_SIZE, HIGH_SCALE_BYTE = 10, 7


def _register(name: str, change: Callable[[int, Generator], int]) -> Plant:
    """For a register whose value is the upper half of its command."""

    def plant(blob: bytearray, rng: Generator) -> bool:
        stream = ethosu.load(bytes(blob))
        commands = decode(stream.hardware, stream.command_stream)
        if not (offsets := [at for at, command in commands.items() if command.name == name]):
            return False
        at = blob.index(stream.command_stream) + int(rng.choice(offsets)) + 2
        (value,) = struct.unpack_from("<h", blob, at)
        struct.pack_into("<H", blob, at, change(value, rng) & 0xFFFF)
        return True

    return plant


def _constant(kind: str, place: Callable[[int, Generator], int]) -> Plant:
    """Flips a bit in a stream that an operation reads straight from the constants."""

    def plant(blob: bytearray, rng: Generator) -> bool:
        stream, latest, spans = ethosu.load(bytes(blob)), dict[str, int](), []
        for command in decode(stream.hardware, stream.command_stream).values():
            latest[command.name] = next(iter(command.numbers.values()), 0)
            sums = command.name in ("OP_CONV", "OP_DEPTHWISE")
            if sums and latest.get(f"{kind}_REGION") == CONSTANTS_REGION:
                spans.append((latest[f"{kind}_BASE"], latest[f"{kind}_LENGTH"]))
        if not (spans := [span for span in spans if span[1]]):
            return False
        start, length = spans[rng.integers(len(spans))]
        blob[blob.index(stream.constants) + start + place(length, rng)] ^= 1 << int(rng.integers(6))
        return True

    return plant


def _in_a_record(byte: int) -> Callable[[int, Generator], int]:
    return lambda length, rng: int(rng.integers(length // RECORD_SIZE)) * RECORD_SIZE + byte


FAULTS: dict[str, Plant] = {
    "scale": _constant("SCALE", _in_a_record(HIGH_SCALE_BYTE)),
    "zero point": _register(
        "OFM_ZERO_POINT", lambda value, rng: value + int(rng.choice([1, 2, 5]))
    ),
    "weight": _constant("WEIGHT", lambda length, rng: int(rng.integers(length))),
    "bias": _constant("SCALE", _in_a_record(1)),
    "stride": _register("KERNEL_STRIDE", lambda value, rng: value ^ int(rng.choice([1, 2]))),
    "clamp": _register("ACTIVATION_MAX", lambda value, rng: value - int(rng.integers(50, 200))),
}
