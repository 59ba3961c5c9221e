"""Runs command streams in another machine's memory, of which the NPU knows only base addresses."""

import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt, Fault, TimedOut
from oprig_simulators.ethosu.commands import decode_folded
from oprig_simulators.ethosu.integers import Bytes
from oprig_simulators.ethosu.interpreter import StreamInterpreter
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import WRITTEN, Region, Span
from oprig_simulators.ethosu.npu import NpuConfig

# No register holds a region's size, so a region ends with its bank, or else after this much.
REGION_BYTES = 256 * 2**20
# The driver's payload counts a stream's words in 24 bits.
MOST_STREAM_BYTES = 4 << 24
_PAGE = 4096


class Bank(NamedTuple):
    """A bank is a stretch of memory that the NPU can reach."""

    name: str
    start: int
    size: int
    writable: bool = True


class GuestMemory(Protocol):
    """Nothing else changes this memory while a stream runs."""

    def locate(self, address: int) -> tuple[Bank, int]:
        """Returns the bank and the offset in it. A `Fault` says why the NPU cannot reach it."""

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...


class GuestNpu:
    """Keeps the decoded weights of each stream, by their bytes, for its next run."""

    _MOST_STREAMS = 8

    def __init__(self, hardware: NpuConfig, memory: GuestMemory) -> None:
        self._hardware, self._memory = hardware, memory
        self._weights: dict[bytes, dict[Hashable, Any]] = {}

    def run(self, address: int, size: int, bases: Sequence[int], deadline: float) -> None:
        """Runs the stream at `address`. `deadline` is on the clock of `time.monotonic`."""
        stream = self._fetch(address, size)
        regions, mirrors = _map(self._memory, bases, deadline)
        machine = Machine(self._hardware, regions)
        # The guest may change any byte between runs, so no plan would hold.
        machine.is_repeatable = False
        machine.earlier_weights = self._weights.pop(stream, {})
        StreamInterpreter(machine, decode_folded(self._hardware, stream)).run()
        for mirror in mirrors:
            mirror.store()
        self._weights[stream] = machine.decoded_weights
        for oldest in list(self._weights)[: -self._MOST_STREAMS]:
            del self._weights[oldest]

    def _fetch(self, address: int, size: int) -> bytes:
        try:
            bank, offset = self._memory.locate(address)
        except Fault as error:
            raise Fault(f"the command stream is at {address:#010x}, {error}") from None
        if size % 4 or size > min(bank.size - offset, MOST_STREAM_BYTES):
            raise Corrupt(f"no command stream at {address:#010x} can have {size:,} bytes")
        stream = self._memory.read(bank.start + offset, size)
        if stream.startswith(b"COP"):
            raise Corrupt("QBASE points at the driver's payload, and not past its header")
        return stream


class _Mirror:
    """Copies part of a bank, page by page as it is used. Regions that overlap share one."""

    def __init__(self, memory: GuestMemory, bank: Bank, offsets: Sequence[int]) -> None:
        self._memory, self.bank, self.first = memory, bank, min(offsets)
        size = min(bank.size, max(offsets) + REGION_BYTES) - self.first
        self.data, self.flags = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        self._loaded, self._changed = np.zeros((2, -(-size // _PAGE)), bool)

    def load(self, start: int, end: int) -> None:
        pages = _pages(start, end)
        if self._loaded[pages].all():
            return
        for part in _runs(~self._loaded[pages], pages.start):
            fetched = self._memory.read(self._address(part), len(self.data[part]))
            self.data[part] = np.frombuffer(fetched, np.uint8)
            # Which bytes the CPU has written is not known.
            self.flags[part] = WRITTEN
        self._loaded[pages] = True

    def change(self, start: int, end: int) -> None:
        self._changed[_pages(start, end)] = True

    def store(self) -> None:
        for part in _runs(self._changed, 0):
            self._memory.write(self._address(part), self.data[part].tobytes())

    def _address(self, part: slice) -> int:
        return int(self.bank.start + self.first + part.start)


def _pages(start: int, end: int) -> slice:
    return slice(start // _PAGE, -(-end // _PAGE))


def _runs(chosen: NDArray[np.bool], first_page: int) -> Iterator[slice]:
    """Yields the bytes of each run of chosen pages."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)) + first_page
    return (slice(start, end) for start, end in (edges.reshape(-1, 2) * _PAGE).tolist())


class _GuestRegion(Region):
    def __init__(self, name: str, mirror: _Mirror, offset: int, deadline: float) -> None:
        self._mirror, self._start, self._deadline = mirror, offset - mirror.first, deadline
        self._used = 0
        own = slice(self._start, self._start + REGION_BYTES)
        super().__init__(f"{name} in {mirror.bank.name}", mirror.data[own], mirror.flags[own])

    @property
    def in_use(self) -> Bytes:
        return self.data[: self._used]

    def check(self, span: Span, what: str) -> None:
        if time.monotonic() > self._deadline:
            raise TimedOut("the time was up")
        super().check(span, what)
        start, end = span.bounds()
        self._mirror.load(self._start + start, self._start + end)
        self._used = max(self._used, end)

    def flags_to_set(self, span: Span) -> NDArray[Any]:
        if not self._mirror.bank.writable:
            raise Fault(f"it writes to {self.name}, which is read-only")
        self.check(span, "a write")
        self._mirror.change(*(self._start + bound for bound in span.bounds()))
        return super().flags_to_set(span)


class _Unreachable(Region):
    """Base addresses that a stream does not use may be anything, so only a use is a fault."""

    def __init__(self, name: str, why: Fault) -> None:
        nothing = np.broadcast_to(np.uint8(0), REGION_BYTES)
        super().__init__(name, nothing, nothing)
        self._why = why

    @property
    def in_use(self) -> Bytes:
        return np.zeros(0, np.uint8)

    def check(self, span: Span, what: str) -> None:
        raise Fault(f"{what} is in {self.name}, {self._why}")


def _map(
    memory: GuestMemory, bases: Sequence[int], deadline: float
) -> tuple[list[Region], list[_Mirror]]:
    """Returns a region for each base address. Equal addresses get the same one."""
    names = {base: f"region {bases.index(base)} at {base:#010x}" for base in bases}
    regions, offsets = dict[int, Region](), dict[Bank, dict[int, int]]()
    for base, name in names.items():
        try:
            bank, offset = memory.locate(base)
            offsets.setdefault(bank, {})[base] = offset
        except Fault as why:
            regions[base] = _Unreachable(name, why)
    mirrors = [_Mirror(memory, bank, list(own.values())) for bank, own in offsets.items()]
    for mirror in mirrors:
        for base, offset in offsets[mirror.bank].items():
            regions[base] = _GuestRegion(names[base], mirror, offset, deadline)
    return [regions[base] for base in bases], mirrors
