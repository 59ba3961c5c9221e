"""Executes OP_POOL. With a 1×1 kernel it is also how Vela copies, rescales and looks up tables."""

from collections.abc import Callable

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import (
    EMPTY,
    accumulate,
    global_scale,
    require_elements,
    require_plain_accumulators,
    with_elements,
    write_ofm,
)
from oprig_simulators.ethosu.scaling import Scale
from oprig_simulators.ethosu.signals import Signal, Step

_KERNEL_AXES = (3, 4)


def pool(machine: Machine) -> Step:
    kernel = Kernel.of(machine)
    if kernel.y.dilation > 1 or kernel.x.dilation > 1:
        raise Unsupported("a dilated pooling kernel")
    return _MODES[machine.registers.choice("OP_POOL")](machine, kernel)


def _read(machine: Machine, kernel: Kernel, padding: int = 0) -> Signal:
    # Only the U85's minimum and maximum take words.
    widths = (8, 16, 32) if padding and machine.npu.is_u85 else (8, 16)
    FeatureMap(machine, "IFM").require_bits(*widths)
    if padding:
        machine.registers.require("IFM_UPSCALE", "mode", "NONE", "NEAREST")
    return kernel.read_ifm(machine, channelwise=True, padding=padding)


def _reduce(kernel: Kernel, ifm: Signal, combine: np.ufunc) -> Signal:
    shape = kernel.y.outputs, kernel.x.outputs, ifm.shape[2]
    if kernel.taps == 1 and ifm.shape == shape:
        return ifm
    bound = ifm.bound * kernel.taps if combine is np.add else ifm.bound
    return ifm.then(
        lambda values: combine.reduce(kernel.windows(values), _KERNEL_AXES), bound, shape
    )


def _max(machine: Machine, kernel: Kernel) -> Step:
    largest = _reduce(kernel, _read(machine, kernel, -EMPTY), np.maximum)
    if machine.npu.is_u85:
        return accumulate(machine, largest, np.maximum)
    # Inferred: the U55 and U65 do not scale a maximum.
    require_plain_accumulators(machine)
    return write_ofm(machine, with_elements(largest))


def _min(machine: Machine, kernel: Kernel) -> Step:
    smallest = _reduce(kernel, _read(machine, kernel, EMPTY), np.minimum)
    return accumulate(machine, smallest, np.minimum)


def _sum(machine: Machine, kernel: Kernel) -> Step:
    return accumulate(machine, _reduce(kernel, _read(machine, kernel), np.add))


def _average(machine: Machine, kernel: Kernel) -> Step:
    if not machine.npu.is_u85 and not kernel.is_padded:
        # Every window is the same size, so Vela puts the division in the OFM scale.
        return _sum(machine, kernel)
    require_plain_accumulators(machine)
    if max(kernel.y.extent, kernel.x.extent) > 8:
        raise Unsupported("the NPU's own division for a kernel larger than 8×8")
    # Vela's older compiler turns the global scale off here, and its newer one sets it to 1.
    scaled = (
        machine.npu.is_u85 or machine.registers.choice("OFM_PRECISION", "scale_mode") == "GLOBAL"
    )
    if scaled and not global_scale(machine).is_identity:
        raise Unsupported("an OFM scale after the NPU's own division")
    sums = _reduce(kernel, _read(machine, kernel), np.add)
    counts = np.outer(kernel.y.unpadded_taps(), kernel.x.unpadded_taps())[:, :, np.newaxis]
    require_elements(counts > 0)
    # Inferred: halves round away from zero, as in the TOSA and TFLite operators that use this.
    means = sums.then(lambda x: np.sign(x) * ((2 * np.abs(x) + counts) // (2 * counts)))
    return write_ofm(machine, means)


def _reduce_sum(machine: Machine, kernel: Kernel) -> Step:
    FeatureMap(machine, "IFM").require_bits(8, 16, 32)
    if ofm_shape(machine)[2] != 1:
        raise Unsupported("a sum over channels into more than one channel")
    ifm = kernel.read_ifm(machine, channelwise=False)
    height, width, depth = ifm.shape
    sums = ifm.then(lambda x: x.sum(3, keepdims=True), ifm.bound * depth, (height, width, 1))
    return accumulate(machine, _reduce(kernel, sums, np.add))


def _none(machine: Machine, kernel: Kernel) -> Step:
    """Reads no IFM. It passes on what the accumulators start with."""
    return accumulate(machine, Signal.of(np.zeros(ofm_shape(machine), np.int64)))


def _argmax(machine: Machine, kernel: Kernel) -> Step:
    along_x = machine.registers.choice("OP_POOL") == "ARGMAX_X"
    across = kernel.y if along_x else kernel.x
    if across.extent > 1 or kernel.is_padded:
        raise Unsupported("a padded or two-dimensional kernel")
    require_plain_accumulators(machine)
    # Inferred: the index sits above a 16-bit value in the accumulator. Vela shifts the value out,
    # and nothing says how it is encoded.
    if global_scale(machine) != Scale(1, 16, "TRUNCATE_TO_LOWER"):
        raise Unsupported("an OFM scale that does more than extract the index")
    FeatureMap(machine, "IFM").require_bits(8, 16)
    indices = _read(machine, kernel, -EMPTY).then(
        lambda values: kernel.windows(values).squeeze(3 if along_x else 4).argmax(3),
        kernel.taps,
        ofm_shape(machine),
    )
    return write_ofm(machine, indices)


_MODES: dict[str, Callable[[Machine, Kernel], Step]] = {
    "MAX": _max,
    "MIN": _min,
    "SUM": _sum,
    "AVERAGE": _average,
    "REDUCE_SUM": _reduce_sum,
    "NONE": _none,
    "ARGMAX_X": _argmax,
    "ARGMAX_Y": _argmax,
}
