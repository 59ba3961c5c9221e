"""Walks a command stream once, and adds up the cycles of each layer's stripes and slices."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from oprig_simulators.ethosu.commands import Command, Repeats, decode_folded
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.operations.dma import shape_of
from oprig_simulators.ethosu.timing.costs import CostModel
from oprig_simulators.ethosu.timing.memories import Memory
from oprig_simulators.ethosu.timing.operations import (
    KINDS,
    WITHOUT_TABLE,
    Operation,
    read_operation,
)
from oprig_simulators.ethosu.timing.timeline import Timeline

_BRICK = 16
# `read_operation` reads no command with one of these in its name.
_IRRELEVANT = ("_BASE", "DMA", "_WAIT", "WIDTH0", "HEIGHT0", "HEIGHT1")


@dataclass
class LayerTiming:
    name: str | None
    operation: Operation
    """This is its first stripe or slice."""
    registers: Mapping[str, Command] = field(repr=False)
    """That one runs with these."""
    computing: float = 0
    waiting: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The memory of each name holds it up for this many more cycles."""
    elements: int = 0
    slices: dict[int, int] = field(default_factory=dict)
    """Each slice of its weights has its count of channels here, under its address."""

    @property
    def cycles(self) -> float:
        return self.computing + sum(self.waiting.values())

    @property
    def bound(self) -> str:
        """Names the memory that holds it up for a tenth of its time, or else `compute`."""
        memory = max(self.waiting, key=self.waiting.__getitem__, default=None)
        return memory if memory and self.waiting[memory] > self.cycles / 10 else "compute"

    @property
    def only_moves(self) -> bool:
        """Vela copies and transposes with a pool of one element that keeps the values."""
        op, registers = self.operation, self.registers
        if op.kind != "pooling" or op.mode == "REDUCE_SUM" or op.y.extent * op.x.extent > 1:
            return False
        scale = registers["OFM_SCALE"].numbers if "OFM_SCALE" in registers else None
        is_scaled = scale and not math.isclose(scale["scale"], 1 << scale["shift"], rel_tol=1e-6)
        has_table = registers["ACTIVATION"].choices["activation_function"] not in WITHOUT_TABLE
        return not (is_scaled or has_table or op.upscale > 1)

    @property
    def ofm_depth(self) -> int:
        return sum(self.slices.values()) or self.operation.ofm.shape[2]


@dataclass(frozen=True)
class StreamTiming:
    cycles: int
    layers: list[LayerTiming]
    has_loop: bool
    """Each command counts once, however often the inputs would have it run."""


def estimate(
    npu: NpuConfig, stream: bytes, regions: Sequence[Memory], names: Mapping[int, str] | None = None
) -> StreamTiming:
    """`regions` has the memory behind each base address.

    `names` has the layer whose operations begin at each byte, where the compiler has told.
    """
    walk = _Walk(npu, regions, names or {})
    for offset, command in decode_folded(npu, stream).items():
        walk.take(offset, command)
    return StreamTiming(math.ceil(walk.timeline.end), [*walk.layers.values()], walk.has_loop)


@cache
def _shapes_operations(command: str) -> bool:
    return not any(part in command for part in _IRRELEVANT)


class _Walk:
    def __init__(self, npu: NpuConfig, regions: Sequence[Memory], names: Mapping[int, str]) -> None:
        self.timeline = Timeline(npu)
        self.layers: dict[Hashable, LayerTiming] = {}
        self.has_loop = False
        self._machine = Machine(npu, regions=())
        self._registers = self._machine.registers
        self._model = CostModel(npu, regions)
        self._cost_of = cache(self._model.of)
        self._names = names
        self._name: str | None = None
        self._key: Hashable = None
        # The decoder gives one object for equal commands, so its identity stands for its fields.
        self._settings: dict[str, int] = {}
        self._operations: dict[Hashable, Operation] = {}
        self._chain: list[Operation] = []
        self._copied_from: dict[tuple[int, int], int] = {}
        self._keys_by_weights: dict[Hashable, Hashable] = {}
        self._next_slice: Hashable = None

    def take(self, offset: int, command: Command | Repeats) -> None:
        if isinstance(command, Repeats):
            self._chain.append(self._operation(command.operation.name))
            self._operate(times=len(command.sources))
            return
        name, registers = command.name, self._registers
        registers.latest[name] = command
        if _shapes_operations(name):
            self._settings[name] = id(command)
        if not name.startswith("OP_"):
            return
        self._name = self._names.get(offset, self._name)
        if name in KINDS:
            op = self._operation(name)
            if not self._chain:
                self._enter_layer(op, offset)
            self._chain.append(op)
            if not op.is_chained:
                self._operate(times=1)
        elif name == "OP_DMA_START":
            self._transfer()
        elif name == "OP_DMA_WAIT":
            self.timeline.wait_for_transfers(registers.number(name))
        elif name == "OP_KERNEL_WAIT":
            self.timeline.wait_for_operations(registers.number(name))
        elif name == "OP_BRANCH":
            self.has_loop |= registers.number(name, "branch_target") <= offset

    def _operation(self, name: str) -> Operation:
        """Most operations differ from an earlier one only in their addresses."""
        key = name, *self._settings.values()
        if key not in self._operations:
            self._operations[key] = read_operation(self._machine, name)
        return self._operations[key]

    def _operate(self, times: int) -> None:
        layer, op = self.layers[self._key], self._chain[0]
        overlaps = layer.elements > 0 and self._registers.number("BLOCKDEP") > 0
        layer.elements += math.prod(op.ofm.shape) * times
        cost = self._cost_of(tuple(self._chain))
        computing, waiting = self.timeline.operate(cost, overlaps=overlaps, times=times)
        layer.computing += computing
        for memory, cycles in waiting.items():
            layer.waiting[memory] += cycles
        self._chain.clear()

    def _transfer(self) -> None:
        registers = self._registers
        source, target = (
            None if registers.choice(name, "region_mode") == "INTERNAL" else registers.number(name)
            for name in ("DMA0_SRC_REGION", "DMA0_DST_REGION")
        )
        self.timeline.transfer(
            self._model.of_dma(source, target, math.prod(shape_of(self._machine)))
        )
        if target is not None:
            self._copied_from[target, registers.number("DMA0_DST")] = registers.number("DMA0_SRC")

    def _enter_layer(self, op: Operation, offset: int) -> None:
        address = self._weights_address(op.weights.region) if op.weights else None
        self._key = (self._name, op.kind) if self._name else self._infer_key(op, offset, address)
        if self._key not in self.layers:
            self.layers[self._key] = LayerTiming(self._name, op, dict(self._registers.latest))
        if address is not None:
            self.layers[self._key].slices[address] = op.ofm.shape[2]

    def _weights_address(self, region: int) -> int:
        """Returns where the weights lie among the constants. A DMA brings their scales first."""
        weights, scales = map(self._registers.number, ("WEIGHT_BASE", "SCALE_BASE"))
        for start in (
            (scales, weights) if region == self._registers.number("SCALE_REGION") else (weights,)
        ):
            if (region, start) in self._copied_from:
                return self._copied_from[region, start] + weights - start
        return weights

    def _infer_key(self, op: Operation, offset: int, weights: int | None) -> Hashable:
        """Stripes have the same weights and zero points. A slice writes on where the last ended."""
        registers, ofm = self._registers, op.ofm
        points = [registers.latest.get(f"{name}_ZERO_POINT") for name in ("IFM", "OFM")]
        zero_points = tuple(point and point.numbers["zero_point"] for point in points)
        looks = op.kind, op.mode, op.y, op.x, ofm.shape[1], ofm.column_stride, zero_points
        if weights is None or ofm.region is None:
            return looks, ofm.shape[2], weights
        base, depth = registers.number("OFM_BASE0"), ofm.shape[2]
        is_slice = self._next_slice == (looks, base)
        if ofm.in_bricks:
            self._next_slice = looks, base + depth // _BRICK * registers.stride("OFM_STRIDE_C")
        else:
            self._next_slice = looks, base + depth * ofm.element_bytes
        return self._keys_by_weights.setdefault((looks, weights), self._key if is_slice else offset)
