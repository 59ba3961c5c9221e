"""OP_POOL. With a 1×1 kernel it is also how Vela copies, rescales and looks up tables."""

from collections.abc import Callable

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import (
    EMPTY,
    accumulate,
    global_scale,
    require_elements,
    require_plain_accumulators,
    write_ofm,
)
from oprig_simulators.ethosu.scaling import Scale

_KERNEL_AXES = (2, 3)


def pool(machine: Machine) -> None:
    kernel = Kernel.of(machine)
    if kernel.y.dilation > 1 or kernel.x.dilation > 1:
        raise Unsupported("a dilated pooling kernel")
    _MODES[machine.registers.choice("OP_POOL")](machine, kernel)


def _windows(machine: Machine, kernel: Kernel, padding: int = 0) -> Values:
    # Only the U85's minimum and maximum take words.
    widths = (8, 16, 32) if padding and machine.npu.is_u85 else (8, 16)
    FeatureMap(machine, "IFM").require_bits(*widths)
    if padding:
        machine.registers.require("IFM_UPSCALE", "mode", "NONE", "NEAREST")
    return kernel.windows(kernel.read_ifm(machine, channelwise=True, padding=padding))


def _max(machine: Machine, kernel: Kernel) -> None:
    largest = _windows(machine, kernel, -EMPTY).max(_KERNEL_AXES)
    if machine.npu.is_u85:
        accumulate(machine, largest, np.maximum)
    else:
        # Inferred: the U55 and U65 do not scale a maximum.
        require_plain_accumulators(machine)
        require_elements(largest != -EMPTY)
        write_ofm(machine, largest)


def _min(machine: Machine, kernel: Kernel) -> None:
    accumulate(machine, _windows(machine, kernel, EMPTY).min(_KERNEL_AXES), np.minimum)


def _sum(machine: Machine, kernel: Kernel) -> None:
    accumulate(machine, _windows(machine, kernel).sum(_KERNEL_AXES))


def _average(machine: Machine, kernel: Kernel) -> None:
    if not machine.npu.is_u85 and not kernel.is_padded:
        # Every window is the same size, so Vela puts the division in the OFM scale.
        _sum(machine, kernel)
        return
    require_plain_accumulators(machine)
    if max(kernel.y.extent, kernel.x.extent) > 8:
        raise Unsupported("the NPU's own division for a kernel larger than 8×8")
    # Vela's older compiler turns the global scale off here, and its newer one sets it to 1.
    scaled = (
        machine.npu.is_u85 or machine.registers.choice("OFM_PRECISION", "scale_mode") == "GLOBAL"
    )
    if scaled and not global_scale(machine).is_identity:
        raise Unsupported("an OFM scale after the NPU's own division")
    sums = _windows(machine, kernel).sum(_KERNEL_AXES)
    counts = np.outer(kernel.y.unpadded_taps(), kernel.x.unpadded_taps())[:, :, np.newaxis]
    require_elements(counts > 0)
    # Inferred: halves round away from zero, as in the TOSA and TFLite operators that use this.
    write_ofm(machine, np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)))


def _reduce_sum(machine: Machine, kernel: Kernel) -> None:
    FeatureMap(machine, "IFM").require_bits(8, 16, 32)
    if ofm_shape(machine)[2] != 1:
        raise Unsupported("a sum over channels into more than one channel")
    ifm = kernel.read_ifm(machine, channelwise=False)
    accumulate(machine, kernel.windows(ifm.sum(2, keepdims=True)).sum(_KERNEL_AXES))


def _none(machine: Machine, kernel: Kernel) -> None:
    """Reads no IFM. It passes on what the accumulators start with."""
    accumulate(machine, np.zeros(ofm_shape(machine), np.int64))


def _argmax(machine: Machine, kernel: Kernel) -> None:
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
    windows = _windows(machine, kernel, -EMPTY)
    write_ofm(machine, windows.squeeze(2 if along_x else 3).argmax(2))


_MODES: dict[str, Callable[[Machine, Kernel], None]] = {
    "MAX": _max,
    "MIN": _min,
    "SUM": _sum,
    "AVERAGE": _average,
    "REDUCE_SUM": _reduce_sum,
    "NONE": _none,
    "ARGMAX_X": _argmax,
    "ARGMAX_Y": _argmax,
}
