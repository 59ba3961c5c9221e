"""Computes what a job's outputs should be, for one group of samples after another."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig.errors import Location
from oprig_simulators import Unsupported
from oprig_workers.frontends.interface import Group
from oprig_workers.frontends.pytorch import rounding
from oprig_workers.frontends.pytorch.each import (
    Each,
    for_each,
)
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph, GraphInstance, NodeCalls
from oprig_workers.frontends.pytorch.graphs import QUANTIZE, FxNode
from oprig_workers.frontends.pytorch.layerwise_check import LayerwiseCheck, LayerwiseResult
from oprig_workers.frontends.pytorch.lut import LutEmulator
from oprig_workers.frontends.pytorch.model import JobModule, evaluate, evaluate_each
from oprig_workers.frontends.pytorch.parts import find_parts, has_one_unit
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.frontends.pytorch.tie_breaking import (
    Decided,
    TieBreaker,
    gives_index,
    is_decision,
)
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
from oprig_workers.tensors.torch_arrays import magnitudes, to_torch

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

    def answers(self, group: Group, got: Group, trace: Trace | None) -> list[SampleReferences]:
        self._refuse_writes(group)
        each = [self._data.with_inputs(inputs, self._state) for inputs in group]
        if not self._data.samples:
            originals: Group = [self._example_outputs]
        elif self._model.writes:
            originals = [evaluate(self._model, job_data) for job_data in each]
        else:
            originals = evaluate_each(self._model, self._constants, group)
        return list(map(self._references, each, originals))

    def _refuse_writes(self, group: Group) -> None:
        if len(group) > 1 and self._model.writes:
            raise Unsupported("several samples at once, in a model that writes to its tensors")

    @cached_property
    def _constants(self) -> dict[Location, torch.Tensor]:
        return {at: to_torch(array) for at, array in self._data.constants.items()}

    def _references(self, job_data: JobData, originals: Sequence[Array]) -> SampleReferences:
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
        self._quantized = GraphInstance(calibrated.quantized, model)
        self._rewritten = (
            GraphInstance(calibrated.rewritten, model) if calibrated.rewritten else None
        )
        # For a lone sample, the weights in floats would only take up memory.
        self._calls = NodeCalls(calibrated.quantized.weights if job_data.samples else frozenset())
        self._layerwise = LayerwiseCheck(
            self._quantized.fork(), self._calls, model.plan, ordered=ordered
        )
        # A model that came quantized has no float form to run a loop of its own.
        self._float_loop = FeedbackLoop(job_data.feedback if calibrated.rewritten else {})
        self._rounded = {node.uses[0] for node in self._graph.nodes if node.op == QUANTIZE}

    def answers(self, group: Group, got: Group, trace: Trace | None) -> list[SampleReferences]:
        self._refuse_writes(group)
        # A group that is refused comes again, so the loop moves on only at the end.
        float_inputs, in_floats = self._in_floats(group, loop := copy(self._float_loop))
        kept = _Kept(NodeCalls(count=len(group)), self._rounded)
        rewritten = None
        if self._rewritten:
            results = self._next(self._rewritten).evaluate(Each.of_inputs(float_inputs), kept)
            rewritten = _by_sample(kept.calls, results)
        checked = (
            self._layerwise.run(group, trace, kept.floats)
            if trace
            else [LayerwiseResult()] * len(group)
        )
        references = list(map(self._with_layerwise, in_floats, checked))
        if not rewritten:
            # The model came quantized. A perturbation could flip an LSB, so there is no extra atol.
            references = [[replace(one, rounding=float) for one in own] for own in references]
        else:
            adjusted = self._adjusted(group, kept.decided, [one.luts for one in checked])
            calls = self._calls.of(len(group))
            results = self._next(self._quantized).evaluate(Each.of_inputs(group), calls)
            values = _by_sample(calls, results)
            columns = references, group, rewritten, values, adjusted, checked
            references = list(map(self._with_quantized, *columns))
        self._float_loop = loop
        return [
            SampleReferences(own, one.layers) for own, one in zip(references, checked, strict=True)
        ]

    def _in_floats(self, group: Group, loop: FeedbackLoop) -> tuple[Group, list[list[Reference]]]:
        """Returns the float model's inputs and references. In a loop, it feeds itself."""
        given, found = list[list[Array]](), list[list[Reference]]()
        for part in [[one] for one in group] if loop.feedback else [group]:
            given += (inputs := list(map(loop.inputs, part)))
            found += [one.references for one in super().answers(inputs, [], None)]
            loop.keep([one.original for one in found[-1] if one.original is not None])
        return given, found

    def _with_layerwise(
        self, in_floats: list[Reference], checked: LayerwiseResult
    ) -> list[Reference]:
        frozen, candidates = self._calibrated.quantized, checked.candidates or [[]] * len(in_floats)
        return [
            replace(
                one,
                qparams=frozen.all_qparams[n],
                last_layers=frozen.last_layers[n],
                noise=None,
                layerwise=own,
            )
            for n, (one, own) in enumerate(zip(in_floats, candidates, strict=True))
        ]

    def _adjusted(
        self,
        group: Group,
        decided: Sequence[Mapping[str, Decided]],
        luts: Sequence[Mapping[str, QuantizedSegment]],
    ) -> Sequence[list[Array] | None]:
        """The layer-wise check allows for a coarse table, so that counts as quantization error."""
        if not (special := {name for own in (*decided, *luts) for name in own}):
            return [None] * len(group)
        calls = self._calls.of(len(group))
        ways = Each(
            [
                LutEmulator(own, TieBreaker(self._graph, made))
                for own, made in zip(luts, decided, strict=True)
            ]
        )

        def adjust(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
            if node.name not in special:
                return calls(node, args, kwargs)
            return for_each(
                len(group), lambda way, own, **named: way(node, own, named), [ways, args], kwargs
            )

        results = self._quantized.fork().evaluate(Each.of_inputs(group), adjust)
        return _by_sample(calls, results)

    def _with_quantized(
        self,
        references: list[Reference],
        inputs: Sequence[Array],
        rewritten: list[Array],
        values: list[Array],
        adjusted: list[Array] | None,
        checked: LayerwiseResult,
    ) -> list[Reference]:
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
                adjusted=adjusted[index] if adjusted and (exact or checked.luts) else None,
                is_index=exact
                and not write
                and gives_index(self._graph, self._graph.outputs[index]),
            )
            waived = bool(unwritten and write and write.returned and write.at in self._data.fed)
            found.append(replace(reference, quantized=output, waived=waived))
        return found

    def _next(self, instance: GraphInstance) -> GraphInstance:
        return instance if self._ordered else instance.fork()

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


class _Kept:
    """Evaluates the rewritten model, and keeps what the quantized one is later held against."""

    def __init__(self, calls: NodeCalls, rounded: set[str]) -> None:
        self.calls, self._rounded = calls, rounded
        self.floats: dict[str, Array] = {}
        self.decided: list[dict[str, Decided]] = [{} for _ in range(calls.count)]

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result: Each = self.calls(node, args, kwargs)
        if node.name in self._rounded and isinstance(result.like, torch.Tensor):
            self.floats[node.name] = result.stacked().float().numpy(force=True)
        if is_decision(node):
            clone = partial(tree_map_only, torch.Tensor, torch.clone)
            given = for_each(self.calls.count, clone, [args], {})
            for decided, own, outcome in zip(
                self.decided, given.values, result.values, strict=True
            ):
                decided[node.name] = own, outcome
        return result


def _by_sample(calls: NodeCalls, results: Sequence[Any]) -> list[list[Array]]:
    return list(map(list, zip(*map(calls.arrays, results), strict=True)))
