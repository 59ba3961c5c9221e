"""Executes a command stream, one command after another."""

from collections.abc import Callable, Mapping

from oprig_simulators.errors import Fault, SimulatorError, Unsupported
from oprig_simulators.ethosu.commands import Command
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.operations import convolution, dma, elementwise, pooling, resize
from oprig_simulators.ethosu.operations.branch import Branches

_OPERATIONS: dict[str, Callable[[Machine], None]] = {
    "OP_CONV": convolution.convolve,
    "OP_DEPTHWISE": convolution.convolve_depthwise,
    "OP_POOL": pooling.pool,
    "OP_ELEMENTWISE": elementwise.elementwise,
    "OP_RESIZE": resize.resize,
    "OP_DMA_START": dma.transfer,
}

# These order, time or count the work. In a sequential run they change nothing.
WITHOUT_EFFECT = ("OP_DMA_WAIT", "OP_KERNEL_WAIT", "OP_IRQ", "OP_PMU_MASK")


def execute(machine: Machine, commands: Mapping[int, Command]) -> None:
    branches = Branches(machine, commands)
    offset = 0
    while (command := commands.get(offset)) is not None:
        name = command.name
        if name == "OP_STOP":
            return
        machine.registers.latest[name] = command
        following = offset + command.size
        try:
            if name in _OPERATIONS:
                _check_cores(machine)
                _OPERATIONS[name](machine)
            elif name == "OP_BRANCH":
                following = branches.follow(following)
            elif name.startswith("OP_") and name not in (*WITHOUT_EFFECT, "OP_SCALAR"):
                raise Unsupported("this operation")
        except SimulatorError as error:
            label = " ".join((name, *command.choices.values()))
            raise type(error)(f"{label} at byte {offset} of the command stream: {error}") from None
        offset = following
    raise Fault("the command stream ends without OP_STOP")


def _check_cores(machine: Machine) -> None:
    if machine.npu.family == "u65" or "PARALLEL_MODE" in machine.registers.latest:
        mode = "DUAL_CORE_DEPTH" if machine.npu.weight_streams == 2 else "SINGLE_CORE"
        machine.registers.require("PARALLEL_MODE", "parallel_mode", mode)
