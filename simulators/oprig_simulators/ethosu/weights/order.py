"""An NPU consumes weights in this order, which follows Vela's weight encoders.

From the outside in, a stream runs over OFM blocks, IFM blocks, sub-kernels, IFM microblocks,
OFM microblocks, taps, steps through the IFM microblock, OFM channels and IFM channels.
"""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import divide_up
from oprig_simulators.ethosu.kernel import Axis, Kernel
from oprig_simulators.ethosu.machine import Machine

Weights = NDArray[np.int16]

# A larger kernel is split into sub-kernels of at most this extent, dilation included.
_SUB_KERNEL = 8


class _Taps(NamedTuple):
    """Describes the kernel along one axis."""

    length: int
    sub_kernel: int
    # Taps that are this far apart come together.
    stride: int

    def ranges(self) -> list[range]:
        starts = range(0, self.length, self.sub_kernel)
        return [range(start, min(start + self.sub_kernel, self.length)) for start in starts]


@dataclass(frozen=True)
class WeightOrder:
    y: _Taps
    x: _Taps
    ofm_depth: int
    ofm_block: int
    ofm_microblock: int
    ifm_depth: int
    ifm_block: int
    ifm_microblock: int
    ifm_step: int
    # Taps come in full groups, each followed by a gap.
    tap_group: int
    tap_gap: int = 0
    # The U85 walks kernel rows and IFM blocks back and forth, and sub-kernels column by column.
    winding: bool = False
    sparse: bool = False

    def for_channels(self, depth: int, block: int, microblock: int) -> "WeightOrder":
        """Returns the order of a stream that holds only some of the OFM channels."""
        if block == 0:
            raise Unsupported(f"an OFM block depth of {self.ofm_block} for several weight streams")
        return dataclasses.replace(
            self, ofm_depth=depth, ofm_block=block, ofm_microblock=microblock
        )

    def stream_length(self) -> int:
        slots = sum(
            self._slots(len(rows) * len(columns))
            for rows, columns in itertools.product(self.y.ranges(), self.x.ranges())
        )
        ofm = _padded_depth(self.ofm_depth, self.ofm_block, self.ofm_microblock)
        return slots * ofm * _padded_depth(self.ifm_depth, self.ifm_block, self.ifm_microblock)

    def arrange(self, stream: Weights) -> Weights:
        """Returns the weights, with the axes kernel row, kernel column, IFM channel, OFM
        channel."""
        if len(stream) != self.stream_length():
            raise Fault(
                f"a weight stream holds {len(stream)} weights, "
                f"but the operation takes {self.stream_length()}"
            )
        if self.sparse and np.count_nonzero(stream.reshape(-1, 4), axis=1).max() > 2:
            raise Fault("weights marked as 2:4 sparse have three or more non-zeros in four")

        # IFM channels are innermost in the stream, so they are quickest to move if they stay so.
        weights = np.empty(
            (self.ofm_depth, self.y.length * self.x.length, self.ifm_depth), np.int16
        )
        whole = self.ifm_depth - self.ifm_depth % self.ifm_block
        sub_kernels = self._sub_kernels()
        position = 0
        for turn, ofm in enumerate(range(0, self.ofm_depth, self.ofm_block)):
            channels = weights[ofm : ofm + self.ofm_block]
            # The whole IFM blocks, and what is left over, each with an axis for the blocks.
            groups = [
                channels[..., :whole].reshape(*channels.shape[:2], -1, self.ifm_block),
                channels[..., np.newaxis, whole:],
            ]
            if self.winding and turn % 2:
                groups = [blocks[:, :, ::-1] for blocks in reversed(groups)]
            for blocks in groups:
                if blocks.size:
                    position += self._fill(blocks, sub_kernels, stream[position:])
        return weights.reshape(
            self.ofm_depth, self.y.length, self.x.length, self.ifm_depth
        ).transpose(1, 2, 3, 0)

    def _fill(self, blocks: Weights, sub_kernels: list[list[int]], stream: Weights) -> int:
        """Fills IFM blocks of one size from the stream, and gives the count that they took."""
        ofm_depth, _, count, ifm_depth = blocks.shape
        ifm_microblocks = divide_up(ifm_depth, self.ifm_microblock)
        ofm_microblocks = divide_up(ofm_depth, self.ofm_microblock)
        padded_ifm = ifm_microblocks * self.ifm_microblock
        padded_ofm = ofm_microblocks * self.ofm_microblock
        all_slots = [self._slots(len(taps)) for taps in sub_kernels]
        taken: int = count * sum(all_slots) * padded_ifm * padded_ofm

        # The channels of one step move as one element.
        rest = stream[:taken].view(f"V{2 * self.ifm_step}").reshape(count, -1)
        for taps, slots in zip(sub_kernels, all_slots, strict=True):
            length = slots * padded_ifm * padded_ofm // self.ifm_step
            own, rest = rest[:, :length], rest[:, length:]
            nested = own.reshape(
                count, ifm_microblocks, ofm_microblocks, slots, -1, self.ofm_microblock
            )
            by_channel = nested.transpose(2, 5, 3, 0, 1, 4).copy().view(np.int16)
            by_slot = by_channel.reshape(padded_ofm, slots, count, padded_ifm)
            used = [tap + tap // self.tap_group * self.tap_gap for tap in range(len(taps))]
            blocks[:, taps] = by_slot[:ofm_depth, used, :, :ifm_depth]
        return taken

    def _slots(self, taps: int) -> int:
        return divide_up(taps, self.tap_group) * (self.tap_group + self.tap_gap)

    def _sub_kernels(self) -> list[list[int]]:
        """Lists for each sub-kernel the row-major index of each tap."""
        ys, xs = self.y.ranges(), self.x.ranges()
        if self.winding:
            return [self._taps(rows, columns) for columns in xs for rows in ys]
        return [self._taps(rows, columns) for rows in ys for columns in xs]

    def _taps(self, rows: range, columns: range) -> list[int]:
        taps = []
        for phase_y, phase_x in itertools.product(range(self.y.stride), range(self.x.stride)):
            for turn, row in enumerate(rows[phase_y :: self.y.stride]):
                along = columns[phase_x :: self.x.stride]
                for column in reversed(along) if self.winding and turn % 2 else along:
                    taps.append(row * self.x.length + column)
        return taps


def _padded_depth(depth: int, block: int, microblock: int) -> int:
    blocks, rest = divmod(depth, block)
    return (blocks * divide_up(block, microblock) + divide_up(rest, microblock)) * microblock


def weight_order(machine: Machine, kernel: Kernel, *, depthwise: bool) -> WeightOrder:
    registers = machine.registers
    registers.require("KERNEL_STRIDE", "decomposition", "D8X8")
    if depthwise:
        registers.require("KERNEL_STRIDE", "weight_order", "DEPTH_FIRST")
    traversal = "DEPTHWISE" if depthwise else registers.choice("KERNEL_STRIDE", "weight_order")
    return (_u85_order if machine.npu.is_u85 else _u55_order)(machine, kernel, traversal)


def _taps(axis: Axis, *, by_phase: bool) -> _Taps:
    return _Taps(axis.taps, _SUB_KERNEL // axis.dilation, axis.stride if by_phase else 1)


def _u55_order(machine: Machine, kernel: Kernel, traversal: str) -> WeightOrder:
    wide = FeatureMap(machine, "IFM").bits == 16
    if traversal == "DEPTHWISE":
        ifm_block, ifm_microblock, tap_group = 1, 1, 4
    elif traversal == "PART_KERNEL_FIRST":
        ifm_block, ifm_microblock, tap_group = 16, 8, 2 if wide else 4
    else:
        ifm_block = ifm_microblock = 16 if wide else 32
        tap_group = 1
    return WeightOrder(
        y=_taps(kernel.y, by_phase=False),
        x=_taps(kernel.x, by_phase=False),
        ofm_depth=ofm_shape(machine)[2],
        ofm_block=machine.registers.size("OFM_BLK_DEPTH"),
        ofm_microblock=4 if machine.npu.macs == 32 else 8,
        ifm_depth=1 if traversal == "DEPTHWISE" else machine.registers.size("IFM_DEPTH"),
        ifm_block=ifm_block,
        ifm_microblock=ifm_microblock,
        ifm_step=min(ifm_microblock, 8),
        tap_group=tap_group,
    )


# The depth of each OFM microblock that a U85 of so many MACs has.
U85_MICROBLOCKS = {
    128: {"U1X2": 8, "U1X1": 16},
    256: {"U1X2": 16, "U1X4": 8, "U2X2": 8},
    512: {"U2X2": 16, "U1X4": 16},
    1024: {"U2X2": 32, "U1X4": 32, "U2X4": 16},
    2048: {"U2X2": 64, "U1X4": 64, "U4X4": 16},
}


def _u85_order(machine: Machine, kernel: Kernel, traversal: str) -> WeightOrder:
    registers, macs = machine.registers, machine.npu.macs
    wide = FeatureMap(machine, "IFM").bits == 16
    sparse = registers.choice("WEIGHT_FORMAT", "weight_sparsity") == "SPARSE_2_4"
    microblocks = U85_MICROBLOCKS[macs]
    ofm_microblock = microblocks[registers.require("ACC_FORMAT", "microblock", *microblocks)]
    ofm_block = registers.size("OFM_BLK_DEPTH")
    if ofm_block % ofm_microblock:
        raise Unsupported(f"an OFM block depth of {ofm_block} in microblocks of {ofm_microblock}")

    tap_gap = 0
    if traversal == "DEPTHWISE":
        registers.require("WEIGHT_FORMAT", "weight_format", "SWD")
        registers.require("WEIGHT_FORMAT", "weight_sparsity", "NONE")
        ifm_block, ifm_microblock, tap_group = 1, 1, 10
        if wide or macs > 256:
            tap_gap = 2 if macs <= 512 else 6
    elif traversal == "PART_KERNEL_FIRST":
        ifm_block = 16
        ifm_microblock = 8 if wide and not sparse else 16
        tap_group = 10 if wide or sparse else 5
    else:
        if sparse:
            ifm_block = 64 if wide else 128
        else:
            ifm_block = 32 if macs <= 256 and ofm_microblock == 16 else 64
        ifm_microblock, tap_group = ifm_block, 1
    return WeightOrder(
        y=_taps(kernel.y, by_phase=traversal != "DEPTH_FIRST"),
        x=_taps(kernel.x, by_phase=traversal != "DEPTH_FIRST"),
        ofm_depth=ofm_shape(machine)[2],
        ofm_block=ofm_block,
        ofm_microblock=ofm_microblock,
        ifm_depth=1 if traversal == "DEPTHWISE" else registers.size("IFM_DEPTH"),
        ifm_block=ifm_block,
        ifm_microblock=ifm_microblock,
        ifm_step=min(ifm_microblock, 16 if sparse else 8),
        tap_group=tap_group,
        tap_gap=tap_gap,
        winding=True,
        sparse=sparse,
    )
