"""The runner `vulkan` runs a program's VGF delegates on Vulkan, and the rest on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from oprig.job.targets import Family, served_by
from oprig_simulators import Fault, vulkan
from oprig_simulators.errors import Broken
from oprig_workers.programs.delegates import fill, split_arguments
from oprig_workers.programs.program import Delegate, RunSample
from oprig_workers.runners.external import time_left, tool_failures
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import SampleBySample
from oprig_workers.targets.vgf import converter_missing
from oprig_workers.tensors.arrays import Array, described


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

    def open(self, launch: Launch) -> RunnerSession:
        layer = _Layer(launch)

        def run(program: RunSample, inputs: list[Array]) -> Execution:
            with tool_failures():
                outputs = program(inputs)
            notes = [f"The VGF ran on Arm's emulation layer, on {name}." for name in layer.devices]
            return Execution(outputs, notes=notes)

        return SampleBySample(lambda: partial(run, launch.program.start(layer)))


@dataclass
class _Layer:
    launch: Launch
    devices: set[str] = field(default_factory=set)

    def count_inputs(self, delegate: Delegate) -> int:
        return vulkan.arity(delegate.blob)[0]

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        launch = self.launch
        index = launch.program.delegates.index(delegate)
        (launch.artifacts / f"delegate{index}.vgf").write_bytes(delegate.blob)
        sources, sinks = split_arguments(arguments, *vulkan.arity(delegate.blob))
        outcome = vulkan.run(
            delegate.blob, sources, timeout_s=time_left(launch), workspace=launch.artifacts.parent
        )
        _copy_out(outcome.outputs, sinks)
        self.devices.add(outcome.device)


def _copy_out(outputs: list[bytes], sinks: Sequence[Array]) -> None:
    if len(outputs) != len(sinks):
        raise Fault(f"the VGF names {len(sinks)} outputs, but writes {len(outputs)}")
    for index, (sink, output) in enumerate(zip(sinks, outputs, strict=True)):
        if len(output) != sink.nbytes:
            raise Fault(
                f"output {index} of the VGF has {len(output)} bytes, "
                f"but the program expects {described(sink)}"
            )
        fill(sink, output)
