"""Holds the estimated time of each layer on the NPU, and of each kernel on the CPU."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from oprig.spelling import counted, short_name
from oprig_simulators.ethosu.timing import LayerTiming
from oprig_workers.judging.op_kinds import BOUNDARIES
from oprig_workers.programs.program import CpuCall, NpuStream
from oprig_workers.speed.system import System

POOLS = {"AVERAGE": "average pool", "SUM": "average pool", "MAX": "max pool"}


@dataclass(frozen=True)
class NpuLayer:
    name: str | None
    timing: LayerTiming
    stream: NpuStream
    ms: float

    @property
    def bound(self) -> str:
        return self.timing.bound

    @property
    def op(self) -> str:
        timing, op = self.timing, self.timing.operation
        window, values = f"{op.y.taps}x{op.x.taps}", counted(timing.elements, "value")
        if op.kind == "convolution":
            return f"convolution {window}, {op.ifm_depth:,} to {timing.ofm_depth:,} channels"
        if op.kind == "depthwise":
            return f"depthwise {window}, {counted(timing.ofm_depth, 'channel')}"
        if timing.only_moves:
            return f"copy or transpose of {values}"
        if op.kind == "pooling" and op.mode in POOLS:
            kind = "rescale or table" if window == "1x1" else f"{POOLS[op.mode]} {window}"
            return f"{kind}, {values}"
        return f"{op.kind} {op.mode.lower()}, {values}"

    @property
    def title(self) -> str:
        return f"`{short_name(self.name)}`" if self.name else f"the {self.op}"


@dataclass
class CpuKernel:
    first: CpuCall
    calls: int = 0
    ms: float = 0
    name = None
    bound = "cpu"

    @property
    def op(self) -> str:
        kernel = "starting the NPU" if self.first.is_delegate else self.first.kernel
        return kernel + (f", {self.calls:,} times" if self.calls > 1 else "")

    @property
    def short_name(self) -> str:
        return self.first.kernel.rpartition("::")[2]

    @property
    def is_work(self) -> bool:
        """Any program with floats at its ends quantizes them, and any has to start the NPU."""
        return not (self.first.is_delegate or self.short_name.startswith(BOUNDARIES))


@dataclass
class Profile:
    system: System
    cycles: int = 0
    layers: list[NpuLayer] = field(default_factory=list)
    kernels: list[CpuKernel] = field(default_factory=list)
    has_loop: bool = False
    sram_left: int | None = None
    """The board has this many bytes to spare."""

    @property
    def cpu_ms(self) -> float:
        return sum(kernel.ms for kernel in self.kernels)

    @property
    def ms(self) -> float:
        return self.system.npu_ms(self.cycles) + self.cpu_ms

    @property
    def named_cycles(self) -> dict[bytes, dict[str, int]]:
        """Returns for each delegate's blob the cycles of one call, by Vela's names.

        A change of layout that the model does not name counts for the next layer, or the last.
        """
        found = {}
        for _, call in groupby(self.layers, key=lambda layer: id(layer.stream)):
            layers, cycles = list(call), Counter[str]()
            name = next((one.timing.name for one in reversed(layers) if one.name), None)
            for layer in reversed(layers):
                if name := layer.timing.name if layer.name else name:
                    cycles[name] += int(layer.timing.cycles)
            found[layers[0].stream.blob] = dict(cycles)
        return found
