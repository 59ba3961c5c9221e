"""Executes a command stream, one command after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault, SimulatorError, Unsupported
from oprig_simulators.ethosu.commands import Command, decode
from oprig_simulators.ethosu.integers import Bytes
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Span
from oprig_simulators.ethosu.network import Tensor, load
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


def run(
    blob: bytes, inputs: Sequence[NDArray[Any]], *, fast_scratch_size: int = 384 * 1024
) -> list[Bytes]:
    """Runs a delegate blob on inputs in the delegate's order, and gives each output's bytes."""
    network = load(blob)
    commands = decode(network.hardware, network.command_stream)
    machine = Machine(network, fast_scratch_size)
    _copy_in(machine, network.inputs, inputs)
    _execute(machine, commands)
    return [
        machine.scratch.read_bytes(tensor.offset, tensor.nbytes, f"output {index}").copy()
        for index, tensor in enumerate(network.outputs)
    ]


def _copy_in(machine: Machine, tensors: Sequence[Tensor], inputs: Sequence[NDArray[Any]]) -> None:
    if len(inputs) != len(tensors):
        raise Fault(f"the program takes {len(tensors)} inputs, not {len(inputs)}")
    for index, (tensor, array) in enumerate(zip(tensors, inputs, strict=True)):
        if array.nbytes != tensor.nbytes:
            raise Fault(f"input {index} has {array.nbytes} bytes, not {tensor.nbytes}")
        span = Span.of_bytes(tensor.offset, tensor.nbytes)
        machine.scratch.write(span, np.frombuffer(array.tobytes(), np.uint8), f"input {index}")


def _execute(machine: Machine, commands: Mapping[int, Command]) -> None:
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
