"""Moves a delegate's arguments to and from a simulator, as its back end does on a device."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from oprig_simulators import Fault, ethosu, tosa
from oprig_simulators.ethosu.network import ScratchTensor
from oprig_simulators.tosa.interpreter import Watch
from oprig_workers.programs.program import Program
from oprig_workers.tensors.arrays import Array, described

RunTosa = Callable[[bytes, Sequence[Array]], list[Array]]

ETHOS_U_INPUTS = ("int8", "uint8", "int16", "int32", "bool")

# Each sample of a data set asks for the same few graphs.
load_tosa = lru_cache(maxsize=4)(tosa.load)


def fast_scratch_of(program: Program) -> int:
    """The delegates take turns with the fast scratch, so the largest decides."""
    blobs = (d.blob for d in program.delegates if d.backend == "EthosUBackend")
    return max(map(ethosu.fast_scratch_used, blobs), default=0)


def largest_tensor(blob: bytes) -> int:
    """Counts the elements of the largest tensor that a TOSA graph computes."""
    nodes = (node for block in load_tosa(blob).blocks.values() for node in block.nodes)
    return max((node.output.size for node in nodes if node.inputs and node.outputs), default=0)


def split_arguments(
    arguments: Sequence[Array], inputs: int, outputs: int
) -> tuple[Sequence[Array], Sequence[Array]]:
    if len(arguments) != inputs + outputs:
        raise Fault(
            f"the delegate has {inputs} inputs and {outputs} outputs, "
            f"but is called with {len(arguments)} tensors"
        )
    return arguments[:inputs], arguments[inputs:]


def fill(sink: Array, data: bytes) -> None:
    sink[...] = np.frombuffer(data, sink.dtype).reshape(sink.shape)


def run_tosa(simulator: RunTosa, blob: bytes, arguments: Sequence[Array]) -> None:
    graph = load_tosa(blob)
    sources, sinks = split_arguments(arguments, len(graph.inputs), len(graph.outputs))
    specs = graph.inputs + graph.outputs
    for index, (array, spec) in enumerate(zip(arguments, specs, strict=True)):
        if (array.dtype, array.size) != (spec.dtype, spec.size):
            raise Fault(
                f"argument {index} of the delegate is {described(array)} in the program, "
                f"but {spec.dtype}{list(spec.shape)} in the TOSA graph"
            )
    inputs = [array.reshape(spec.shape).copy() for array, spec in zip(sources, specs, strict=False)]
    for sink, output in zip(sinks, simulator(blob, inputs), strict=True):
        fill(sink, output.tobytes())


def run_tosa_samples(
    blob: bytes, arguments: Sequence[Array], watch: Watch | None = None
) -> list[Array]:
    """`run_tosa` has checked these arguments for an earlier sample. Returns the graph's inputs."""
    graph = load_tosa(blob)
    pairs = zip(arguments, graph.inputs, strict=False)
    inputs = [array.reshape(len(array), *spec.shape).copy() for array, spec in pairs]
    outputs = tosa.run_samples(graph, inputs, watch=watch)
    for sink, output in zip(arguments[len(inputs) :], outputs, strict=True):
        sink[...] = output.reshape(sink.shape)
    return inputs


class LoadedNetwork(Protocol):
    """The simulator or a board holds this."""

    @property
    def network(self) -> ethosu.Network: ...

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Returns each output's bytes."""


def run_ethos_u(session: LoadedNetwork, arguments: Sequence[Array]) -> None:
    stream = session.network
    sources, sinks = split_arguments(arguments, len(stream.inputs), len(stream.outputs))
    for index, (array, wanted) in enumerate(zip(sources, stream.inputs, strict=True)):
        if array.dtype.name not in ETHOS_U_INPUTS:
            raise Fault(f"the Ethos-U runtime takes no {array.dtype} input (input {index})")
        if (array.itemsize, array.nbytes) != (wanted.element_size, wanted.nbytes):
            raise Fault(
                f"input {index} of the delegate is {described(array)}, but Vela planned "
                f"{list(wanted.shape)} with elements of {wanted.element_size} bytes"
            )
    outputs = session.run(sources)
    for index, (sink, planned) in enumerate(zip(sinks, stream.outputs, strict=True)):
        fill(sink, copied_out(outputs[index], planned, sink, index).tobytes())


def run_ethos_u_samples(session: ethosu.Session, arguments: Sequence[Array]) -> None:
    """`run_ethos_u` has checked these arguments for an earlier sample."""
    count, stream = len(arguments[0]), session.network
    outputs = session.run_samples(arguments[: len(stream.inputs)], count)
    for index, sinks in enumerate(arguments[len(stream.inputs) :]):
        rows = (
            copied_out(row, stream.outputs[index], sinks[0, ...], index) for row in outputs[index]
        )
        fill(sinks, b"".join(row.tobytes() for row in rows))


def copied_out(output: Array, planned: ScratchTensor, sink: Array, index: int) -> Array:
    """The runtime drops the padding of each row, and unpacks 4-bit values to int8."""
    wanted, rows = sink.nbytes, math.prod(planned.shape[:-1])
    if output.size == wanted:
        return output
    if 2 * output.size == wanted and planned.element_size == 1 and sink.dtype == np.int8:
        low_then_high: Array = np.stack([output << 4, output], axis=1).view(np.int8) >> 4
        return low_then_high.view(np.uint8).reshape(-1)
    if output.size < wanted or wanted % rows:
        raise Fault(
            f"output {index} of the delegate has {output.size} bytes, "
            f"but the program expects {described(sink)}"
        )
    return output.reshape(rows, -1)[:, : wanted // rows].reshape(-1)
