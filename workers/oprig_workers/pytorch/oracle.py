"""What a job's outputs should be, for one sample after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.outputs import AS_GOOD_AS_INFINITE
from oprig_workers.judging.reference import Answers, Parts, Quantized, Reference, on_demand
from oprig_workers.judging.twins import Trace
from oprig_workers.pytorch import rounding
from oprig_workers.pytorch.decisions import Decided, Settler, gives_index, is_decision
from oprig_workers.pytorch.following import Follower, Ways
from oprig_workers.pytorch.forms import Form, Instance
from oprig_workers.pytorch.graphs import QUANTIZE, Node, call
from oprig_workers.pytorch.layer_table import layer_checks
from oprig_workers.pytorch.layers import Stretch, stretches
from oprig_workers.pytorch.model import Model, evaluate
from oprig_workers.pytorch.parts import find_parts
from oprig_workers.pytorch.tables import Tabling
from oprig_workers.pytorch.tensors import magnitudes, to_numpy

# Calibration on values this many times as large leaves next to nothing of an input.
DWARFED = 100


@dataclass(frozen=True)
class Calibrated:
    """A model that has been quantized."""

    quantized: Form
    rewritten: Form | None = None
    """In floats, after the passes that the quantizer begins with. None if the user quantized it."""
    reach: list[Array] | None = None
    """The largest magnitude that calibration saw of each element of what the model returns."""
    peaks: list[float] | None = None
    """The largest magnitude that it saw of each input."""


class FloatOracle:
    def __init__(self, model: Model, case: Case, first: Sequence[Array], *, ordered: bool) -> None:
        """`first` is what the model gives for the case's own inputs."""
        self._model, self._case, self._first, self._ordered = model, case, first, ordered
        self._state: dict[Any, Array] = {}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> Answers:
        case = self._case.with_inputs(inputs, self._state)
        originals = evaluate(self._model, case) if case.samples else self._first
        returned = len(originals) - len(self._model.writes)
        written = dict(zip((w.at for w in self._model.writes), originals[returned:], strict=True))
        if self._ordered:
            self._state = {at: written[at] for at in self._model.state}
        names = [*[None] * returned, *map(reference_to, written)]
        roundings = on_demand(partial(rounding.of_model, self._model, case), len(names))
        noises = on_demand(partial(rounding.spread, self._model, case), len(names))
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
        self, model: Model, case: Case, first: Sequence[Array], forms: Calibrated, *, ordered: bool
    ) -> None:
        super().__init__(model, case, first, ordered=ordered)
        self._forms, self._graph = forms, forms.quantized.graph
        self._stretches = stretches(self._graph)
        self._plain = Instance(forms.quantized, model)
        self._following = self._plain.fork()
        self._rewritten = Instance(forms.rewritten, model) if forms.rewritten else None
        self._floats: dict[str, Array] = {}
        self._decided: dict[str, Decided] = {}
        self._rounded = {node.uses[0] for node in self._graph.nodes if node.op == QUANTIZE}

    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> Answers:
        form, plain = self._forms.quantized, super().answers(inputs, got, trace).references
        rewritten = None
        if self._rewritten:
            rewritten = self._next(self._rewritten).advance(inputs, self._keeping)
        followed, layers, curves = self._follow(inputs, trace) if trace else ([], [], {})
        references = [
            replace(one, grid=form.grids[n], last_layers=form.last_layers[n], noise=None)
            for n, one in enumerate(plain)
        ]
        if followed:
            pairs = zip(references, followed, strict=True)
            references = [replace(one, followed=ways) for one, ways in pairs]
        if rewritten is None:
            # It came quantized. A nudge would cross a step, which is no float's rounding.
            return Answers([replace(one, rounding=float) for one in references], layers)
        return Answers(self._with_quantized(references, inputs, rewritten, curves), layers)

    def _follow(
        self, inputs: Sequence[Array], trace: Trace
    ) -> tuple[list[list[Array]], list[LayerCheck], dict[str, Stretch]]:
        """Gives each output's values, the layers, and the curves that the device has tables for."""
        before = self._following.fork()
        follower = Follower(self._stretches, trace, self._floats, past_faults=True)
        results = self._next(self._following).advance(inputs, follower)
        if any(sighting.wrong for sighting in follower.sightings):
            # No output may be held against what came of a wrong tensor.
            results = before.advance(
                inputs, Follower(self._stretches, trace, {}, past_faults=False)
            )
        ways = [list(map(to_numpy, r.values)) if isinstance(r, Ways) else [r] for r in results]
        curves = {name: follower.curves[name] for name in follower.coarseness}
        return ways, layer_checks(follower, self._model.plan), curves

    def _with_quantized(
        self,
        references: list[Reference],
        inputs: Sequence[Array],
        rewritten: list[Array],
        curves: dict[str, Stretch],
    ) -> list[Reference]:
        # Following forgives the device a coarse table, so its error counts as one of quantizing.
        as_meant = Tabling(curves, Settler(self._graph, self._decided))
        settled = self._plain.fork().advance(inputs, as_meant) if self._decided or curves else None
        values = self._next(self._plain).advance(inputs)
        writes = [*[None] * len(self._graph.outputs), *self._model.writes]
        before = self._case.constants | dict(zip(self._case.fed, inputs, strict=True))
        found = []
        for index, (reference, write) in enumerate(zip(references, writes, strict=True)):
            own, exact = values[index], values[index].dtype.kind in "biu"
            unwritten = write and not reference.grid and own.tobytes() == before[write.at].tobytes()
            # These are no poor fit: the quantizing steps have changed what the model does.
            changed = unwritten or own.dtype != rewritten[index].dtype
            output = Quantized(
                rewritten=own if changed else rewritten[index],
                values=own,
                reach=self._reach(index, rewritten[index], inputs),
                coarsest_step=self._forms.quantized.coarsest_step,
                holds_infinity=self._holds_infinity,
                parts=self._parts[index] if self._parts else None,
                settled=settled[index] if settled and (exact or curves) else None,
                is_index=exact
                and not write
                and gives_index(self._graph, self._graph.outputs[index]),
            )
            waived = bool(unwritten and write and write.returned and write.at in self._case.fed)
            found.append(replace(reference, quantized=output, waived=waived))
        return found

    def _next(self, instance: Instance) -> Instance:
        return instance if self._ordered else instance.fork()

    def _keeping(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = call(node, args, kwargs)
        if node.name in self._rounded and isinstance(result, torch.Tensor):
            self._floats[node.name] = to_numpy(result.float())
        if is_decision(node):
            self._decided[node.name] = tree_map_only(torch.Tensor, torch.clone, args), result
        return result

    def _reach(self, index: int, output: Array, inputs: Sequence[Array]) -> Array:
        own, seen = magnitudes(output), (self._forms.reach or [])[index:][:1]
        peaks = zip(inputs, self._forms.peaks or (), strict=False)
        dwarfed = any(0 < magnitudes(mine).max(initial=0) < peak / DWARFED for mine, peak in peaks)
        return np.fmax(own, seen[0]) if seen and seen[0].shape == own.shape and not dwarfed else own

    @cached_property
    def _parts(self) -> list[Parts | None]:
        return find_parts(self._model, self._case)

    @cached_property
    def _holds_infinity(self) -> bool:
        calls = self._model.plan.calls.values()
        given: Any = tree_leaves([[*call.arguments.values()] for call in calls])
        scalars = [np.array(value) for value in given if isinstance(value, float)]
        arrays = (*scalars, *self._case.constants.values())
        return any(
            math.fabs(extreme.reduce(array, None)) >= AS_GOOD_AS_INFINITE
            for array in arrays
            if array.dtype.kind in "fV" and array.size
            for extreme in (np.fmax, np.fmin)
        )
