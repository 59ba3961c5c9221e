"""Computes what a job's outputs should be, for one sample after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig_workers.frontends.pytorch import rounding
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph, GraphInstance
from oprig_workers.frontends.pytorch.graphs import QUANTIZE, FxNode, call
from oprig_workers.frontends.pytorch.layer_table import layer_checks
from oprig_workers.frontends.pytorch.layerwise import LayerwiseReference, Roundings
from oprig_workers.frontends.pytorch.lut import LutEmulator
from oprig_workers.frontends.pytorch.model import JobModule, evaluate
from oprig_workers.frontends.pytorch.parts import find_parts, has_one_unit
from oprig_workers.frontends.pytorch.segments import QuantizedSegment, segments
from oprig_workers.frontends.pytorch.tie_breaking import (
    Decided,
    TieBreaker,
    gives_index,
    is_decision,
)
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.outputs import AS_GOOD_AS_INFINITE
from oprig_workers.judging.reference import (
    Parts,
    QuantizedOutput,
    Reference,
    SampleReferences,
    on_demand,
)
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop
from oprig_workers.tensors.job_data import JobData, reference_to
from oprig_workers.tensors.torch_arrays import magnitudes, to_numpy

# Calibration on values this many times as large leaves next to nothing of an input.
UNLIKE_CALIBRATION = 100


@dataclass(frozen=True)
class QuantizedModel:
    """Holds a model that has been quantized."""

    quantized: FrozenGraph
    rewritten: FrozenGraph | None = None
    """This is the float model after the quantizer's first passes, unless the user quantized it."""
    abs_max: list[Array] | None = None
    """Calibration saw each element of the model's results reach this magnitude."""
    input_abs_max: list[float] | None = None
    """It saw each input reach this magnitude."""


class FloatOracle:
    def __init__(
        self,
        model: JobModule,
        job_data: JobData,
        example_outputs: Sequence[Array],
        *,
        ordered: bool,
    ) -> None:
        """`example_outputs` are what the model gives for the job's own inputs."""
        self._model, self._data, self._example_outputs, self._ordered = (
            model,
            job_data,
            example_outputs,
            ordered,
        )
        self._state: dict[Any, Array] = {}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> SampleReferences:
        job_data = self._data.with_inputs(inputs, self._state)
        originals = evaluate(self._model, job_data) if job_data.samples else self._example_outputs
        returned = len(originals) - len(self._model.writes)
        written = dict(zip((w.at for w in self._model.writes), originals[returned:], strict=True))
        if self._ordered:
            self._state = {at: written[at] for at in self._model.state}
        names = [*[None] * returned, *map(reference_to, written)]
        roundings = on_demand(partial(rounding.of_model, self._model, job_data), len(names))
        noises = on_demand(partial(rounding.spread, self._model, job_data), len(names))
        return SampleReferences(
            [
                Reference(array, writes=name, rounding=moved, noise=noise)
                for array, name, moved, noise in zip(
                    originals, names, roundings, noises, strict=True
                )
            ]
        )


class QuantizedOracle(FloatOracle):
    def __init__(
        self,
        model: JobModule,
        job_data: JobData,
        example_outputs: Sequence[Array],
        calibrated: QuantizedModel,
        *,
        ordered: bool,
    ) -> None:
        super().__init__(model, job_data, example_outputs, ordered=ordered)
        self._calibrated, self._graph = calibrated, calibrated.quantized.graph
        self._segments = segments(self._graph)
        self._quantized = GraphInstance(calibrated.quantized, model)
        self._layerwise_graph = self._quantized.fork()
        self._rewritten = (
            GraphInstance(calibrated.rewritten, model) if calibrated.rewritten else None
        )
        self._floats: dict[str, Array] = {}
        self._decided: dict[str, Decided] = {}
        # A model that came quantized has no float form to run a loop of its own.
        self._float_loop = FeedbackLoop(job_data.feedback if calibrated.rewritten else {})
        self._rounded = {node.uses[0] for node in self._graph.nodes if node.op == QUANTIZE}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> SampleReferences:
        frozen, float_inputs = self._calibrated.quantized, self._float_loop.inputs(inputs)
        in_floats = super().answers(float_inputs, got, trace).references
        self._float_loop.keep([one.original for one in in_floats if one.original is not None])
        rewritten = None
        if self._rewritten:
            rewritten = self._next(self._rewritten).advance(float_inputs, self._keeping)
        layerwise, layers, luts = self._run_layerwise(inputs, trace) if trace else ([], [], {})
        references = [
            replace(
                one, qparams=frozen.all_qparams[n], last_layers=frozen.last_layers[n], noise=None
            )
            for n, one in enumerate(in_floats)
        ]
        if layerwise:
            pairs = zip(references, layerwise, strict=True)
            references = [replace(one, layerwise=candidates) for one, candidates in pairs]
        if rewritten is None:
            # The model came quantized. A perturbation could flip an LSB, so there is no extra atol.
            return SampleReferences([replace(one, rounding=float) for one in references], layers)
        return SampleReferences(self._with_quantized(references, inputs, rewritten, luts), layers)

    def _run_layerwise(
        self, inputs: Sequence[Array], trace: Trace
    ) -> tuple[list[list[Array]], list[LayerCheck], dict[str, QuantizedSegment]]:
        """Returns each output's candidate values, the layers' checks, and the int16 LUTs."""
        before = self._layerwise_graph.fork()
        checker = LayerwiseReference(self._segments, trace, self._floats, past_faults=True)
        results = self._next(self._layerwise_graph).advance(inputs, checker)
        if any(check.wrong for check in checker.checks):
            # No output may be held against what came of a wrong tensor.
            results = before.advance(
                inputs, LayerwiseReference(self._segments, trace, {}, past_faults=False)
            )
        candidates = [
            list(map(to_numpy, r.values)) if isinstance(r, Roundings) else [r] for r in results
        ]
        luts = {name: checker.curves[name] for name in checker.lut_errors}
        return candidates, layer_checks(checker, self._model.plan), luts

    def _with_quantized(
        self,
        references: list[Reference],
        inputs: Sequence[Array],
        rewritten: list[Array],
        luts: dict[str, QuantizedSegment],
    ) -> list[Reference]:
        # The layer-wise check allows for a coarse table, so that counts as quantization error.
        adjust = LutEmulator(luts, TieBreaker(self._graph, self._decided))
        adjusted = self._quantized.fork().advance(inputs, adjust) if self._decided or luts else None
        values = self._next(self._quantized).advance(inputs)
        writes = [*[None] * len(self._graph.outputs), *self._model.writes]
        before = self._data.constants | dict(zip(self._data.fed, inputs, strict=True))
        found = []
        for index, (reference, write) in enumerate(zip(references, writes, strict=True)):
            own, exact = values[index], values[index].dtype.kind in "biu"
            unwritten = (
                write and not reference.qparams and own.tobytes() == before[write.at].tobytes()
            )
            # These are no poor fit: the quantize nodes have changed what the model does.
            changed = unwritten or own.dtype != rewritten[index].dtype
            output = QuantizedOutput(
                rewritten=own if changed else rewritten[index],
                values=own,
                abs_max=self._abs_max(index, rewritten[index], inputs),
                coarsest_lsb=self._calibrated.quantized.coarsest_lsb,
                holds_infinity=self._holds_infinity,
                parts=self._parts[index] if self._parts else None,
                one_unit=index in self._in_one_unit,
                adjusted=adjusted[index] if adjusted and (exact or luts) else None,
                is_index=exact
                and not write
                and gives_index(self._graph, self._graph.outputs[index]),
            )
            waived = bool(unwritten and write and write.returned and write.at in self._data.fed)
            found.append(replace(reference, quantized=output, waived=waived))
        return found

    def _next(self, instance: GraphInstance) -> GraphInstance:
        return instance if self._ordered else instance.fork()

    def _keeping(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = call(node, args, kwargs)
        if node.name in self._rounded and isinstance(result, torch.Tensor):
            self._floats[node.name] = to_numpy(result.float())
        if is_decision(node):
            self._decided[node.name] = tree_map_only(torch.Tensor, torch.clone, args), result
        return result

    def _abs_max(self, index: int, output: Array, inputs: Sequence[Array]) -> Array:
        own, seen = magnitudes(output), (self._calibrated.abs_max or [])[index:][:1]
        input_abs_max = zip(inputs, self._calibrated.input_abs_max or (), strict=False)
        unlike_calibration = any(
            0 < magnitudes(mine).max(initial=0) < peak / UNLIKE_CALIBRATION
            for mine, peak in input_abs_max
        )
        return (
            np.fmax(own, seen[0])
            if seen and seen[0].shape == own.shape and not unlike_calibration
            else own
        )

    @cached_property
    def _parts(self) -> list[Parts | None]:
        return find_parts(self._model, self._data)

    @cached_property
    def _in_one_unit(self) -> set[int]:
        plan = self._model.plan
        return {index for index, value in enumerate(plan.outputs) if has_one_unit(plan, value)}

    @cached_property
    def _holds_infinity(self) -> bool:
        calls = self._model.plan.calls.values()
        given: Any = tree_leaves([[*call.arguments.values()] for call in calls])
        scalars = [np.array(value) for value in given if isinstance(value, float)]
        arrays = (*scalars, *self._data.constants.values())
        return any(
            math.fabs(extreme.reduce(array, None)) >= AS_GOOD_AS_INFINITE
            for array in arrays
            if array.dtype.kind in "fV" and array.size
            for extreme in (np.fmax, np.fmin)
        )
