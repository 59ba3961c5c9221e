"""Reads from the registers all that an operation's time depends on."""

from typing import NamedTuple

from oprig_simulators.errors import Corrupt
from oprig_simulators.ethosu.feature_map import FeatureMap
from oprig_simulators.ethosu.integers import divide_up
from oprig_simulators.ethosu.machine import Machine, Shape
from oprig_simulators.ethosu.weights.order import U85_MICROBLOCKS

KINDS = {
    "OP_CONV": "convolution",
    "OP_DEPTHWISE": "depthwise",
    "OP_POOL": "pooling",
    "OP_ELEMENTWISE": "elementwise",
    "OP_RESIZE": "resize",
}
WITHOUT_TABLE = ("RELU", "LUT_NONE")
_UNARY = ("LRELU", "ABS", "CLZ", "NOT")
_STREAMS = ("", "1", "2", "3")
# The OFM microblock of one core of a U55 or U65 of so many MACs
_MICROBLOCKS = {32: (1, 1, 4), 64: (1, 1, 8), 128: (1, 2, 8), 256: (2, 2, 8), 512: (2, 2, 8)}


class Operand(NamedTuple):
    """Describes a feature map as one operation sees it."""

    region: int | None
    """This is None for one that stays inside the NPU."""
    shape: Shape
    element_bytes: int
    in_bricks: bool
    column_stride: int


class Window(NamedTuple):
    """Describes the kernel along one axis."""

    extent: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def taps(self) -> int:
        return divide_up(self.extent, self.dilation)

    def inputs_for(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.extent


class Weights(NamedTuple):
    region: int
    encoded_bytes: int
    scale_region: int
    scale_bytes: int
    is_fast: bool
    is_sparse: bool


class Operation(NamedTuple):
    """The stripes of a layer are mostly equal in all of this, so each is costed only once."""

    kind: str
    mode: str
    """This is the pooling or elementwise mode, or a convolution's order of weights."""
    ifms: tuple[Operand, ...]
    ofm: Operand
    block: Shape
    microblock: Shape
    y: Window
    x: Window
    upscale: int
    weights: Weights | None
    wide_accumulators: bool
    has_relu: bool
    is_transposed: bool
    is_chained: bool
    """The next operation takes its OFM block by block, inside the NPU."""

    @property
    def sums_channels(self) -> bool:
        return self.kind == "convolution" or self.mode == "REDUCE_SUM"

    @property
    def ifm_depth(self) -> int:
        return self.ifms[0].shape[2]

    @property
    def macs(self) -> int:
        if self.kind not in ("convolution", "depthwise"):
            return 0
        height, width, depth = self.ofm.shape
        summed = self.ifm_depth if self.sums_channels else 1
        return height * width * depth * self.y.taps * self.x.taps * summed


def read_operation(machine: Machine, name: str) -> Operation:
    registers, kind, is_u85 = machine.registers, KINDS[name], machine.npu.is_u85
    size = registers.size
    height, width, depth = shape = size("OFM_HEIGHT"), size("OFM_WIDTH"), size("OFM_DEPTH")
    y = x = Window()
    upscale, weights = 1, None
    mode = "" if kind in ("convolution", "depthwise") else registers.choice(name)
    if kind == "elementwise":
        ifms = _elementwise_operands(machine, mode, shape)
    elif kind == "resize":
        ifms = [_operand(machine, "IFM", (size("KERNEL_HEIGHT"), size("KERNEL_WIDTH"), depth))]
    elif mode == "NONE":
        ifms = [Operand(None, shape, 1, False, 0)]
    else:
        y, x = _window(machine, "y", "HEIGHT"), _window(machine, "x", "WIDTH")
        upscale = 1 if registers.choice("IFM_UPSCALE") == "NONE" else 2
        rows, columns = (
            divide_up(max(window.inputs_for(outputs) - _padding(machine, sides), 1), upscale)
            for window, outputs, sides in ((y, height, "TOP BOTTOM"), (x, width, "LEFT RIGHT"))
        )
        summed = size("IFM_DEPTH") if kind == "convolution" or mode == "REDUCE_SUM" else depth
        ifms = [_operand(machine, "IFM", (rows, columns, summed))]
        if kind == "convolution":
            mode = registers.choice("KERNEL_STRIDE", "weight_order")
        if kind == "convolution" and is_u85 and registers.number(name, "weights_ifm2"):
            ifms.append(_operand(machine, "IFM2", (height, depth, summed)))
        elif kind != "pooling":
            weights = _weights(machine)
    ofm = _operand(machine, "OFM", shape)
    if (
        is_u85
        and kind != "elementwise"
        and registers.choice("ACC_FORMAT", "acc_output") != "ENABLE"
    ):
        ofm = ofm._replace(region=None)
    transpose = registers.choice("OFM_PRECISION", "activation_transpose") if is_u85 else "HWC"
    return Operation(
        kind=kind,
        mode=mode,
        ifms=tuple(ifms),
        ofm=ofm,
        block=(size("OFM_BLK_HEIGHT"), size("OFM_BLK_WIDTH"), size("OFM_BLK_DEPTH")),
        microblock=_microblock(machine, kind, shape, y),
        y=y,
        x=x,
        upscale=upscale,
        weights=weights,
        wide_accumulators=kind != "elementwise"
        and registers.choice("ACC_FORMAT", "acc_format") in ("I40", "I48"),
        has_relu=weights is not None and _has_relu(machine),
        is_transposed=transpose != "HWC",
        is_chained=_storage(machine, "OFM") == "CHAINED",
    )


def _storage(machine: Machine, name: str) -> str | None:
    is_u85 = machine.npu.is_u85
    return machine.registers.choice(f"{name}_PRECISION", "activation_storage") if is_u85 else None


def _operand(machine: Machine, name: str, shape: Shape) -> Operand:
    registers, feature_map = machine.registers, FeatureMap(machine, name)
    if _storage(machine, name) in ("CHAINED", "NONE"):
        return Operand(None, shape, feature_map.dtype.itemsize, False, 0)
    return Operand(
        region=registers.number(f"{name}_REGION"),
        shape=shape,
        element_bytes=feature_map.dtype.itemsize,
        in_bricks=feature_map.in_bricks,
        column_stride=registers.stride(f"{name}_STRIDE_X"),
    )


def _elementwise_operands(machine: Machine, mode: str, shape: Shape) -> list[Operand]:
    operands = []
    for name in ("IFM",) if mode in _UNARY else ("IFM", "IFM2"):
        axes = _broadcast_axes(machine, name)
        if axes == "SCALAR":
            element_bytes = FeatureMap(machine, name).dtype.itemsize
            operands.append(Operand(None, (1, 1, 1), element_bytes, False, 0))
        else:
            height, width, depth = (
                1 if a in axes else n for a, n in zip("HWC", shape, strict=True)
            )
            operands.append(_operand(machine, name, (height, width, depth)))
    return operands


def _broadcast_axes(machine: Machine, name: str) -> str:
    registers = machine.registers
    if machine.npu.is_u85:
        return registers.choice(f"{name}_BROADCAST").replace("NONE", "")
    if name == "IFM":
        return ""
    if registers.choice("IFM2_BROADCAST", "broadcast_constant") == "ENABLE":
        return "SCALAR"
    modes = {
        axis: registers.choice("IFM2_BROADCAST", f"broadcast_{axis.lower()}") for axis in "HWC"
    }
    return "".join(axis for axis, mode in modes.items() if mode == "ENABLE")


def _has_relu(machine: Machine) -> bool:
    """A ReLU gives nothing under its zero point."""
    registers = machine.registers
    if registers.choice("ACTIVATION", "activation_function") not in WITHOUT_TABLE:
        return False
    return registers.number("ACTIVATION_MIN") == registers.number("OFM_ZERO_POINT")


def _window(machine: Machine, axis: str, size: str) -> Window:
    registers = machine.registers
    low = registers.number("KERNEL_STRIDE", f"stride_{axis}_lsb")
    high = registers.number("KERNEL_STRIDE", f"stride_{axis}_msb")
    dilation = 2 if registers.choice("KERNEL_STRIDE", f"dilation_{axis}") == "X2" else 1
    return Window(registers.size(f"KERNEL_{size}"), 1 + low + 2 * high, dilation)


def _padding(machine: Machine, sides: str) -> int:
    return sum(machine.registers.number(f"IFM_PAD_{side}") for side in sides.split())


def _weights(machine: Machine) -> Weights:
    registers, npu = machine.registers, machine.npu
    is_fast = npu.is_u85 and registers.choice("WEIGHT_FORMAT", "weight_format") == "FWD"
    streams = _STREAMS[: 1 if is_fast else npu.weight_streams]
    scale_streams = _STREAMS[: 1 if npu.is_u85 else npu.weight_streams]
    return Weights(
        region=registers.number("WEIGHT_REGION"),
        encoded_bytes=sum(registers.number(f"WEIGHT{n}_LENGTH") for n in streams),
        scale_region=registers.number("SCALE_REGION"),
        scale_bytes=sum(registers.number(f"SCALE{n}_LENGTH") for n in scale_streams),
        is_fast=is_fast,
        is_sparse=npu.is_u85 and registers.choice("WEIGHT_FORMAT", "weight_sparsity") != "NONE",
    )


def _microblock(machine: Machine, kind: str, ofm: Shape, y: Window) -> Shape:
    macs = machine.npu.macs
    if not machine.npu.is_u85:
        height, width, depth = _MICROBLOCKS[macs]
        # For a single row, the MACs of the second row work on further columns.
        in_a_row = kind == "convolution" and ofm[0] == y.extent == 1 and ofm[1] % 2 == 0
        return (1, height * width, depth) if in_a_row else (height, width, depth)
    if kind in ("elementwise", "resize"):
        return 1, 1, 1
    name = machine.registers.choice("ACC_FORMAT", "microblock")
    if name not in U85_MICROBLOCKS[macs]:
        raise Corrupt(f"an {machine.npu.name} has no microblock {name}")
    return int(name[1]), int(name[3]), U85_MICROBLOCKS[macs][name]
