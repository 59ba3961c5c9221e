"""Which scales of a quantized model lose its outputs. The model is evaluated, and not compiled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from oprig.job.criteria import Tolerance
from oprig.protocol.result import QuantizationError
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.quantization import error_of
from oprig_workers.judging.reference import Reference
from oprig_workers.pytorch.forms import Instance
from oprig_workers.pytorch.graphs import DEQUANTIZE, QUANTIZE, Graph, Node, call
from oprig_workers.pytorch.layers import stretches
from oprig_workers.pytorch.tensors import magnitudes, to_numpy


@dataclass(frozen=True)
class Rounded:
    """A tensor that the model quantizes."""

    source: Node | str
    """The node that makes it, or the name of the input or constant that it is."""
    grid: Grid
    peak: float


@dataclass
class Ranges:
    """For one sample."""

    graph: Graph
    instance: Instance
    inputs: Sequence[Array]
    references: Sequence[Reference]
    tolerance: Tolerance
    _peaks: dict[str, float] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> list[Rounded]:
        self._errors(())
        return [
            Rounded(self._source(self.graph.by_name[name]), stretch.grid, self._peaks[name])
            for name, stretch in stretches(self.graph).items()
            if name in self._peaks
        ]

    @cached_property
    def worst_first(self) -> list[Grid]:
        """By the error that rounding to each one alone gives. Tensors may share a grid."""
        grids = dict.fromkeys(tensor.grid for tensor in self.tensors)
        return sorted(
            grids, key=lambda g: -max((e.frobenius for e in self._errors([g])), default=0)
        )

    def passes_without(self, grids: Collection[Grid]) -> bool:
        kept = {tensor.grid for tensor in self.tensors} - set(grids)
        return all(error.passed for error in self._errors(kept))

    def steps_at(self, grids: Collection[Grid]) -> list[str]:
        """Those that give or take these tensors: an 8-bit reader would round them again."""
        nodes = self.graph.nodes
        values = {n.name for n in nodes if n.op == DEQUANTIZE and Grid(*n.args[1:5]) in grids}
        found = [
            node.step
            for stretch in stretches(self.graph).values()
            if stretch.grid in grids or any(values.intersection(n.uses) for n in stretch.nodes)
            for node in stretch.nodes
        ]
        found += [n.step for n in nodes if values.intersection(n.uses) and n.op != QUANTIZE]
        return list(dict.fromkeys(filter(None, found)))

    def _errors(self, rounding: Collection[Grid]) -> list[QuantizationError]:
        """With only these grids in use, and every other activation left in floats."""

        def partly(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
            if node.op == QUANTIZE and not rounding:
                self._peaks[node.name] = float(magnitudes(to_numpy(args[0])).max(initial=0))
            skipped = node.op in (QUANTIZE, DEQUANTIZE) and Grid(*args[1:5]) not in rounding
            # A constant that was stored as integers has no float form to go back to.
            return args[0] if skipped and args[0].is_floating_point() else call(node, args, kwargs)

        results = self.instance.fork().advance(self.inputs, partly)
        errors = (
            error_of(replace(one, values=values, settled=None), None, self.tolerance)
            for reference, values in zip(self.references, results, strict=True)
            if (one := reference.quantized)
        )
        return list(filter(None, errors))

    def _source(self, node: Node) -> Node | str:
        while node.op in (QUANTIZE, DEQUANTIZE):
            if node.uses[0] not in self.graph.by_name:
                return node.uses[0]
            node = self.graph.by_name[node.uses[0]]
        return node
