"""Runs thousands of tiny copies as one. The U55 and U65 transpose a large tensor with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.ethosu.commands import Repeats
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import WRITTEN, Region, Span
from oprig_simulators.ethosu.output import global_scale, to_ofm
from oprig_simulators.ethosu.signals import Signal, Step


@dataclass(frozen=True)
class _Blocks:
    """Addresses one feature map at many places."""

    region: Region
    # At the lowest of them.
    span: Span
    # How many elements further each starts.
    places: Values

    @classmethod
    def at(cls, addresses: Values, feature_map: FeatureMap) -> "_Blocks | None":
        """Returns None if one is in several parts, is misaligned, or reaches outside its region."""
        machine = feature_map.machine
        region = machine.region(f"{feature_map.name}_REGION")
        (_, span), *other_parts = feature_map.spans(ofm_shape(machine))
        if other_parts or (addresses % feature_map.alignment).any():
            return None
        lowest = int(addresses.min())
        places = (addresses - lowest) // span.dtype.itemsize
        blocks = cls(region, span._replace(address=lowest), places)
        start, end = blocks.every_place.bounds()
        if start < 0 or end > len(region.data):
            return None
        region.check(blocks.every_place, f"the {feature_map.name}")
        return blocks

    @property
    def every_place(self) -> Span:
        address, shape, strides, dtype = self.span
        count = int(self.places.max()) + 1
        return Span(address, (count, *shape), (dtype.itemsize, *strides), dtype)

    def each(self) -> NDArray[Any]:
        """Indexed with `places` along its second axis, it gives each sample's blocks."""
        return self.region.each(self.every_place)

    def are_written(self) -> bool:
        if self.region.flags is None:
            return True
        wanted = self.span.in_each_byte(WRITTEN)
        flags = self.every_place.view(self.region.flags)[self.places]
        return bool((flags & wanted == wanted).all())

    def numbered(self) -> Values:
        """Returns the address of each element, counted in elements."""
        address, shape, strides, dtype = self.span
        within = np.tensordot(strides, np.indices(shape), 1).ravel() + address
        return np.add.outer(self.places, within // dtype.itemsize).ravel()


def all_at_once(machine: Machine, repeats: Repeats) -> Step | None:
    """Returns None if they cannot be merged or one may be wrong. Each then runs by itself.

    The operation has just run with the same registers, so only the addresses are left to check.
    """
    ifm, ofm = FeatureMap(machine, "IFM"), FeatureMap(machine, "OFM")
    if not _is_pointwise(machine) or ifm.bits != ofm.bits:
        return None
    sources, targets = _Blocks.at(repeats.sources, ifm), _Blocks.at(repeats.targets, ofm)
    if not sources or not targets or not _are_independent(sources, targets):
        return None
    if not sources.are_written():
        return None
    targets.region.flags_to_set(targets.every_place)[targets.places] = targets.span.in_each_byte(
        WRITTEN
    )

    shape = len(sources.places), *sources.span.shape
    stored = Signal(
        lambda: sources.each()[:, sources.places].astype(np.int64), shape, 1 << ifm.bits
    )
    compute = to_ofm(machine, global_scale(machine).of(ifm.less_zero_point(stored))).compute

    def step() -> None:
        blocks = compute().reshape(-1, len(targets.places), *targets.span.shape)
        targets.each()[:, targets.places] = blocks

    return step


def _is_pointwise(machine: Machine) -> bool:
    """Says whether each element is only scaled and clipped, which no value can make fail."""
    registers, kernel = machine.registers, Kernel.of(machine)
    return (
        all(axis.extent == axis.stride == 1 for axis in (kernel.y, kernel.x))
        and not kernel.is_padded
        and registers.choice("OP_POOL") == "AVERAGE"
        and registers.choice("IFM_UPSCALE") == "NONE"
        and registers.choice("OFM_PRECISION", "scale_mode") == "GLOBAL"
        and registers.choice("ACTIVATION", "activation_function") == "RELU"
    )


def _are_independent(sources: _Blocks, targets: _Blocks) -> bool:
    """Says whether no element is written twice, or both read and written."""
    written = np.sort(targets.numbered())
    if (written[1:] == written[:-1]).any():
        return False
    start, end = sources.every_place.bounds()
    size = targets.span.dtype.itemsize
    if sources.region is not targets.region or end <= written[0] * size:
        return True
    return bool(start > written[-1] * size) or not np.isin(sources.numbered(), written).any()
