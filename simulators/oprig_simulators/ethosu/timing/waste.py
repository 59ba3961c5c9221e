"""Finds work that a layer does for nothing: on padded channels, and on zeros in its kernel."""

import math
from typing import Literal, NamedTuple

import numpy as np

from oprig_simulators.errors import SimulatorError
from oprig_simulators.ethosu.commands import Command
from oprig_simulators.ethosu.integers import round_up
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Region
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.timing import units
from oprig_simulators.ethosu.timing.layers import LayerTiming
from oprig_simulators.ethosu.weights import read_weights
from oprig_simulators.ethosu.weights.order import Weights

# Fewer channels than this are a picture's or a head's, which nobody can choose.
_CHOSEN = 8
# Only a kernel that compresses this well can be mostly zeros, so no other is decoded.
_MOST_BITS = 4
_MOST_DECODED = 2**22


class Padding(NamedTuple):
    side: Literal["input", "output"]
    channels: int
    padded: int
    wasted: float
    """This share of the layer's MACs works on padding, on both sides together."""


class Dilation(NamedTuple):
    step: int
    rows: int
    columns: int
    """The model's own kernel has this size."""
    growth: float


def padded_channels(npu: NpuConfig, layer: LayerTiming) -> Padding | None:
    op = layer.operation
    if not op.weights:
        return None
    sides: list[tuple[Literal["input", "output"], int, int]] = [
        ("output", layer.ofm_depth, op.microblock[2])
    ]
    if op.sums_channels:
        sides.append(("input", op.ifm_depth, units.ifm_granule(npu, op)))
    padded = [(side, count, round_up(count, granule)) for side, count, granule in sides]
    if not (padded := [one for one in padded if _CHOSEN < one[1] < one[2]]):
        return None
    used = math.prod(count / whole for _, count, whole in padded)
    return Padding(*min(padded, key=lambda one: one[1] / one[2]), wasted=1 - used)


def hidden_dilation(npu: NpuConfig, layer: LayerTiming, constants: bytes) -> Dilation | None:
    """The NPU dilates only by 2. For more, Vela puts zeros between the kernel's taps."""
    op = layer.operation
    if not op.weights or max(op.y.taps, op.x.taps) < 3:
        return None
    count = op.macs // (op.ofm.shape[0] * op.ofm.shape[1])
    if 8 * op.weights.encoded_bytes > _MOST_BITS * count + 512 or count > _MOST_DECODED:
        return None
    try:
        used = np.any(_first_weights(npu, layer, constants), axis=(2, 3))
    except SimulatorError:
        return None
    gaps = [int(np.gcd.reduce(np.flatnonzero(used.any(axis)))) or 1 for axis in (1, 0)]
    if max(gaps) == 1 or not (used[0].any() and used[-1].any()):
        return None
    rows, columns = ((taps - 1) // gap + 1 for taps, gap in zip(used.shape, gaps, strict=True))
    step = max(gaps[0] * op.y.dilation, gaps[1] * op.x.dilation)
    return Dilation(step, rows, columns, used.size / (rows * columns)) if step > 2 else None


def _first_weights(npu: NpuConfig, layer: LayerTiming, constants: bytes) -> Weights:
    """Reads its first slice from the constants, wherever a DMA would have put it."""
    machine = _Unbounded(npu, [Region.constant("the constants", constants)])
    latest = machine.registers.latest = dict(layer.registers)
    moved = next(iter(layer.slices)) - machine.registers.number("WEIGHT_BASE")
    latest["WEIGHT_REGION"] = Command("WEIGHT_REGION", {"region": 0}, {}, 4)
    for name in latest.keys() & {f"WEIGHT{n}_BASE" for n in ("", 1, 2, 3)}:
        latest[name] = Command(name, {"addr": machine.registers.number(name) + moved}, {}, 8)
    is_depthwise = layer.operation.kind == "depthwise"
    return read_weights(machine, Kernel.of(machine), depthwise=is_depthwise).weights


class _Unbounded(Machine):
    def check_size(self, shape: tuple[int, ...], what: str) -> None:
        """No feature map is read, so the memory need not hold any."""
