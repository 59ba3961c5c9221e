"""Finds how much fast scratch memory a command stream needs, without running it."""

from collections.abc import Iterator, Mapping

from oprig_simulators.ethosu.commands import Command, Repeats
from oprig_simulators.ethosu.feature_map import FeatureMap
from oprig_simulators.ethosu.machine import FAST_SCRATCH_REGION, Machine
from oprig_simulators.ethosu.memory import Span
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.operations.dma import destination_of
from oprig_simulators.ethosu.output import stored_shape

_WITH_AN_OFM = ("OP_CONV", "OP_DEPTHWISE", "OP_POOL", "OP_ELEMENTWISE", "OP_RESIZE")


def fast_scratch_extent(npu: NpuConfig, commands: Mapping[int, Command | Repeats]) -> int:
    """Returns one past the highest address that is written. To read any other is a fault."""
    machine = Machine(npu, regions=())
    extent = 0
    for command in commands.values():
        further = 0
        if isinstance(command, Repeats):
            further = int(command.targets.max()) - machine.registers.number("OFM_BASE0")
            command = command.operation
        machine.registers.latest[command.name] = command
        for span in _written_to_fast_scratch(machine, command.name):
            extent = max(extent, span.bounds()[1] + further)
    return extent


def _written_to_fast_scratch(machine: Machine, name: str) -> Iterator[Span]:
    registers = machine.registers
    if name == "OP_DMA_START":
        if (
            registers.choice("DMA0_DST_REGION", "region_mode") == "EXTERNAL"
            and registers.number("DMA0_DST_REGION", "region") == FAST_SCRATCH_REGION
        ):
            yield destination_of(machine)
    elif name in _WITH_AN_OFM:
        if machine.npu.is_u85 and registers.choice("ACC_FORMAT", "acc_output") == "DISABLE":
            return
        ofm = FeatureMap(machine, "OFM")
        if registers.number("OFM_REGION") == FAST_SCRATCH_REGION and not ofm.is_chained:
            yield from (span for _, span in ofm.spans(stored_shape(machine)))
