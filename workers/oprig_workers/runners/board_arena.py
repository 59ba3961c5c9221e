"""Runs command streams in a board's scratch memory, and carries on if the board restarts."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from oprig_simulators import MemoryFault
from oprig_workers.hardware.connection import MOST_RESTARTS, Connection
from oprig_workers.hardware.description import Identity
from oprig_workers.hardware.errors import BoardError, SessionLost
from oprig_workers.hardware.layout import Stream, lay_out
from oprig_workers.hardware.link import SILENCE_S
from oprig_workers.hardware.session import Counters, Session
from oprig_workers.hardware.stored import POISON
from oprig_workers.tensors.arrays import Array

T = TypeVar("T")


class BoardArena:
    """The host keeps a copy. Its writes go out before a stream runs, and it fetches what it reads.

    So it need not know which bytes a stream uses, and a wrong memory plan shows as it would there.
    """

    def __init__(self, connection: Connection, board: Identity, streams: Sequence[Stream]) -> None:
        self._connection, self._board, self._streams = connection, board, streams
        self.layout = lay_out(streams, board)
        size = self.layout.scratch.size
        self._copy = np.zeros(size, np.uint8)
        self._current, self._unsent = np.zeros((2, size), bool)
        self._session: Session | None = None
        self._steps: list[Callable[[Session], object]] = []
        """These bring a board that has restarted back to where it was."""
        self._mishaps = 0
        self.counted: list[Counters] = []
        self.loaded_bytes = 0
        self.troubles: dict[str, None] = {}

    def forget(self) -> None:
        self._current[:] = self._unsent[:] = False
        self._steps, self._mishaps = [], 0
        self._step(lambda session: session.fill(self.layout.scratch, POISON))

    def write_bytes(self, address: int, data: bytes, what: str) -> None:
        part = self._within(address, len(data), what)
        self._copy[part] = np.frombuffer(data, np.uint8)
        self._current[part] = self._unsent[part] = True

    def read_bytes(self, address: int, length: int, what: str) -> Array:
        part = self._within(address, length, what)
        for start, end in _runs(~self._current[part], address):
            self._copy[start:end] = np.frombuffer(self._fetch(start, end), np.uint8)
        self._current[part] = True
        return self._copy[part].copy()

    def run_in_arena(self, index: int) -> None:
        for start, end in _runs(self._unsent, 0):
            self._send(start, self._copy[start:end].tobytes())
        self._current[:] = self._unsent[:] = False
        regions = self.layout.regions[self._streams[index]]
        self.counted.append(self._step(lambda session: session.run(regions)))

    def _within(self, address: int, length: int, what: str) -> slice:
        if not 0 <= address <= address + length <= len(self._copy):
            raise MemoryFault(
                f"{what} lies outside the {len(self._copy):,} bytes of scratch memory"
            )
        return slice(address, address + length)

    def _send(self, start: int, data: bytes) -> None:
        span = self.layout.scratch.part(start, len(data))
        self._step(lambda session: session.write(span, data))

    def _fetch(self, start: int, end: int) -> bytes:
        span = self.layout.scratch.part(start, end - start)
        return self._insist(lambda session: session.read(span))

    def _step(self, step: Callable[[Session], T]) -> T:
        result = self._insist(step)
        self._steps.append(step)
        return result

    def _insist(self, action: Callable[[Session], T]) -> T:
        while True:
            # A board that cannot be revived is not tried again.
            session = self._session or self._connect()
            try:
                if session is not self._session:
                    self._restore(session)
                return action(session)
            except BoardError as error:
                self._session, self._mishaps = None, self._mishaps + 1
                self.troubles[str(error)] = None
                if self._mishaps > MOST_RESTARTS:
                    raise BoardError(f"{error} ({self._mishaps} faults in one sample)") from None
                if not isinstance(error, SessionLost):
                    self._connection.close()

    def _connect(self) -> Session:
        if not self.troubles:
            try:
                return self._connection.open()
            except BoardError as error:
                self.troubles[str(error)] = None
        return self._connection.revive(booting_s=SILENCE_S)[0]

    def _restore(self, session: Session) -> None:
        if session.identity != self._board:
            raise BoardError(f"it was {self._board}, and is now {session.identity}")
        self.loaded_bytes += session.load(self.layout.place, self.layout.image)
        for step in self._steps:
            step(session)
        self._session = session


def _runs(chosen: NDArray[np.bool], first: int) -> Iterator[list[int]]:
    """Yields the start and the end of each run of chosen bytes."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)) + first
    yield from edges.reshape(-1, 2).tolist()
