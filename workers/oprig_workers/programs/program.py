"""A compiled program, whatever its format, has work for the CPU and blobs for an accelerator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from oprig.job.boards import MemoryKind
from oprig.job.programs import Format
from oprig_simulators import MemoryFault
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

RunSample = Callable[[Sequence[Array]], list[Array]]
"""This runs a loaded program on one sample after another. Its state carries over."""
RunSamples = Callable[[Sequence[Sequence[Array]]], list[list[Array]]]
"""This runs each of a group of samples from the program's initial state.

The first group is of one sample. If a larger one raises a `SimulatorError`, either the program or
one of its samples needs them to be run one by one.
"""


class UnwrittenRead(MemoryFault):
    """The program reads memory that nothing wrote, or that another tensor has overwritten."""


@dataclass(frozen=True)
class Port:
    """Describes an input or output tensor of a program."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    dim_order: tuple[int, ...]
    """The axes lie in memory in this order, the outermost first."""
    dynamic: bool = False
    """Its shape may change, and `shape` is the bound."""
    qparams: QuantParams | None = None
    """Its integers are quantized like this, if the program says so."""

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
    """This is `EthosUBackend`, `TOSABackend` or `VgfBackend`, or `ethos-u` in a `.tflite`."""
    blob: bytes = field(repr=False)


@dataclass(frozen=True)
class DelegateSource:
    """Holds the TOSA graph that a delegate's blob was made from, and its compiler's estimates."""

    tosa: bytes
    """This is empty for a `.tflite`."""
    estimates: dict[str, int] = field(default_factory=dict)
    """The keys are `cycles` and `sram`, which is in bytes."""
    layer_starts: dict[int, dict[int, str]] = field(default_factory=dict)
    """For each command stream, this names the result of the layer that begins at each byte."""
    reports: dict[str, str] = field(default_factory=dict)
    """These are Vela's `summary` and its table of `layers`, as CSV."""
    streams: list[list[list[int]]] = field(default_factory=list)
    """Each command stream is in runs. A run has the offset of its last operation, and then the
    indices of the operators in Vela's input that it computes."""
    errors: list[str] = field(default_factory=list)
    """Vela printed these, and went on."""


class NpuStream(NamedTuple):
    blob: bytes
    """It belongs to the delegate with this blob."""
    npu: NpuConfig
    commands: bytes
    constants: bytes


class CpuCall(NamedTuple):
    """Says how much work one call of a kernel is, or one start of the NPU."""

    kernel: str
    elements: int
    """For a delegate, these are the bytes that the runtime copies."""
    steps: int = 0
    """It has this many MACs, or taps of a pool."""
    is_float: bool = False
    broadcasts: bool = False
    is_delegate: bool = False
    converts_io: bool = False
    """It quantizes an input of the program, or dequantizes an output."""


class RamPart(NamedTuple):
    """Names one part of the RAM that a program needs."""

    name: str
    bytes: int
    place: Literal["planned", "scratch", "fast scratch"]
    estimated: bool = False


class FirmwareNeeds(NamedTuple):
    """Says what loading a program takes, apart from memory."""

    kernels: list[str]
    """Any of its methods calls these on the CPU."""
    misaligned: list[str]
    """Each says what lies at an address that the NPU's driver refuses."""
    has_int16: bool = False
    """A `cortex_m::` kernel converts to or from 16-bit integers."""
    refused: str | None = None
    """This op's kernel refuses its types or shapes as the program is loaded."""


@dataclass(frozen=True)
class BoardMemory:
    """Describes the memory of the Ethos-U board that a program runs on."""

    system_config: str
    memory_mode: str
    compiled_for: str
    """This is the program's memory mode. One that uses no cache also runs on a board with one."""
    arena_cache_size: int
    scratch_pool: int
    fast_scratch: int
    constants_in: MemoryKind = "flash"
    scratch_in: MemoryKind = "sram"


class DelegateExecutor(Protocol):
    """A device executes a program's delegates."""

    def count_inputs(self, delegate: Delegate) -> int: ...

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        """Fills in the outputs, which follow the inputs. Each has its axes in memory order."""


class GroupExecutor(DelegateExecutor, Protocol):
    """A simulator can also execute a delegate on several samples at once."""

    def run_samples(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        """Does what `run` has done for a sample before. The samples lie along each first axis."""


class ArenaExecutor(Protocol):
    """A device executes the streams of a `.tflite`, which all work in its one tensor arena."""

    def run_in_arena(self, index: int) -> None:
        """Runs the delegate that has this index."""

    def read_bytes(self, address: int, length: int, what: str) -> Array: ...

    def write_bytes(self, address: int, data: bytes, what: str) -> None: ...

    def forget(self) -> None:
        """A sample begins, which needs nothing that the arena holds."""


class Program(Protocol):
    @property
    def format(self) -> Format: ...

    @property
    def method(self) -> str | None:
        """Names the method of a `.pte` that is to be run."""

    @property
    def data(self) -> bytes:
        """Returns the file that a board loads."""

    @property
    def inputs(self) -> Sequence[Port | None]:
        """None stands for a plain value, which stays as it was when the model was traced."""

    @property
    def outputs(self) -> Sequence[Port]: ...

    @property
    def delegates(self) -> Sequence[Delegate]: ...

    @property
    def delegate_calls(self) -> Sequence[Delegate]:
        """Lists the delegates as they are called. One may be called twice."""

    @property
    def kernels(self) -> list[str]:
        """Lists the kernel of each call that stays on the CPU, such as `aten::add.out`."""

    @property
    def npu_streams(self) -> Sequence[NpuStream]:
        """Lists the command stream of each call of an Ethos-U."""

    @property
    def cpu_calls(self) -> Sequence[CpuCall]: ...

    @property
    def has_loop(self) -> bool:
        """This is true if the CPU may run some of it many times for one sample."""

    def ram_parts(self, *, taking_turns: bool) -> list[RamPart]:
        """Counts all its methods, which may take turns with their memory.

        This leaves out a `.pte`'s fast scratch, which only its compiler or its commands can tell.
        """

    @property
    def firmware_needs(self) -> FirmwareNeeds: ...

    @property
    def has_state(self) -> bool:
        """This is true if one sample's outputs can depend on the samples before it."""

    def start(self, device: DelegateExecutor) -> RunSample:
        """Loads it on the host, with its delegates on the device."""

    def start_groups(self, device: GroupExecutor) -> RunSamples:
        """Loads it likewise, for samples that share no state."""
