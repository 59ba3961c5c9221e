"""Runs the layer-wise reference on a group of samples, and gives each its own findings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oprig.job.plan import Plan
from oprig_workers.frontends.interface import Group
from oprig_workers.frontends.pytorch.each import Diverges, Each, for_every_sample
from oprig_workers.frontends.pytorch.frozen_graph import GraphInstance, NodeCalls
from oprig_workers.frontends.pytorch.layer_table import layer_checks
from oprig_workers.frontends.pytorch.layerwise import LayerwiseReference, Roundings
from oprig_workers.frontends.pytorch.segments import QuantizedSegment, segments
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.tensors.arrays import Array


class LayerwiseResult(NamedTuple):
    """Holds what the check has found for one sample."""

    candidates: Sequence[list[Array]] = ()
    """Each output may have any of these values."""
    layers: Sequence[LayerCheck] = ()
    luts: Mapping[str, QuantizedSegment] = {}
    """These curves are int16 tables on the device."""


class LayerwiseCheck:
    def __init__(
        self, quantized: GraphInstance, calls: NodeCalls, plan: Plan, *, ordered: bool
    ) -> None:
        self._quantized, self._calls, self._plan, self._ordered = quantized, calls, plan, ordered
        self._segments = segments(quantized.graph)

    def run(self, group: Group, trace: Trace, floats: Mapping[str, Array]) -> list[LayerwiseResult]:
        """Splits the group until the samples of each part are alike enough."""
        try:
            return self._run_together(group, trace, floats)
        except Diverges as split:
            parts = split.parts
        found: dict[int, LayerwiseResult] = {}
        for part in parts:
            own_floats = {name: values[part] for name, values in floats.items()}
            results = self.run([group[n] for n in part], trace.of_samples(part), own_floats)
            found.update(zip(part.tolist(), results, strict=True))
        return [found[number] for number in range(len(group))]

    def _run_together(
        self, group: Group, trace: Trace, floats: Mapping[str, Array]
    ) -> list[LayerwiseResult]:
        before, calls = self._quantized.fork(), self._calls.of(len(group))
        checker = LayerwiseReference(calls, self._segments, trace, floats, past_faults=True)
        quantized = self._quantized if self._ordered else before.fork()
        results = quantized.evaluate(Each.of_inputs(group), checker)
        wrong = [check.wrong for check in checker.checks]
        if wrong and for_every_sample(np.any(wrong, axis=0)):
            # No output may be held against what came of a wrong tensor.
            strict = LayerwiseReference(calls, self._segments, trace, {}, past_faults=False)
            results = before.evaluate(Each.of_inputs(group), strict)
        ways = (one.values if isinstance(one, Roundings) else [one] for one in results)
        outputs = [list(map(calls.arrays, values)) for values in ways]
        luts = {name: checker.curves[name] for name in checker.lut_errors}
        return [
            LayerwiseResult([[each[number] for each in output] for output in outputs], layers, luts)
            for number, layers in enumerate(layer_checks(checker, self._plan))
        ]
