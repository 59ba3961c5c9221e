"""Reads and writes the IFM, IFM2 and OFM: height × width × channels, in up to four tiles."""

from collections.abc import Iterator
from types import EllipsisType
from typing import Any

import numpy as np

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.integers import Values, sign_extend
from oprig_simulators.ethosu.machine import Machine, Read, Shape
from oprig_simulators.ethosu.memory import Region, Span
from oprig_simulators.ethosu.signals import Signal, Step

# The NHCWB16 format keeps channels in bricks of this many.
_BRICK = 16

_ELEMENT_SIZES = {"B8": 1, "B16": 2, "B32": 4, "B64": 8}

_Part = tuple[EllipsisType, slice, slice, slice]


def ofm_shape(machine: Machine) -> Shape:
    """Returns the operation's output shape, before any transposition."""
    size = machine.registers.size
    shape = size("OFM_HEIGHT"), size("OFM_WIDTH"), size("OFM_DEPTH")
    machine.check_size(shape, "the OFM")
    return shape


class FeatureMap:
    """Accesses the feature map that the registers with this prefix describe."""

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine = machine
        self.registers = machine.registers
        self.name = name
        self.precision = f"{name}_PRECISION"
        size = _ELEMENT_SIZES[self.registers.choice(self.precision, "activation_precision")]
        self.signed = self.registers.choice(self.precision, "activation_type") == "SIGNED"
        self.in_bricks = self.registers.choice(self.precision, "activation_format") == "NHCWB16"
        self.bits = 8 * size
        self.alignment = 16 if self.in_bricks else size
        self.dtype: np.dtype[Any] = np.dtype(f"<{'i' if self.signed else 'u'}{size}")

    @property
    def takes_raw_words(self) -> bool:
        """Says whether this is an OFM to which neither the zero point nor the limits apply.

        Inferred: Vela's older compiler leaves those of the 8-bit input in the registers for the
        32-bit steps of SOFTMAX and MEAN. Only if they are ignored do those steps give TFLite
        Micro's results, and the output that Arm publishes for its keyword-spotting model.
        """
        return (
            (self.name, self.bits) == ("OFM", 32)
            and not self.machine.npu.is_u85
            and self.registers.choice("ACTIVATION", "activation_function") == "RELU"
        )

    @property
    def zero_point(self) -> int:
        if self.takes_raw_words:
            return 0
        zero_point = self.registers.number(f"{self.name}_ZERO_POINT")
        if self.signed:
            zero_point = sign_extend(zero_point, 16)
        if zero_point and not self._allows_zero_point(zero_point):
            raise Unsupported(f"a zero point of {zero_point} for an {self.name} of {self.dtype}")
        return zero_point

    def _allows_zero_point(self, value: int) -> bool:
        """This follows Vela's constraints. What the NPU does with any other value is unknown."""
        if not self.machine.npu.is_u85:
            # The zero point of a 32-bit OFM can still shift the index into a table.
            return self.bits < 32 or self.name == "OFM"
        if value == 1 << 15:
            return self.bits == 16
        is_byte = value in (range(-128, 128) if self.signed else range(256))
        return is_byte and (self.bits == 8 or self.name == "OFM")

    def require_bits(self, *modelled: int) -> None:
        if self.bits not in modelled:
            raise Unsupported(f"a {self.bits}-bit {self.name} in this operation")

    def read(self, shape: Shape, *, pointwise: bool = False) -> Signal:
        """Returns the elements, less the zero point."""
        self.machine.check_size(shape, f"the {self.name}")
        if self.is_chained:
            return self.less_zero_point(self._read_chain_buffer(shape))
        region = self.machine.region(f"{self.name}_REGION")
        self._check_blocks()
        spans = []
        for part, span in self.spans(shape):
            region.read(span, f"the {self.name}")
            spans.append((part, span))
            self.machine.reads.append(Read(region, span, pointwise))

        def load() -> Values:
            values = np.empty((region.samples, *shape), np.int64)
            for part, span in spans:
                values[part].reshape(region.samples, *span.shape)[...] = region.each(span)
            return values

        return self.less_zero_point(Signal(load, shape, self._largest))

    def less_zero_point(self, stored: Signal) -> Signal:
        if not (zero_point := self.zero_point):
            return stored
        limits = np.iinfo(self.dtype)
        bound = max(limits.max - zero_point, zero_point - limits.min)
        return stored.then(lambda values: values - zero_point, bound)

    def write(self, values: Signal, *, rearranged: bool) -> Step:
        """Stores the low bits of each value."""
        if self.is_chained:
            if rearranged:
                raise Unsupported("a chained OFM that is transposed or reversed")
            buffer = self.registers.number(f"{self.name}_REGION")
            values, held = self.machine.hold(f"chaining buffer {buffer}", values)
            self.machine.chain_buffers[buffer] = held, self.dtype
            return values.for_effect()
        region = self.machine.region(f"{self.name}_REGION")
        spans = []
        for part, span in self.spans(values.shape):
            region.claim(span, f"the {self.name}")
            spans.append((part, span))
            self._check_in_place(region, span, rearranged)
        self.machine.end_chain()

        def store() -> None:
            computed = values.compute()
            for part, span in spans:
                region.each(span)[...] = computed[part].reshape(len(computed), *span.shape)

        return store

    @property
    def _largest(self) -> int:
        return 1 << (self.bits - self.signed)

    def _check_blocks(self) -> None:
        """Vela 5.2.0 stopped making such blocks, to fix failures on the U85."""
        if self.machine.npu.is_u85 and self.in_bricks:
            block = self.registers.size("OFM_BLK_DEPTH")
            if block % _BRICK and block < self.registers.size("OFM_DEPTH"):
                raise Unsupported(f"blocks of depth {block}, which split the {self.name}'s bricks")

    def _check_in_place(self, region: Region, span: Span, rearranged: bool) -> None:
        """The NPU reads and writes a block at a time, so any other overlap is a race.

        Vela's allocator means to allow no other either (`ReusableIFM` in its live_range.cpp).
        """
        for read in self.machine.reads:
            in_step = read.pointwise and not rearranged and span.addresses_like(read.span)
            if read.region is region and not in_step and span.overlaps(read.span):
                start, end = span.bounds()
                raise Fault(
                    f"the OFM, in bytes {start} to {end} of {region.name}, "
                    "overwrites inputs which other elements need"
                )

    @property
    def is_chained(self) -> bool:
        if not self.machine.npu.is_u85:
            return False
        storage = self.registers.require(self.precision, "activation_storage", "TILE2X2", "CHAINED")
        return storage == "CHAINED"

    def _read_chain_buffer(self, shape: Shape) -> Signal:
        buffer = self.registers.number(f"{self.name}_REGION")
        if buffer not in self.machine.chain_buffers:
            raise Fault(f"the {self.name} reads chaining buffer {buffer}, which nothing wrote")
        (held, held_as), dtype = self.machine.chain_buffers[buffer], self.dtype
        if held.shape != shape or held_as.itemsize != dtype.itemsize:
            raise Unsupported(
                f"a chained {self.name} of {dtype} {shape} from {held_as} {held.shape}"
            )
        return held.then(lambda values: values.astype(dtype).astype(np.int64), self._largest)

    def _tiles(self, height: int, width: int) -> Iterator[tuple[int, range, range]]:
        """Lists the address, rows and columns of each tile. Tiles 1 and 3 are on the right."""
        width0 = min(width, self.registers.size(f"{self.name}_WIDTH0"))
        for side, columns in enumerate((range(width0), range(width0, width))):
            if not columns:
                continue
            upper = min(height, self.registers.size(f"{self.name}_HEIGHT{side}"))
            for tile, rows in ((side, range(upper)), (side + 2, range(upper, height))):
                if rows:
                    yield self.registers.number(f"{self.name}_BASE{tile}"), rows, columns

    def spans(self, shape: tuple[int, ...]) -> Iterator[tuple[_Part, Span]]:
        height, width, depth = shape
        size = self.dtype.itemsize
        stride_y = self.registers.stride(f"{self.name}_STRIDE_Y")
        stride_x = self.registers.stride(f"{self.name}_STRIDE_X")
        if self.in_bricks and stride_x != _BRICK * size:
            raise Unsupported(f"{self.name}_STRIDE_X of {stride_x} in the NHCWB16 format")
        # NHWC ignores the channel stride: it is one brick, as deep as the feature map.
        stride_c = self.registers.stride(f"{self.name}_STRIDE_C") if self.in_bricks else 0
        bricks, rest = divmod(depth, _BRICK) if self.in_bricks else (0, depth)
        alignment = self.alignment
        for stride in (stride_y, stride_x, stride_c):
            if stride % alignment:
                raise Fault(f"the {self.name} has stride {stride}, not a multiple of {alignment}")

        for address, rows, columns in self._tiles(height, width):
            if address % alignment:
                raise Fault(f"the {self.name} starts at {address}, not a multiple of {alignment}")
            area = ..., slice(rows.start, rows.stop), slice(columns.start, columns.stop)
            if bricks:
                counts = len(rows), len(columns), bricks, _BRICK
                span = Span(address, counts, (stride_y, stride_x, stride_c, size), self.dtype)
                yield (*area, slice(0, depth - rest)), span
            if rest:
                address += bricks * stride_c
                strides = stride_y, stride_x, size
                span = Span(address, (len(rows), len(columns), rest), strides, self.dtype)
                yield (*area, slice(depth - rest, depth)), span
