"""Executes a command stream, one command after another, and keeps the steps that it took."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from oprig_simulators.errors import Fault, SimulatorError, Unsupported
from oprig_simulators.ethosu.commands import Command, Repeats
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.operations import convolution, dma, elementwise, pooling, resize
from oprig_simulators.ethosu.operations.branch import Branches
from oprig_simulators.ethosu.operations.repeats import all_at_once
from oprig_simulators.ethosu.signals import Step

# Each checks all that no sample can change, and gives the step that does the rest.
_OPERATIONS: dict[str, Callable[[Machine], Step]] = {
    "OP_CONV": convolution.convolve,
    "OP_DEPTHWISE": convolution.convolve_depthwise,
    "OP_POOL": pooling.pool,
    "OP_ELEMENTWISE": elementwise.elementwise,
    "OP_RESIZE": resize.resize,
    "OP_DMA_START": dma.transfer,
}

# These order, time or count the work. In a sequential run they change nothing.
WITHOUT_EFFECT = ("OP_DMA_WAIT", "OP_KERNEL_WAIT", "OP_IRQ", "OP_PMU_MASK")

# A step holds a few kilobytes, so a longer plan is not worth its memory.
MAX_STEPS = 1 << 15


class Planned(NamedTuple):
    offset: int
    command: Command
    step: Step


class StreamInterpreter:
    def __init__(self, machine: Machine, commands: Mapping[int, Command | Repeats]) -> None:
        self._machine = machine
        self._commands = commands
        self._branches = Branches(machine, commands)
        self._plan: list[Planned] = []

    def run(self) -> list[Planned] | None:
        """Runs one sample. Returns its steps, if any other sample would take the same."""
        offset = 0
        while (command := self._commands.get(offset)) is not None:
            if isinstance(command, Repeats):
                offset = self._repeat(offset, command)
            elif command.name == "OP_STOP":
                return self._plan if self._machine.is_repeatable else None
            else:
                offset = self._execute(offset, command)
        raise Fault("the command stream ends without OP_STOP")

    def _execute(self, offset: int, command: Command) -> int:
        """Returns the offset of the next command."""
        machine, name = self._machine, command.name
        machine.registers.latest[name] = command
        following = offset + command.size
        try:
            if name in _OPERATIONS:
                _check_cores(machine)
                self._take(Planned(offset, command, _OPERATIONS[name](machine)))
            elif name == "OP_BRANCH":
                machine.is_repeatable = False
                following = self._branches.follow(following)
            elif name.startswith("OP_") and name not in (*WITHOUT_EFFECT, "OP_SCALAR"):
                raise Unsupported("this operation")
        except SimulatorError as error:
            raise _located(error, offset, command) from None
        return following

    def _repeat(self, offset: int, repeats: Repeats) -> int:
        if step := all_at_once(self._machine, repeats):
            self._take(Planned(offset, repeats.operation, step))
        else:
            for at, command in repeats.commands():
                self._execute(offset + at, command)
        return offset + repeats.size

    def _take(self, planned: Planned) -> None:
        planned.step()
        if len(self._plan) == MAX_STEPS:
            self._machine.is_repeatable = False
        if self._machine.is_repeatable:
            self._plan.append(planned)


def replay(plan: list[Planned]) -> None:
    for offset, command, step in plan:
        try:
            step()
        except SimulatorError as error:
            raise _located(error, offset, command) from None


def _located(error: SimulatorError, offset: int, command: Command) -> SimulatorError:
    label = " ".join((command.name, *command.choices.values()))
    return type(error)(f"{label} at byte {offset} of the command stream: {error}")


def _check_cores(machine: Machine) -> None:
    if machine.npu.family == "u65" or "PARALLEL_MODE" in machine.registers.latest:
        mode = "DUAL_CORE_DEPTH" if machine.npu.weight_streams == 2 else "SINGLE_CORE"
        machine.registers.require("PARALLEL_MODE", "parallel_mode", mode)
