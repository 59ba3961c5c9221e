"""OP_CONV and OP_DEPTHWISE.

Products go through BLAS in float64, which is exact: operands have at most 17 bits each, and
nothing sums enough of them to reach 53.
"""

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import accumulate
from oprig_simulators.ethosu.weights import read_weights

# Windows are copied out a few rows at a time, since together they can dwarf the IFM.
_BAND_ELEMENTS = 1 << 20


def convolve(machine: Machine) -> None:
    FeatureMap(machine, "IFM").require_bits(8, 16)
    kernel = Kernel.of(machine)
    ifm = kernel.read_ifm(machine, channelwise=False)
    if machine.npu.is_u85 and machine.registers.number("OP_CONV", "weights_ifm2"):
        accumulate(machine, _multiply_by_ifm2(machine, kernel, ifm))
    else:
        accumulate(machine, _multiply_by_weights(machine, kernel, ifm))


def convolve_depthwise(machine: Machine) -> None:
    FeatureMap(machine, "IFM").require_bits(8, 16)
    kernel = Kernel.of(machine)
    ifm = kernel.read_ifm(machine, channelwise=True)
    weights = read_weights(machine, kernel, depthwise=True)[:, :, 0].astype(np.int64)
    accumulate(machine, np.einsum("hwyxc,yxc->hwc", kernel.windows(ifm), weights))


def _multiply_by_weights(machine: Machine, kernel: Kernel, ifm: Values) -> Values:
    height, width, depth = ofm_shape(machine)
    weights = read_weights(machine, kernel, depthwise=False).astype(np.float64).reshape(-1, depth)
    windows = kernel.windows(ifm.astype(np.float64))
    sums = np.empty((height, width, depth), np.int64)
    rows = max(1, _BAND_ELEMENTS // (width * len(weights)))
    for row in range(0, height, rows):
        band = np.ascontiguousarray(windows[row : row + rows]).reshape(-1, len(weights))
        sums[row : row + rows] = (band @ weights).reshape(-1, width, depth)
    return sums


def _multiply_by_ifm2(machine: Machine, kernel: Kernel, ifm: Values) -> Values:
    """A matrix product for each row. Column n of the IFM2 holds the weights of OFM channel n."""
    if kernel.y.extent > 1 or kernel.x.extent > 1:
        raise Unsupported("weights from the IFM2 with a kernel larger than 1×1")
    machine.registers.require("WEIGHT_FORMAT", "weight_format", "SWD")
    machine.registers.require("WEIGHT_FORMAT", "weight_sparsity", "NONE")
    height, _, depth = ofm_shape(machine)
    ifm2 = FeatureMap(machine, "IFM2")
    ifm2.require_bits(FeatureMap(machine, "IFM").bits)
    left = kernel.windows(ifm)[:, :, 0, 0].astype(np.float64)
    right = ifm2.read((height, depth, ifm.shape[2])).astype(np.float64)
    return np.asarray(left @ right.transpose(0, 2, 1), np.int64)
