"""Works out what one operation asks of the NPU and of each memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oprig_simulators.errors import Fault
from oprig_simulators.ethosu.integers import divide_up, round_up
from oprig_simulators.ethosu.machine import Shape
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.timing import units
from oprig_simulators.ethosu.timing.memories import Channel, Memory
from oprig_simulators.ethosu.timing.operations import Operand, Operation

_BRICK = 16
_SCALE_BYTES, _SCALE_BUFFER = 10, 256


class Transfer(NamedTuple):
    memory: Memory
    channel: Channel
    bytes: float
    """A burst that is shorter than the memory's counts as a whole one."""


class Cost(NamedTuple):
    compute: float
    """It takes this many cycles if no memory holds it up."""
    busy: dict[Memory, float]
    """It keeps each memory busy for this many cycles."""
    waiting: dict[Memory, float]
    """Its slowest channel to each memory takes this many, which latency can make more."""
    pipeline: float
    """Reading its first block and writing its last take this long."""


class CostModel:
    def __init__(self, npu: NpuConfig, regions: Sequence[Memory]) -> None:
        self._npu, self._regions = npu, regions

    def memory(self, region: int) -> Memory:
        if region >= len(self._regions):
            raise Fault(f"the stream names region {region}, which the runtime does not map")
        return self._regions[region]

    def of_dma(self, source: int | None, target: int | None, length: int) -> Cost:
        """A region of None is the NPU's own memory."""
        ends: list[tuple[int | None, Channel]] = [(source, "dma"), (target, "write")]
        transfers = [
            Transfer(self.memory(region), channel, length)
            for region, channel in ends
            if region is not None
        ]
        latency = 0 if source is None else self.memory(source).read_latency
        return Cost(0, *self._loads(transfers), pipeline=latency)

    def of(self, chain: tuple[Operation, ...]) -> Cost:
        """The operations of a chain take turns at the output unit, beside the first one's MACs."""
        op = chain[0]
        block = _within(op.block, op.ofm.shape)
        ifm_block = self._ifm_block(op, block)
        reading = max(self._block_time(ifm, ifm_block, "ifm") for ifm in op.ifms)
        writing = self._block_time(chain[-1].ofm, block, "write")
        each = sum(units.output_cycles(self._npu, one) for one in chain)
        loads = self._loads([t for one in chain for t in self._transfers(one, block, ifm_block)])
        if op.kind in ("elementwise", "resize"):
            # Four blocks are under way at once.
            issuing = (max(reading, writing) / math.prod(op.block) + each) / 4
            compute = max(each, issuing) * _stored_elements(op.ofm)
            return Cost(compute, *loads, pipeline=0)
        macs, output = units.mac_cycles(self._npu, op, block), each * math.prod(block)
        if op.weights:
            # The output unit waits for each channel's scale and bias.
            latency = self.memory(op.weights.scale_region).read_latency
            output = max(output, latency * block[2] * _SCALE_BYTES / _SCALE_BUFFER)
        blocks = _count(op.ofm.shape, op.microblock) / _count(block, op.microblock)
        issuing = (macs + output + (abs(reading - writing) if blocks > 1 else 0)) / 4
        compute = max(macs, output, issuing) * blocks
        return Cost(compute, *loads, pipeline=reading + min(macs, output) + writing)

    def _ifm_block(self, op: Operation, block: Shape) -> Shape:
        rows, columns = (
            divide_up(
                (outputs - 1) * window.stride + min(window.extent, units.SUB_KERNEL), op.upscale
            )
            for window, outputs in ((op.y, block[0]), (op.x, block[1]))
        )
        if not op.sums_channels:
            return rows, columns, op.block[2]
        depth = units.ifm_block_depth(self._npu, op)
        return rows, columns, depth if self._npu.is_u85 else round_up(min(depth, op.ifm_depth), 8)

    def _transfers(self, op: Operation, block: Shape, ifm_block: Shape) -> Iterator[Transfer]:
        places = _count(op.ofm.shape[:2], block[:2])
        passes = divide_up(op.ofm.shape[2], block[2]) if op.sums_channels else 1
        for index, ifm in enumerate(op.ifms):
            if op.kind in ("elementwise", "resize"):
                # As in Vela, only the U85 keeps a broadcast operand of more than one element.
                is_kept = self._npu.is_u85 or ifm.shape == (1, 1, 1)
                read = _stored_elements(ifm if is_kept else op.ofm)
                yield from self._moving(ifm, op.block, read, "stream")
            elif index:
                again = divide_up(op.ofm.shape[1], block[1])
                yield from self._moving(ifm, ifm_block, _stored_elements(ifm) * again, "stream")
            else:
                rows, columns, _ = _within(ifm_block, ifm.shape)
                one_pass = _stored_elements(ifm._replace(shape=(rows, columns, op.ifm_depth)))
                reads = places * passes * units.sub_kernels(op.y, op.x).total()
                yield from self._moving(ifm, ifm_block, one_pass * reads, "ifm")
        yield from self._moving(op.ofm, op.block, _stored_elements(op.ofm), "write")
        if weights := op.weights:
            # The NPU keeps no weights: it reads them again for each block of rows and columns.
            channel: Channel = "fast weights" if weights.is_fast else "weights"
            yield Transfer(self.memory(weights.region), channel, weights.encoded_bytes * places)
            yield Transfer(
                self.memory(weights.scale_region), "scales", weights.scale_bytes * places
            )

    def _moving(
        self, operand: Operand, block: Shape, elements: int, channel: Channel
    ) -> Iterator[Transfer]:
        if operand.region is None:
            return
        memory, size = self.memory(operand.region), operand.element_bytes
        _, columns, depth = block
        cores = self._npu.weight_streams if channel == "write" else 1
        if operand.in_bricks:
            run = _BRICK * size * columns * cores
        elif operand.column_stride == depth * size and (channel != "write" or depth <= _BRICK):
            run = columns * depth * size
        elif channel == "write":
            run = min(64, _BRICK * size * cores, depth * size)
        else:
            run = depth * size
        # A short burst takes the place of a whole one, but no longer than its own round trip.
        latency = memory.write_latency if channel == "write" else memory.read_latency
        waste = max(min(memory.burst_bytes, run + latency * memory.bytes_per_cycle) / run, 1)
        yield Transfer(memory, channel, elements * size * waste)

    def _block_time(self, operand: Operand, block: Shape, channel: Channel) -> float:
        elements = math.prod(_within(block, operand.shape))
        for memory, _, count in self._moving(operand, block, elements, channel):
            latency = memory.write_latency if channel == "write" else memory.read_latency
            return latency + count / memory.bytes_per_cycle
        return 0

    def _loads(self, transfers: list[Transfer]) -> tuple[dict[Memory, float], dict[Memory, float]]:
        busy: dict[Memory, float] = defaultdict(float)
        channels: dict[tuple[Memory, Channel], float] = defaultdict(float)
        for memory, channel, count in transfers:
            busy[memory] += count / memory.bytes_per_cycle
            channels[memory, channel] += count / memory.channel_rate(self._npu, channel)
        waiting = {
            memory: max(cycles for (own, _), cycles in channels.items() if own is memory)
            for memory in busy
        }
        return dict(busy), waiting


def _within(block: Shape, shape: Shape) -> Shape:
    return min(block[0], shape[0]), min(block[1], shape[1]), min(block[2], shape[2])


def _count(shape: Sequence[int], part: Sequence[int]) -> int:
    return math.prod(map(divide_up, shape, part))


def _stored_elements(operand: Operand) -> int:
    height, width, depth = operand.shape
    return height * width * (round_up(depth, _BRICK) if operand.in_bricks else depth)
