"""The runners `fvp` and `qemu` run a whole program on ExecuTorch's firmware for a Corstone."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from oprig.job.targets import Family, read_target, served_by
from oprig.rules.need import configuration
from oprig_simulators import corstone, ethosu
from oprig_simulators.emulator import installation as emulator
from oprig_workers.messages.stop import Stop
from oprig_workers.runners.external import from_raw, raw_inputs, time_left, tool_failures
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import SampleBySample
from oprig_workers.runners.simulated import NUMPY, check_reads
from oprig_workers.tensors.arrays import Array

Report = tuple[dict[str, int], list[str]]
"""A report has what was measured, and notes."""


class Fvp:
    executes = served_by("fvp")
    # The firmware runs one inference and exits.
    keeps_state = False

    @cached_property
    def _installation(self) -> corstone.Installation:
        return corstone.find(os.environ)

    @property
    def configurations(self) -> list[str]:
        builds = (setup.firmware for setup in self._installation.setups)
        return sorted({configuration(read_target(b.npu), b.memory_mode) for b in builds})

    def missing(self, family: Family) -> str | None:
        return self._installation.problem

    def objection(self, launch: Launch) -> str | None:
        npu = launch.job.canonical_target.npu
        assert npu is not None
        if problem := self._installation.problems.get(npu.name) or _beyond_any_firmware(launch):
            return problem
        misfits = [list(_misfits(setup.firmware, launch)) for setup in self._setups(launch)]
        nearest = min(misfits, key=len)
        return " and ".join(nearest) or None

    def open(self, launch: Launch) -> RunnerSession:
        numpy = NUMPY.open(launch)

        def run(inputs: list[Array]) -> Execution:
            execution = self._boot(replace(launch, inputs=inputs))
            return replace(execution, notes=execution.notes + check_reads(numpy, inputs))

        return SampleBySample(lambda: run)

    def _boot(self, launch: Launch) -> Execution:
        setup = next(
            setup for setup in self._setups(launch) if not any(_misfits(setup.firmware, launch))
        )
        try:
            with tool_failures():
                outcome = corstone.run(
                    setup,
                    launch.program.data,
                    raw_inputs(launch),
                    [port.nbytes for port in launch.program.outputs],
                    log=launch.artifacts / "uart.txt",
                    timeout_s=time_left(launch),
                    # The counters are the NPU's, and a budget must not pass on their zero.
                    count_cycles=self._counts(setup, launch) and bool(launch.program.delegates),
                    workspace=launch.artifacts.parent,
                )
        except corstone.MissingKernel as error:
            raise Stop("no_runner", f"{error}, which its build should have had") from None
        return Execution(from_raw(launch, outcome.outputs), *self._report(setup, outcome))

    def _counts(self, setup: corstone.FvpSetup, launch: Launch) -> bool:
        """A budget in milliseconds takes the estimate where the timing is another board's."""
        memory, firmware = launch.memory, setup.firmware
        assert memory is not None
        timing = firmware.system_config, firmware.memory_mode
        is_alike = timing == (memory.system_config, memory.compiled_for)
        return launch.wants_cycles or (is_alike and launch.job.expect.max_latency_ms is not None)

    def _report(self, setup: corstone.FvpSetup, outcome: corstone.FvpOutcome) -> Report:
        notes = [f"Ran on {setup.executable}, with the firmware {setup.firmware.elf}."]
        if not (counters := outcome.counters):
            return {}, notes
        notes += [f"PMU {name}: {count:,}." for name, count in counters.events.items()]
        # The firmware stops the cycle counter while the NPU is idle.
        return {"cycles": counters.cycles, "npu_cycles": counters.cycles}, notes

    def _setups(self, launch: Launch) -> list[corstone.FvpSetup]:
        npu = launch.job.canonical_target.npu
        setups = self._installation.setups
        return [setup for setup in setups if npu and setup.firmware.board.product == npu.name]


class Qemu(Fvp):
    """The emulator takes an FVP's command line, so only what it is and what it measures differ."""

    executes = served_by("qemu")

    @cached_property
    def _installation(self) -> corstone.Installation:
        return emulator.find(os.environ)

    def objection(self, launch: Launch) -> str | None:
        if launch.wants_cycles:
            return "the job asks for measured cycles, and QEMU counts only instructions"
        return super().objection(launch)

    def _counts(self, setup: corstone.FvpSetup, launch: Launch) -> bool:
        return False

    def _report(self, setup: corstone.FvpSetup, outcome: corstone.FvpOutcome) -> Report:
        note = (
            f"Ran on QEMU, with the firmware {setup.firmware.elf}. "
            "The NPU was oprig's simulator, and not Arm's model or silicon."
        )
        counts = {
            "cpu_instructions": outcome.instructions.whole,
            "inference_instructions": outcome.instructions.inference,
        }
        return {name: count for name, count in counts.items() if count}, [note]


def _beyond_any_firmware(launch: Launch) -> str | None:
    program = launch.program
    if not 1 <= (inputs := len(program.inputs)) <= corstone.MOST_INPUTS:
        return f"the firmware takes 1 to {corstone.MOST_INPUTS} inputs, not {inputs}"
    if any(port and port.dynamic for port in (*program.inputs, *program.outputs)):
        return "the firmware's files hold no shapes, and the program's are dynamic"
    if (first := getattr(program, "first_method", None)) != program.method:
        return f"the firmware runs a program's first method, which is `{first}`"
    return None


def _misfits(firmware: corstone.Firmware, launch: Launch) -> Iterator[str]:
    """Says how the firmware differs from the board that the job describes."""
    memory, npu = launch.memory, launch.job.canonical_target.name
    assert memory is not None
    if firmware.npu != npu:
        yield f"the firmware is for {firmware.npu}, not {npu}"
    if firmware.memory_mode not in (memory.memory_mode, memory.compiled_for):
        yield f"the firmware's memory mode is {firmware.memory_mode}, not {memory.compiled_for}"
    elif firmware.memory_mode != memory.memory_mode:
        streams = (ethosu.load(delegate.blob) for delegate in launch.program.delegates)
        if any(stream.scratch_size > firmware.scratch_pool for stream in streams):
            yield "the firmware has less scratch memory than the program needs"
    elif firmware.scratch_pool < memory.scratch_pool or firmware.fast_scratch < memory.fast_scratch:
        yield "the firmware has less scratch memory than the job's options allow"
    elif launch.wants_cycles and firmware.memory_mode != memory.compiled_for:
        yield f"the firmware has the timing of {firmware.memory_mode}, not {memory.compiled_for}"
    # A system configuration sets the speed of memory, which changes cycles and no output.
    if launch.wants_cycles and firmware.system_config != memory.system_config:
        yield f"the firmware has the timing of {firmware.system_config}, not {memory.system_config}"
    if lacking := sorted({k for k in launch.program.kernels if not firmware.has_kernel(k)}):
        yield f"the firmware has no kernel {', '.join(lacking)}"
