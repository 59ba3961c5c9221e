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
from oprig_workers.judging.reference import Answers, Parts, Quantized, Reference, on_demand
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData, reference_to
from oprig_workers.tensors.torch_arrays import magnitudes, to_numpy

# Calibration on values this many times as large leaves next to nothing of an input.
UNLIKE_CALIBRATION = 100


@dataclass(frozen=True)
class Calibrated:
    """Holds a model that has been quantized."""

    quantized: FrozenGraph
    rewritten: FrozenGraph | None = None
    """This is the float model after the quantizer's first passes, unless the user quantized it."""
    reach: list[Array] | None = None
    """Calibration saw each element of the model's results reach this magnitude."""
    peaks: list[float] | None = None
    """It saw each input reach this magnitude."""


class FloatOracle:
    def __init__(
        self, model: JobModule, job_data: JobData, first: Sequence[Array], *, ordered: bool
    ) -> None:
        """`first` is what the model gives for the job's own inputs."""
        self._model, self._data, self._first, self._ordered = model, job_data, first, ordered
        self._state: dict[Any, Array] = {}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> Answers:
        job_data = self._data.with_inputs(inputs, self._state)
        originals = evaluate(self._model, job_data) if job_data.samples else self._first
        returned = len(originals) - len(self._model.writes)
        written = dict(zip((w.at for w in self._model.writes), originals[returned:], strict=True))
        if self._ordered:
            self._state = {at: written[at] for at in self._model.state}
        names = [*[None] * returned, *map(reference_to, written)]
        roundings = on_demand(partial(rounding.of_model, self._model, job_data), len(names))
        noises = on_demand(partial(rounding.spread, self._model, job_data), len(names))
        return Answers(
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
        first: Sequence[Array],
        calibrated: Calibrated,
        *,
        ordered: bool,
    ) -> None:
        super().__init__(model, job_data, first, ordered=ordered)
        self._calibrated, self._graph = calibrated, calibrated.quantized.graph
        self._segments = segments(self._graph)
        self._plain = GraphInstance(calibrated.quantized, model)
        self._following = self._plain.fork()
        self._rewritten = (
            GraphInstance(calibrated.rewritten, model) if calibrated.rewritten else None
        )
        self._floats: dict[str, Array] = {}
        self._decided: dict[str, Decided] = {}
        self._rounded = {node.uses[0] for node in self._graph.nodes if node.op == QUANTIZE}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> Answers:
        frozen, plain = self._calibrated.quantized, super().answers(inputs, got, trace).references
        rewritten = None
        if self._rewritten:
            rewritten = self._next(self._rewritten).advance(inputs, self._keeping)
        followed, layers, curves = self._follow(inputs, trace) if trace else ([], [], {})
        references = [
            replace(
                one, qparams=frozen.all_qparams[n], last_layers=frozen.last_layers[n], noise=None
            )
            for n, one in enumerate(plain)
        ]
        if followed:
            pairs = zip(references, followed, strict=True)
            references = [replace(one, followed=ways) for one, ways in pairs]
        if rewritten is None:
            # It came quantized. A nudge would cross an LSB, which is no float's rounding.
            return Answers([replace(one, rounding=float) for one in references], layers)
        return Answers(self._with_quantized(references, inputs, rewritten, curves), layers)

    def _follow(
        self, inputs: Sequence[Array], trace: Trace
    ) -> tuple[list[list[Array]], list[LayerCheck], dict[str, QuantizedSegment]]:
        """Returns each output's values, the layers, and the curves that the device has tables
        for."""
        before = self._following.fork()
        follower = LayerwiseReference(self._segments, trace, self._floats, past_faults=True)
        results = self._next(self._following).advance(inputs, follower)
        if any(check.wrong for check in follower.checks):
            # No output may be held against what came of a wrong tensor.
            results = before.advance(
                inputs, LayerwiseReference(self._segments, trace, {}, past_faults=False)
            )
        ways = [list(map(to_numpy, r.values)) if isinstance(r, Roundings) else [r] for r in results]
        curves = {name: follower.curves[name] for name in follower.lut_errors}
        return ways, layer_checks(follower, self._model.plan), curves

    def _with_quantized(
        self,
        references: list[Reference],
        inputs: Sequence[Array],
        rewritten: list[Array],
        curves: dict[str, QuantizedSegment],
    ) -> list[Reference]:
        # The layer-wise check allows for a coarse table, so that counts as quantization error.
        as_meant = LutEmulator(curves, TieBreaker(self._graph, self._decided))
        settled = self._plain.fork().advance(inputs, as_meant) if self._decided or curves else None
        values = self._next(self._plain).advance(inputs)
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
            output = Quantized(
                rewritten=own if changed else rewritten[index],
                values=own,
                reach=self._reach(index, rewritten[index], inputs),
                coarsest_lsb=self._calibrated.quantized.coarsest_lsb,
                holds_infinity=self._holds_infinity,
                parts=self._parts[index] if self._parts else None,
                one_unit=index in self._in_one_unit,
                settled=settled[index] if settled and (exact or curves) else None,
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

    def _reach(self, index: int, output: Array, inputs: Sequence[Array]) -> Array:
        own, seen = magnitudes(output), (self._calibrated.reach or [])[index:][:1]
        peaks = zip(inputs, self._calibrated.peaks or (), strict=False)
        unlike_calibration = any(
            0 < magnitudes(mine).max(initial=0) < peak / UNLIKE_CALIBRATION for mine, peak in peaks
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
