"""The runner `vulkan`: a program's VGF delegates on Vulkan, and the rest on the host."""

import numpy as np

from oprig.job.targets import Family, served_by
from oprig_simulators import Fault, vulkan
from oprig_simulators.errors import Broken
from oprig_workers.programs.delegates import split_arguments
from oprig_workers.programs.pte import Delegate
from oprig_workers.programs.slot import Slot
from oprig_workers.programs.walker import walk
from oprig_workers.runners.outside import time_left, tool_failures
from oprig_workers.runners.protocol import Execution, Launch
from oprig_workers.runners.vgf_tools import converter_missing


class Vulkan:
    executes = served_by("vulkan")

    def missing(self, family: Family) -> str | None:
        if reason := converter_missing():
            return reason
        try:
            vulkan.probe()
        except Broken as error:
            return str(error)
        return None

    def objection(self, launch: Launch) -> str | None:
        return None

    def run(self, launch: Launch) -> Execution:
        devices = set()

        def run_delegate(delegate: Delegate, arguments: list[Slot]) -> None:
            index = launch.program.delegates.index(delegate)
            (launch.artifacts / f"delegate{index}.vgf").write_bytes(delegate.blob)
            sources, sinks = split_arguments(arguments, *vulkan.arity(delegate.blob))
            inputs = [slot.in_memory_order for slot in sources]
            outcome = vulkan.run(
                delegate.blob,
                inputs,
                timeout_s=time_left(launch),
                workspace=launch.artifacts.parent,
            )
            _copy_out(outcome.outputs, sinks)
            devices.add(outcome.device)

        def count_inputs(delegate: Delegate) -> int:
            return vulkan.arity(delegate.blob)[0]

        with tool_failures():
            outputs = walk(launch.program, launch.inputs, run_delegate, count_inputs)
        notes = [f"The VGF ran on Arm's emulation layer, on {device}." for device in devices]
        return Execution(outputs, notes=notes)


def _copy_out(outputs: list[bytes], sinks: list[Slot]) -> None:
    if len(outputs) != len(sinks):
        raise Fault(f"the VGF names {len(sinks)} outputs, but writes {len(outputs)}")
    for index, (slot, output) in enumerate(zip(sinks, outputs, strict=True)):
        if len(output) != slot.raw.size:
            raise Fault(
                f"output {index} of the VGF has {len(output)} bytes, "
                f"but the program expects {slot.dtype}{slot.shape}"
            )
        slot.raw[:] = np.frombuffer(output, np.uint8)
