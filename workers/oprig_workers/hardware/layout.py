"""Decides where a program's command streams, weights and scratch lie in a board's memory."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from oprig_workers.hardware.description import Identity
from oprig_workers.hardware.frames import BLOCK, Memory, Span
from oprig_workers.hardware.session import Regions

# A cache line. The NPU itself needs 16.
_ALIGNMENT = 32
RESERVED = BLOCK
"""The stored program has this much, so that a check of the board drops no job's weights."""
_TITLES = {Memory.ARENA: "arena", Memory.CONSTANTS: "memory for constants", Memory.CACHE: "cache"}


class TooLarge(Exception):
    """The program does not fit the memory that the board's agent has."""


@dataclass(frozen=True)
class Stream:
    """Holds what Arm's driver is given for one command stream."""

    payload: bytes = field(repr=False)
    weights: bytes = field(repr=False)
    scratch_size: int
    fast_scratch_size: int = 0
    header_size: int = 0
    """The commands begin this far into the payload. It is they that must be aligned."""


class Layout(NamedTuple):
    image: bytes
    """This has all streams and weights. Those that are equal are there once."""
    place: Span
    scratch: Span
    """The streams take turns with it."""
    regions: dict[Stream, Regions]


def lay_out(streams: Sequence[Stream], board: Identity, *, is_stored: bool = False) -> Layout:
    image, starts = bytearray(), dict[bytes, int]()
    for stream in streams:
        for data, header in ((stream.payload, stream.header_size), (stream.weights, 0)):
            if data not in starts:
                image += bytes(-(len(image) + header) % _ALIGNMENT)
                starts[data] = len(image)
                image += data
    first = 0 if is_stored else RESERVED
    parts = {
        "streams and weights": (board.home(Memory.CONSTANTS), first + len(image)),
        "scratch": (Memory.ARENA, max(stream.scratch_size for stream in streams)),
        "fast scratch": (board.home(Memory.CACHE), max(one.fast_scratch_size for one in streams)),
    }
    _check_fit(parts, board)
    # Scratch lies at the end of its memory, where it is least likely to cover earlier weights.
    ends = [bank.size - bank.size % _ALIGNMENT for bank in board.banks]
    (home, needed), *writable = parts.values()
    spans = []
    for memory, size in writable:
        ends[memory] -= _aligned(size)
        spans.append(Span(memory, ends[memory], size))
    # Each image has a place of its own, so the board may keep several. That also spares a flash.
    offset = (
        first
        + (0 if is_stored else zlib.crc32(image) % ((ends[home] - needed) // BLOCK + 1)) * BLOCK
    )
    place, (scratch, fast) = Span(home, offset, len(image)), spans
    regions = {
        stream: Regions(
            payload=place.part(starts[stream.payload], len(stream.payload)),
            weights=place.part(starts[stream.weights], len(stream.weights)),
            scratch=scratch.part(0, stream.scratch_size),
            fast_scratch=fast.part(0, stream.fast_scratch_size),
        )
        for stream in streams
    }
    return Layout(bytes(image), place, scratch, regions)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _check_fit(parts: dict[str, tuple[Memory, int]], board: Identity) -> None:
    for memory, bank in zip(Memory, board.banks, strict=True):
        own = {name: _aligned(size) for name, (at, size) in parts.items() if at == memory and size}
        if (needed := sum(own.values())) > bank.size:
            each = ", ".join(f"{name} {size:,}" for name, size in own.items())
            raise TooLarge(
                f"the program needs {needed:,} bytes ({each}), "
                f"but the {_TITLES[memory]} of {board} has {bank.size:,}"
            )
