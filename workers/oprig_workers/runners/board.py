"""The runner `board` walks a program on the host, and runs its command streams on a real NPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from oprig.job.targets import Executed, Family, served_by
from oprig.protocol.programs import TITLES
from oprig_simulators import Fault, Unsupported, ethosu
from oprig_workers.hardware.connection import Connection
from oprig_workers.hardware.description import NO_BOARD, Identity, KnownBoard
from oprig_workers.hardware.errors import BoardError, InUse, NpuError, OutOfTime
from oprig_workers.hardware.frames import Memory
from oprig_workers.hardware.layout import Stream, TooLarge
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.delegates import run_ethos_u
from oprig_workers.programs.program import Delegate, RunSample
from oprig_workers.runners.board_arena import BoardArena
from oprig_workers.runners.external import MARGIN_S
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.runners.simulated import NUMPY
from oprig_workers.tensors.arrays import Array

ON_THE_HOST = "The ops of the CPU ran on the worker's host, and not on the board: {}."
EMULATED = "Its NPU was oprig's simulator, and not silicon, so no cycles were measured."
OUT_OF_TIME = (
    "oprig itself ran out of time: after {:g} s (timeout_s), it was still talking to the board. "
    "Raise `timeout_s`"
)


@dataclass(frozen=True)
class Board:
    held: KnownBoard | None = None
    """The supervisor chooses one for each job, and says itself which boards the worker has."""
    formats = ("pte", "tflite")

    @property
    def executes(self) -> Mapping[Family, Executed]:
        return {"ethos-u": self.held.identity.executes} if self.held else served_by("board")

    def missing(self, family: Family) -> str | None:
        return NO_BOARD

    def objection(self, launch: Launch) -> str | None:
        if not self.held:
            return NO_BOARD
        board, job = self.held.identity, launch.job
        if (npu := job.canonical_target.name) != board.npu:
            return f"the board has an {board.npu}, not an {npu}"
        if not board.silicon:
            asked = "the job asks for measured cycles, and this board is emulated"
            return asked if job.measure_cycles else None
        budgets = job.expect.max_cycles, job.expect.max_latency_ms
        if budgets != (None, None) and (moved := _moved(launch, board)):
            return (
                f"{moved}, so its cycles cannot be held to the job's budget. Take the budget out, "
                "or give the job a `memory_mode` that is like the board's, such as Sram_Only"
            )
        return None

    def open(self, launch: Launch) -> RunnerSession:
        assert self.held is not None
        if not launch.program.delegates:
            return NUMPY.open(launch)
        return _Session(launch, self.held)


def _moved(launch: Launch, board: Identity) -> str | None:
    """Says what lies in another kind of memory than the job describes, which changes cycles."""
    assert launch.memory is not None
    for what, memory, wanted in (
        ("weights", Memory.CONSTANTS, launch.memory.constants_in),
        ("scratch", Memory.ARENA, launch.memory.scratch_in),
    ):
        if launch.program.delegates and (kind := board.banks[board.home(memory)].kind) != wanted:
            return f"the board holds the {what} in {TITLES[kind]}, and the job in {TITLES[wanted]}"
    return None


class _Session:
    def __init__(self, launch: Launch, held: KnownBoard) -> None:
        self._launch, self._held = launch, held
        self._connection = Connection(held.address, launch.deadline - MARGIN_S)
        program: Any = launch.program
        with self._blame():
            self._arena = BoardArena(self._connection, held.identity, _streams(launch))
        if program.format == "tflite":
            self._start = partial(program.start_in, self._arena)
        else:
            self._start = partial(program.start, _Delegates(self._arena, program.delegates))
        self._run: RunSample | None = None
        self._loading: str | None = None

    def run(self, batch: Sequence[list[Array]]) -> Iterator[Execution]:
        return map(self._run_sample, batch)

    def reset(self) -> None:
        self._run = None

    def close(self) -> None:
        self._connection.close()
        if printed := self._connection.printed:
            (self._launch.artifacts / "uart.txt").write_bytes(printed)

    def _run_sample(self, inputs: list[Array]) -> Execution:
        run = self._run or self._start()
        self._run = run if self._launch.job.is_ordered else None
        self._arena.counted.clear()
        with self._blame(inputs):
            outputs = run(inputs)
        counted, measured = self._arena.counted, {}
        if self._held.identity.silicon and counted:
            cycles, active = map(sum, zip(*counted, strict=True))
            measured = {"cycles": cycles, "npu_cycles": active}
        return Execution(outputs, measured, list(self._notes()))

    def _notes(self) -> Iterator[str]:
        board, arena = self._held.identity, self._arena
        self._loading = self._loading or (
            f"It was sent {arena.loaded_bytes:,} of the {arena.layout.place.size:,} bytes of "
            f"streams and weights, at {self._held.address.url}."
        )
        yield f"The board is {board}."
        yield self._loading
        if not board.silicon:
            yield EMULATED
        elif moved := _moved(self._launch, board):
            yield f"The cycles are not those of the job's memory mode: {moved}."
        if kernels := ", ".join(dict.fromkeys(self._launch.program.kernels)):
            yield ON_THE_HOST.format(kernels)
        for trouble in arena.troubles:
            yield f"The board was checked and loaded again during the job, as {trouble}."

    @contextmanager
    def _blame(self, inputs: list[Array] | None = None) -> Iterator[None]:
        """The supervisor checks the board after a failure, and may yet blame the lab."""
        url, job = self._held.address.url, self._launch.job
        try:
            yield
        except TooLarge as error:
            raise Stop("budget", str(error)) from None
        except BoardError as error:
            raise Stop("lab", f"the board at {url} does not work: {error}") from None
        except InUse:
            raise Stop("lab", f"another machine's worker kept the board at {url}") from None
        except OutOfTime:
            raise Stop("internal", OUT_OF_TIME.format(job.timeout_s), kind="out_of_time") from None
        except NpuError as error:
            if inputs is not None and not self._held.identity.silicon:
                # Its NPU is this simulator, which stops too at what it does not model.
                run_from_reset(NUMPY.open(self._launch), inputs)
            raise Fault(str(error)) from None


def _streams(launch: Launch) -> list[Stream]:
    program: Any = launch.program
    if program.format == "tflite":
        parts = [
            (payload, weights, program.planned_bytes, fast if program.fast_scratch else 0)
            for payload, weights, fast in program.npu_operands
        ]
    else:
        if others := {one.backend for one in program.delegates} - {"EthosUBackend"}:
            raise Unsupported(f"a delegate of {min(others)}")
        networks = ((ethosu.load(one.blob), one.blob) for one in program.delegates)
        parts = [
            (one.payload, one.constants, one.scratch_size, ethosu.fast_scratch_used(blob))
            for one, blob in networks
        ]
    return [Stream(*own, header_size=_header_size(own[0])) for own in parts]


def _header_size(payload: bytes) -> int:
    return len(payload) - len(ethosu.read_driver_payload(payload)[1])


@dataclass
class _Delegates:
    """Runs a `.pte`'s delegates, each of which begins with blank scratch memory."""

    arena: BoardArena
    delegates: Sequence[Delegate]
    _loaded: dict[Delegate, "_OnBoard"] = field(default_factory=dict)
    _earlier_calls: int = 0

    def count_inputs(self, delegate: Delegate) -> int:
        """This begins a call."""
        self._earlier_calls = len(self.arena.counted)
        if delegate not in self._loaded:
            index = self.delegates.index(delegate)
            self._loaded[delegate] = _OnBoard(ethosu.load(delegate.blob), self.arena, index)
        return len(self._loaded[delegate].network.inputs)

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        # A call with unwritten inputs is tried several times, and its cycles count once.
        del self.arena.counted[self._earlier_calls :]
        run_ethos_u(self._loaded[delegate], arguments)


@dataclass(frozen=True)
class _OnBoard:
    network: ethosu.Network
    arena: BoardArena
    index: int

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.arena.forget()
        for tensor, array in zip(self.network.inputs, inputs, strict=True):
            self.arena.write_bytes(tensor.offset, array.tobytes(), "an input")
        self.arena.run_in_arena(self.index)
        outputs = self.network.outputs
        return [self.arena.read_bytes(one.offset, one.nbytes, "an output") for one in outputs]
