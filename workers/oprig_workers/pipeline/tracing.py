"""Traces the tensors between a program's layers, by running its TOSA graphs.

The program is not changed for this. That the device computes the same shows in its outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from oprig_simulators import tosa
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.traced_tensors import FROM_THE_CPU, Trace, TracedTensor
from oprig_workers.programs.delegates import load_tosa, run_tosa
from oprig_workers.programs.program import Delegate, RunSample
from oprig_workers.runners.protocol import Launch
from oprig_workers.tensors.arrays import Array

COPIES = ("CONCAT", "GATHER", "IDENTITY", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE")
QUANTIZED = ("int8", "int16")


@dataclass(frozen=True)
class Traced:
    trace: Trace
    outputs: list[Array]
    in_integers: bool
    """This is true if the graphs compute no float, and so leave a back end no freedom."""


class Tracer:
    """Acts as the program's device: it runs each delegate's TOSA graph, and records its tensors."""

    def __init__(self, under_test: ProgramUnderTest, launch: Launch) -> None:
        self._under_test, self._graphs = under_test, launch.tosa
        ordered = launch.job.is_ordered
        self._session: RunSample | None = under_test.program.start(self) if ordered else None
        self._trace, self._in_integers = Trace(), True

    def trace(self, inputs: Sequence[Array]) -> Traced:
        self._trace = Trace()
        outputs = (self._session or self._under_test.program.start(self))(inputs)
        return Traced(self._trace, self._under_test.read(outputs), self._in_integers)

    def count_inputs(self, delegate: Delegate) -> int:
        return len(load_tosa(self._graphs[delegate.blob]).inputs)

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        graph = self._graphs[delegate.blob]
        run_tosa(self._watched, graph, arguments)
        origins = self._under_test.origins.get(graph, {})
        for tensor, cycles in self._under_test.layer_cycles.get(delegate.blob, {}).items():
            for origin in origins.get(tensor, ()):
                self._trace.cycles[origin, tensor] = cycles

    def _watched(self, graph: bytes, inputs: Sequence[Array]) -> list[Array]:
        origins = self._under_test.origins.get(graph, {})

        def watch(operator: str, name: str, values: Array) -> None:
            self._in_integers &= values.dtype.kind in "biu"
            if values.dtype.name in QUANTIZED and operator != "CONST":
                self._trace.add(origins.get(name, ()), TracedTensor(values, operator not in COPIES))

        for values in inputs:
            self._trace.add([FROM_THE_CPU], TracedTensor(values, computed=False))
        return tosa.run(load_tosa(graph), inputs, watch=watch)
