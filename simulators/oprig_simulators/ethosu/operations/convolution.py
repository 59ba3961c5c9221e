"""Executes OP_CONV and OP_DEPTHWISE.

Products go through BLAS in floats, which is exact while no sum passes the last integer that they
hold. In float64 none can: operands have at most 17 bits each, and too few are summed to reach 53.
"""

from typing import Any

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import accumulate
from oprig_simulators.ethosu.signals import Signal, Step
from oprig_simulators.ethosu.weights import read_weights

# Windows are copied out a few rows at a time, since together they can dwarf the IFM.
_BAND_ELEMENTS = 1 << 20


def convolve(machine: Machine) -> Step:
    FeatureMap(machine, "IFM").require_bits(8, 16)
    kernel = Kernel.of(machine)
    ifm = kernel.read_ifm(machine, channelwise=False)
    if machine.npu.is_u85 and machine.registers.number("OP_CONV", "weights_ifm2"):
        return accumulate(machine, _multiply_by_ifm2(machine, kernel, ifm))
    return accumulate(machine, _multiply_by_weights(machine, kernel, ifm))


def convolve_depthwise(machine: Machine) -> Step:
    FeatureMap(machine, "IFM").require_bits(8, 16)
    kernel = Kernel.of(machine)
    ifm = kernel.read_ifm(machine, channelwise=True)
    weights, gain = read_weights(machine, kernel, depthwise=True)
    exact = _exact_float(ifm.bound * gain)
    height, width, depth = shape = ofm_shape(machine)
    # einsum is slow on few channels, so where columns follow each other, a row counts as channels.
    columns = width if kernel.x.stride == 1 else 1
    taps = weights[:, :, 0].astype(exact, order="C")

    def multiply(values: Values) -> Values:
        windows = kernel.windows(values.astype(exact))
        rows = windows.transpose(0, 1, 3, 4, 2, 5).reshape(
            len(values), height, *taps.shape[:2], -1, columns * depth
        )
        sums = np.einsum("nhyxwc,yxc->nhwc", rows, np.tile(taps, columns))
        return np.asarray(sums, np.int64).reshape(-1, *shape)

    return accumulate(machine, ifm.then(multiply, ifm.bound * gain, shape))


def _exact_float(largest_sum: int) -> type[np.floating[Any]]:
    return np.float32 if largest_sum <= 1 << 24 else np.float64


def _multiply_by_weights(machine: Machine, kernel: Kernel, ifm: Signal) -> Signal:
    height, width, depth = shape = ofm_shape(machine)
    weights, gain = read_weights(machine, kernel, depthwise=False)
    exact = _exact_float(ifm.bound * gain)
    window_size = weights.size // depth

    def multiply(values: Values) -> Values:
        # Converted each time, as floats would take up to four times the memory.
        factors = weights.astype(exact).reshape(window_size, depth)
        windows = kernel.windows(values.astype(exact))
        sums = np.empty((len(values), *shape), np.int64)
        rows = max(1, _BAND_ELEMENTS // (len(values) * width * window_size))
        for row in range(0, height, rows):
            band = np.ascontiguousarray(windows[:, row : row + rows]).reshape(-1, window_size)
            sums[:, row : row + rows] = (band @ factors).reshape(len(values), -1, width, depth)
        return sums

    return ifm.then(multiply, ifm.bound * gain, shape)


def _multiply_by_ifm2(machine: Machine, kernel: Kernel, ifm: Signal) -> Signal:
    """Multiplies matrices for each row. Column n of the IFM2 has the weights of OFM channel n."""
    if kernel.y.extent > 1 or kernel.x.extent > 1:
        raise Unsupported("weights from the IFM2 with a kernel larger than 1×1")
    machine.registers.require("WEIGHT_FORMAT", "weight_format", "SWD")
    machine.registers.require("WEIGHT_FORMAT", "weight_sparsity", "NONE")
    height, _, depth = shape = ofm_shape(machine)
    ifm2 = FeatureMap(machine, "IFM2")
    ifm2.require_bits(FeatureMap(machine, "IFM").bits)
    weights = ifm2.read((height, depth, ifm.shape[2]))
    bound = ifm.bound * weights.bound * ifm.shape[2]
    exact = _exact_float(bound)

    def multiply(left: Values, right: Values) -> Values:
        rows = kernel.windows(left)[..., 0, 0, :].astype(exact)
        return np.asarray(rows @ right.astype(exact).swapaxes(2, 3), np.int64)

    return ifm.join(weights, multiply, bound, shape)
