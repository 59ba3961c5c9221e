"""Moves a delegate's arguments to and from a simulator, as its back end does on a device."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from oprig_simulators import Fault, ethosu, tosa
from oprig_simulators.ethosu.program import Tensor
from oprig_workers.arrays import Array
from oprig_workers.programs.slot import Slot

RunTosa = Callable[[bytes, Sequence[Array]], list[Array]]

ETHOS_U_INPUTS = ("int8", "uint8", "int16", "int32", "bool")


def split_arguments(
    arguments: list[Slot], inputs: int, outputs: int
) -> tuple[list[Slot], list[Slot]]:
    if len(arguments) != inputs + outputs:
        raise Fault(
            f"the delegate has {inputs} inputs and {outputs} outputs, "
            f"but is called with {len(arguments)} tensors"
        )
    return arguments[:inputs], arguments[inputs:]


def run_tosa(simulator: RunTosa, blob: bytes, arguments: list[Slot]) -> None:
    graph = tosa.load(blob)
    sources, sinks = split_arguments(arguments, len(graph.inputs), len(graph.outputs))
    for index, (slot, spec) in enumerate(zip(arguments, graph.inputs + graph.outputs, strict=True)):
        if slot.dtype != spec.dtype or math.prod(slot.shape) != spec.size:
            raise Fault(
                f"argument {index} of the delegate is {slot.dtype}{slot.shape} in the program, "
                f"but {spec.dtype}{list(spec.shape)} in the TOSA graph"
            )
    inputs = [
        slot.in_memory_order.reshape(spec.shape).copy()
        for slot, spec in zip(sources, graph.inputs, strict=True)
    ]
    for slot, output in zip(sinks, simulator(blob, inputs), strict=True):
        slot.raw[:] = np.frombuffer(output.tobytes(), np.uint8)


def run_ethos_u(blob: bytes, arguments: list[Slot], fast_scratch: int) -> None:
    stream = ethosu.load(blob)
    sources, sinks = split_arguments(arguments, len(stream.inputs), len(stream.outputs))
    for index, (slot, wanted) in enumerate(zip(sources, stream.inputs, strict=True)):
        if slot.dtype.name not in ETHOS_U_INPUTS:
            raise Fault(f"the Ethos-U runtime takes no {slot.dtype} input (input {index})")
        if (slot.dtype.itemsize, slot.raw.size) != (wanted.element_size, wanted.nbytes):
            raise Fault(
                f"input {index} of the delegate is {slot.dtype}{slot.shape}, but Vela planned "
                f"{list(wanted.shape)} with elements of {wanted.element_size} bytes"
            )
    outputs = ethosu.run(blob, [slot.raw for slot in sources], fast_scratch_size=fast_scratch)
    for index, (slot, planned) in enumerate(zip(sinks, stream.outputs, strict=True)):
        slot.raw[:] = copied_out(outputs[index], planned, slot, index)


def copied_out(output: Array, planned: Tensor, slot: Slot, index: int) -> Array:
    """The runtime drops the padding of each row, and unpacks 4-bit values to int8."""
    wanted, rows = slot.raw.size, math.prod(planned.shape[:-1])
    if output.size == wanted:
        return output
    if 2 * output.size == wanted and planned.element_size == 1 and slot.dtype == np.int8:
        low_then_high: Array = np.stack([output << 4, output], axis=1).view(np.int8) >> 4
        return low_then_high.view(np.uint8).reshape(-1)
    if output.size < wanted or wanted % rows:
        raise Fault(
            f"output {index} of the delegate has {output.size} bytes, "
            f"but the program expects {slot.dtype}{slot.shape}"
        )
    return output.reshape(rows, -1)[:, : wanted // rows].reshape(-1)
