"""Traces the tensors between a program's layers, by running its TOSA graphs.

The program is not changed for this. That the device computes the same shows in its outputs.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from oprig_simulators import tosa
from oprig_simulators.tosa.interpreter import Watch
from oprig_workers.frontends.interface import Group, ProgramUnderTest
from oprig_workers.judging.traced_tensors import FROM_THE_CPU, Trace, TracedTensor
from oprig_workers.programs.delegates import load_tosa, run_tosa, run_tosa_samples
from oprig_workers.programs.program import Delegate, RunSample, RunSamples
from oprig_workers.runners.protocol import Launch
from oprig_workers.tensors.arrays import Array

COPIES = ("CONCAT", "GATHER", "IDENTITY", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE")
QUANTIZED = (np.dtype(np.int8), np.dtype(np.int16))
# A trace keeps every tensor of a group, so these two bound its memory.
KEPT_LAYERS, LARGEST_TO_USUAL = 32, 4


@dataclass(frozen=True)
class Traced:
    trace: Trace
    outputs: list[list[Array]]
    """Each sample has its outputs here."""
    in_integers: bool
    """This is true if the graphs compute no float, and so leave a back end no freedom."""


class Tracer:
    """Acts as the program's device: it runs each delegate's TOSA graph, and records its tensors."""

    def __init__(self, under_test: ProgramUnderTest, launch: Launch) -> None:
        self._under_test, self._graphs, program = under_test, launch.tosa, under_test.program
        self._run: RunSamples = program.start_groups(self)
        if launch.carries_state:
            self._run = partial(_in_turn, program.start(self))
        self._trace, self._in_integers = Trace(), True
        self._sizes: list[int] = []

    def trace(self, group: Group) -> Traced:
        self._trace, self._sizes = Trace(), []
        outputs = list(map(self._under_test.read, self._run(group)))
        return Traced(self._trace, outputs, self._in_integers)

    def elements(self) -> int:
        """Weighs a sample by its usual tensor, unless its largest or their sum is far more."""
        if not (sizes := self._sizes):
            return sys.maxsize
        return max(sum(sizes) // min(len(sizes), KEPT_LAYERS), max(sizes) // LARGEST_TO_USUAL)

    def count_inputs(self, delegate: Delegate) -> int:
        return len(load_tosa(self._graphs[delegate.blob]).inputs)

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        def watched(graph: bytes, inputs: Sequence[Array]) -> list[Array]:
            self._note_call(delegate, [values[np.newaxis] for values in inputs])
            return tosa.run(load_tosa(graph), inputs, watch=self._watch(graph, 1))

        run_tosa(watched, self._graphs[delegate.blob], arguments)

    def run_samples(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        graph = self._graphs[delegate.blob]
        inputs = run_tosa_samples(graph, arguments, self._watch(graph, len(arguments[0])))
        self._note_call(delegate, inputs)

    def _note_call(self, delegate: Delegate, inputs: Sequence[Array]) -> None:
        for values in inputs:
            self._trace.add([FROM_THE_CPU], TracedTensor(values, computed=False))
        origins = self._under_test.origins.get(self._graphs[delegate.blob], {})
        for tensor, cycles in self._under_test.layer_cycles.get(delegate.blob, {}).items():
            for origin in origins.get(tensor, ()):
                self._trace.cycles[origin, tensor] = cycles

    def _watch(self, graph: bytes, count: int) -> Watch:
        origins = self._under_test.origins.get(graph, {})

        def watch(operator: str, tensor: tosa.TensorSpec, values: Array) -> None:
            self._in_integers &= values.dtype.kind in "biu"
            if values.dtype in QUANTIZED and operator != "CONST":
                each = np.broadcast_to(values, (count, *tensor.shape))
                self._trace.add(
                    origins.get(tensor.name, ()), TracedTensor(each, operator not in COPIES)
                )
                self._sizes += [tensor.size] if operator not in COPIES else []

        return watch


def _in_turn(run: RunSample, group: Group) -> list[list[Array]]:
    return list(map(run, group))
