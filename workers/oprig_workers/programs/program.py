"""A compiled program, whatever its format: work for the CPU, and blobs for an accelerator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from oprig.job.boards import MemoryKind
from oprig.job.programs import Format
from oprig_simulators import Fault
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid

Session = Callable[[Sequence[Array]], list[Array]]
"""Runs a loaded program on one sample after another. Its state carries over."""


class UnwrittenRead(Fault):
    """What the program does depends on memory that does not hold what it takes it for."""


@dataclass(frozen=True)
class Port:
    """An input or output tensor of a program."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    """The axes as they lie in memory, the outermost first."""
    dynamic: bool = False
    """Its shape may change, and `shape` is the bound."""
    grid: Grid | None = None
    """What its integers stand for, where the program says."""

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def takes(self, shape: tuple[int, ...]) -> bool:
        within = len(shape) == len(self.shape) and all(map(int.__le__, shape, self.shape))
        return within if self.dynamic else shape == self.shape


@dataclass(frozen=True)
class Delegate:
    backend: str
    """`EthosUBackend`, `TOSABackend` or `VgfBackend`; in a `.tflite`, `ethos-u`."""
    blob: bytes = field(repr=False)


@dataclass(frozen=True)
class Source:
    """What a delegate's blob was made from, and what its compiler thought of it."""

    tosa: bytes
    """Empty for a `.tflite`."""
    estimates: dict[str, int] = field(default_factory=dict)
    """`cycles`, `npu_cycles`, and the bytes of `sram`."""
    cycles: dict[str, int] = field(default_factory=dict)
    """Those of each operator of the TOSA graph that has some, by the name of its result."""
    reports: dict[str, str] = field(default_factory=dict)
    """Vela's `summary` and its table of `layers`, as CSV."""


class Holding(NamedTuple):
    """A part of the RAM that a program needs."""

    name: str
    bytes: int
    place: Literal["planned", "scratch", "fast scratch"]
    estimated: bool = False


@dataclass(frozen=True)
class Memory:
    """The memory of the Ethos-U board that a program runs on."""

    system_config: str
    memory_mode: str
    compiled_for: str
    """The program's memory mode. One that uses no cache also runs on a board that has one."""
    arena_cache_size: int
    scratch_pool: int
    fast_scratch: int
    constants_in: MemoryKind = "flash"
    scratch_in: MemoryKind = "sram"


class Device(Protocol):
    """What executes a program's delegates."""

    def count_inputs(self, delegate: Delegate) -> int: ...

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        """Fill in the outputs, which follow the inputs. Each has its axes in memory order."""


class Program(Protocol):
    @property
    def format(self) -> Format: ...

    @property
    def method(self) -> str | None:
        """Which of a `.pte`'s methods is to be run."""

    @property
    def data(self) -> bytes:
        """The file that a board loads."""

    @property
    def inputs(self) -> Sequence[Port | None]:
        """None stands for a plain value, which stays as it was when the model was traced."""

    @property
    def outputs(self) -> Sequence[Port]: ...

    @property
    def delegates(self) -> Sequence[Delegate]: ...

    @property
    def delegate_calls(self) -> Sequence[Delegate]:
        """The delegates as they are called. One may be called twice."""

    @property
    def kernels(self) -> list[str]:
        """The kernel of each call that stays on the CPU, such as `aten::add.out`."""

    @property
    def holdings(self) -> list[Holding]:
        """Without a `.pte`'s fast scratch, which only its compiler or its commands can tell."""

    def start(self, device: Device) -> Session:
        """Load it on the host, with its delegates on the device."""
