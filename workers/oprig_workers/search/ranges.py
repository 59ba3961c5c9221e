"""Finds the scales that lose a quantized model's outputs. Nothing is compiled for this."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from oprig.job.criteria import Tolerance
from oprig.protocol.result import QuantizationError
from oprig_workers.frontends.pytorch.frozen_graph import GraphInstance
from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, QUANTIZE, FxGraph, FxNode, call
from oprig_workers.frontends.pytorch.segments import segments
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.quantization import error_of
from oprig_workers.judging.reference import Reference
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import magnitudes, to_numpy


@dataclass(frozen=True)
class Rounded:
    """Describes a tensor that the model quantizes."""

    source: FxNode | str
    """This is the node that makes it, or the name of the input or constant that it is."""
    qparams: QuantParams
    peak: float


@dataclass
class Ranges:
    """Examines the quantized tensors of one sample."""

    graph: FxGraph
    instance: GraphInstance
    inputs: Sequence[Array]
    references: Sequence[Reference]
    tolerance: Tolerance
    _peaks: dict[str, float] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> list[Rounded]:
        self._errors(())
        return [
            Rounded(self._source(self.graph.by_name[name]), segment.qparams, self._peaks[name])
            for name, segment in segments(self.graph).items()
            if name in self._peaks
        ]

    @cached_property
    def worst_first(self) -> list[QuantParams]:
        """Sorts the scales by the error that each gives alone. Tensors may share a scale."""
        all_qparams = dict.fromkeys(tensor.qparams for tensor in self.tensors)
        return sorted(
            all_qparams, key=lambda g: -max((e.frobenius for e in self._errors([g])), default=0)
        )

    def passes_without(self, all_qparams: Collection[QuantParams]) -> bool:
        kept = {tensor.qparams for tensor in self.tensors} - set(all_qparams)
        return all(error.passed for error in self._errors(kept))

    def nodes_at(self, all_qparams: Collection[QuantParams]) -> list[str]:
        """Lists the nodes that give or take these tensors, as an 8-bit reader would round again."""
        nodes = self.graph.nodes
        values = {
            n.name for n in nodes if n.op == DEQUANTIZE and QuantParams(*n.args[1:5]) in all_qparams
        }
        found = [
            node.step
            for segment in segments(self.graph).values()
            if segment.qparams in all_qparams
            or any(values.intersection(n.uses) for n in segment.nodes)
            for node in segment.nodes
        ]
        found += [n.step for n in nodes if values.intersection(n.uses) and n.op != QUANTIZE]
        return list(dict.fromkeys(filter(None, found)))

    def _errors(self, rounding: Collection[QuantParams]) -> list[QuantizationError]:
        """Measures the errors with only these scales in use, and other activations in floats."""

        def partly(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
            if node.op == QUANTIZE and not rounding:
                self._peaks[node.name] = float(magnitudes(to_numpy(args[0])).max(initial=0))
            skipped = node.op in (QUANTIZE, DEQUANTIZE) and QuantParams(*args[1:5]) not in rounding
            # A constant that was stored as integers has no float form to go back to.
            return args[0] if skipped and args[0].is_floating_point() else call(node, args, kwargs)

        results = self.instance.fork().advance(self.inputs, partly)
        errors = (
            error_of(replace(one, values=values, adjusted=None), None, self.tolerance)
            for reference, values in zip(self.references, results, strict=True)
            if (one := reference.quantized)
        )
        return list(filter(None, errors))

    def _source(self, node: FxNode) -> FxNode | str:
        while node.op in (QUANTIZE, DEQUANTIZE):
            if node.uses[0] not in self.graph.by_name:
                return node.uses[0]
            node = self.graph.by_name[node.uses[0]]
        return node
