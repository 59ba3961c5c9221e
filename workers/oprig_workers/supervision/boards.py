"""A worker offers the boards that work, and holds one for the whole of a job."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from filelock import Timeout

from oprig import settings
from oprig.job.schema import Job
from oprig.protocol.records import BoardRecord, Offer
from oprig.protocol.result import Result
from oprig.rules.verdict import one_line
from oprig.settings import split_boards
from oprig_workers.hardware.connection import BOOT_S, COMMAND_S, Connection, lock_for
from oprig_workers.hardware.description import NO_BOARD, Address, Identity, KnownBoard
from oprig_workers.hardware.errors import BoardError, InUse, OutOfTime
from oprig_workers.hardware.session import LEASE_S
from oprig_workers.supervision.health import STRIKES, SUSPICIOUS

LOOK_S = 30.0
"""An idle board is checked this often, as it may have been unplugged or flashed anew."""
RECHECK_S = 3.0
# A reset may be a power cycle, so a board that stays dead gets ever fewer of them.
FIRST_RESET_S, LAST_RESET_S = 30.0, 900.0
_CHECK_S = COMMAND_S + BOOT_S + 3 * LEASE_S
_POLL_S = 0.05

log = logging.getLogger("oprig")


@dataclass
class _Board:
    address: Address
    identity: Identity | None = None
    trouble: str = "another worker has had it since this one started"
    strikes: int = 0
    look_at: float = 0
    reset_at: float = 0
    reset_pause_s: float = FIRST_RESET_S
    looked: threading.Event = field(default_factory=threading.Event)

    @property
    def in_service(self) -> Identity | None:
        return self.identity if self.strikes < STRIKES else None

    @contextmanager
    def locked(self, wait_s: float = 0) -> Iterator[None]:
        """Raises `InUse`. Each use has a lock of its own, so threads exclude each other too."""
        try:
            held = lock_for(self.address).acquire(wait_s)
        except Timeout:
            raise InUse from None
        with held:
            yield

    def check(self, *, may_reset: bool, strikes: int = 1, waits: bool = False) -> bool:
        """Runs the stored program. Raises `InUse`."""
        connection = Connection(self.address, time.monotonic() + _CHECK_S, waits=waits)
        try:
            with closing(connection):
                session, _ = connection.revive() if may_reset else connection.check()
        except (BoardError, OutOfTime) as error:
            self.strike(str(error) or f"its check took over {_CHECK_S:g} s", strikes)
            return False
        if session.identity != self.in_service or connection.resets:
            after = ", after a reset" if connection.resets else ""
            log.info("the board at %s is %s%s", self.address.url, session.identity, after)
        self.identity, self.strikes, self.look_at = session.identity, 0, time.monotonic() + LOOK_S
        self.reset_at, self.reset_pause_s = 0, FIRST_RESET_S
        return True

    def strike(self, trouble: str, strikes: int = 1) -> None:
        if self.strikes < STRIKES:
            log.warning("the board at %s does not work: %s", self.address.url, trouble)
        self.trouble, self.strikes = one_line(trouble), self.strikes + strikes
        self.look_at = time.monotonic() + RECHECK_S

    def watch(self, closed: threading.Event) -> None:
        while not closed.is_set():
            if (now := time.monotonic()) >= self.look_at:
                self.look_at = now + RECHECK_S
                try:
                    self._look(now)
                except Exception as error:
                    # Such as a lock file that cannot be made. The worker has other runners.
                    self.strike(repr(error), STRIKES)
                self.looked.set()
            closed.wait(RECHECK_S / 10)

    def _look(self, now: float) -> None:
        # Workers that start together wait for each other, and not for a long job.
        with suppress(InUse), self.locked(0 if self.looked.is_set() else LEASE_S):
            if may_reset := now >= self.reset_at:
                self.reset_at = now + self.reset_pause_s
                self.reset_pause_s = min(2 * self.reset_pause_s, LAST_RESET_S)
            self.check(may_reset=may_reset, strikes=STRIKES)

    def __str__(self) -> str:
        return f"the board at {self.address.url}"


@dataclass
class Held:
    _board: _Board
    known: KnownBoard

    def doubt(self, result: Result) -> str | None:
        """Says why the board is to blame for this result, if it is."""
        board, causes = self._board, {finding.cause for finding in result.findings}
        if result.runner != "board" or not causes & {*SUSPICIOUS, "quantization", "internal"}:
            return None
        # A mismatch outranks the lab's fault, and may well have come of it.
        if lab := next((one.message for one in result.findings if one.cause == "lab"), None):
            board.strike(lab.removeprefix(f"{board} does not work: "))
            return lab
        try:
            # A reset would hide what was wrong with it during the job.
            works = board.check(may_reset=False, waits=True)
        except InUse:
            return f"{board} could not be checked after the job, as another worker has it"
        return None if works else f"{board} does not work after the job: {board.trouble}"


class BoardPool:
    def __init__(self) -> None:
        baud, reset = settings.BOARD_BAUD.read(), settings.BOARD_RESET.read()
        urls = dict.fromkeys(split_boards(settings.BOARD.given))
        self._boards = [_Board(Address(url=url, baud=baud, reset=reset)) for url in urls]
        self._closed = threading.Event()
        for board in self._boards:
            threading.Thread(target=board.watch, args=[self._closed], daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def applied_to(self, offers: Sequence[Offer]) -> list[Offer]:
        """A toolchain knows of no board, so its offer is filled in here."""
        own = self._offer() if self._boards else {}
        return [one.model_copy(update=own) if one.reason == NO_BOARD else one for one in offers]

    def records(self) -> list[BoardRecord]:
        return [
            BoardRecord(
                url=board.address.url,
                trouble=None if board.in_service else board.trouble,
                **(board.identity.model_dump(exclude={"banks"}) if board.identity else {}),
            )
            for board in self._boards
        ]

    @contextmanager
    def holding(self, job: Job, over: threading.Event) -> Iterator[Held | None]:
        """Waits for a board that fits the job. Raises `BoardError` if that one does not work."""
        while (boards := self._fitting(job)) and not over.is_set():
            for board in boards:
                with suppress(InUse), board.locked():
                    if not board.check(may_reset=True):
                        raise BoardError(f"{board} does not work: {board.trouble}")
                    if board in self._fitting(job):
                        assert board.identity is not None
                        yield Held(
                            board, KnownBoard(address=board.address, identity=board.identity)
                        )
                        return
            over.wait(_POLL_S)
        yield None

    def _fitting(self, job: Job) -> list[_Board]:
        """The choice must not depend on which board is free, or a verdict would too."""
        if job.runner != "board":
            return []

        def rank(board: _Board, identity: Identity) -> tuple[bool, bool, bool, int]:
            memory = sum(bank.size for bank in identity.banks)
            return (
                identity.executes == job.expect.executed,
                identity.silicon,
                not board.strikes,
                memory,
            )

        ranked = [
            (rank(board, identity), board)
            for board in self._boards
            if (identity := board.in_service) and identity.npu == job.canonical_target.name
        ]
        best = max((rank for rank, _ in ranked), default=None)
        return [board for rank, board in ranked if rank == best]

    def _offer(self) -> dict[str, object]:
        for board in self._boards:
            board.looked.wait()
        working = [identity for board in self._boards if (identity := board.in_service)]
        out = [board for board in self._boards if not board.in_service]
        reasons = [f"{board} is out of service: {board.trouble}" for board in out]
        if not working:
            return {"reason": one_line("; ".join(reasons))}
        best = max(working, key=lambda identity: identity.silicon)
        npus = sorted({identity.npu for identity in working})
        withdrawn = {
            board.identity.npu: reason
            for board, reason in zip(out, reasons, strict=True)
            if board.identity and board.identity.npu not in npus
        }
        return {
            "reason": None,
            "executes": best.executes,
            "configurations": npus,
            "withdrawn": withdrawn,
        }
