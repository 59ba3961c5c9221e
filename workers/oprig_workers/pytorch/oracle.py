"""What a job's outputs should be, for one sample after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.judging.links import AS_GOOD_AS_INFINITE
from oprig_workers.judging.reference import Followed, Parts, Quantized, Reference
from oprig_workers.judging.twins import Trace
from oprig_workers.pytorch import rounding
from oprig_workers.pytorch.decisions import Decided, Settler, gives_index, is_decision
from oprig_workers.pytorch.following import Follower, Ways
from oprig_workers.pytorch.forms import Form, Instance
from oprig_workers.pytorch.graphs import QUANTIZE, Node, call
from oprig_workers.pytorch.layer_table import tabulate
from oprig_workers.pytorch.layers import stretches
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
    follows = False

    def __init__(self, model: Model, case: Case, first: Sequence[Array], *, ordered: bool) -> None:
        """`first` is what the model gives for the case's own inputs."""
        self._model, self._case, self._first, self._ordered = model, case, first, ordered
        self._state: dict[Any, Array] = {}
        self._latest = case

    def references(self, inputs: Sequence[Array]) -> list[Reference]:
        self._latest = case = self._case.with_inputs(inputs, self._state)
        originals = evaluate(self._model, case) if case.samples else self._first
        returned = len(originals) - len(self._model.writes)
        written = dict(zip((w.at for w in self._model.writes), originals[returned:], strict=True))
        if self._ordered:
            self._state = {at: written[at] for at in self._model.state}
        names = [*[None] * returned, *map(reference_to, written)]
        return [Reference(array, writes=name) for array, name in zip(originals, names, strict=True)]

    def follow(self, trace: Trace) -> Followed | None:
        return None

    def cancelling(self) -> list[float]:
        return rounding.of_model(self._model, self._latest)

    def spread(self) -> list[Array]:
        return rounding.spread(self._model, self._latest)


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
        # With one layer, there is no rounding inside that could spread or hide a bias.
        self.follows = ordered or sum(bool(s.computing) for s in self._stretches.values()) > 1

    def references(self, inputs: Sequence[Array]) -> list[Reference]:
        plain, grids = super().references(inputs), self._forms.quantized.grids
        if self._rewritten is None:
            return [replace(one, grid=grid) for one, grid in zip(plain, grids, strict=True)]
        rewritten = self._next(self._rewritten).advance(inputs, self._keeping)
        settler = Settler(self._graph, self._decided)
        settled = self._plain.fork().advance(inputs, settler) if self._decided else None
        values = self._next(self._plain).advance(inputs)
        writes = [*[None] * len(self._graph.outputs), *self._model.writes]
        references = []
        for index, write in enumerate(writes):
            own, exact = values[index], values[index].dtype.kind in "biu"
            unwritten = write and not grids[index] and own.tobytes() == self._before(write.at)
            # These are no poor fit: the quantizing steps have changed what the model does.
            changed = unwritten or own.dtype != rewritten[index].dtype
            output = Quantized(
                rewritten=own if changed else rewritten[index],
                values=own,
                reach=self._reach(index, rewritten[index], inputs),
                coarsest_step=self._forms.quantized.coarsest_step,
                holds_infinity=self._holds_infinity,
                parts=self._parts[index] if self._parts else None,
                settled=settled[index] if settled and exact else None,
                is_index=exact
                and not write
                and gives_index(self._graph, self._graph.outputs[index]),
            )
            waived = bool(unwritten and write and write.returned and write.at in self._case.fed)
            references.append(
                replace(plain[index], quantized=output, grid=grids[index], waived=waived)
            )
        return references

    def follow(self, trace: Trace) -> Followed:
        """For the sample that `references` was last asked about."""
        inputs, before = self._latest.inputs, self._following.fork()
        follower = Follower(self._stretches, trace, self._floats, past_faults=True)
        results = self._next(self._following).advance(inputs, follower)
        if any(sighting.wrong for sighting in follower.sightings):
            # No output may be held against what came of a wrong tensor.
            results = before.fork().advance(
                inputs, Follower(self._stretches, trace, {}, past_faults=False)
            )
        ways = [list(map(to_numpy, r.values)) if isinstance(r, Ways) else [r] for r in results]
        followed = tabulate(ways, follower, self._model.plan)
        if not (curves := {name: follower.curves[name] for name in follower.coarseness}):
            return followed
        tabling = Tabling(curves, Settler(self._graph, self._decided))
        return replace(followed, tabled=before.advance(inputs, tabling))

    def cancelling(self) -> list[float]:
        # In a model that came quantized, a nudge would cross a step, which is no float's rounding.
        return super().cancelling() if self._rewritten else [0.0] * len(self._first)

    def _next(self, instance: Instance) -> Instance:
        return instance if self._ordered else instance.fork()

    def _before(self, at: Any) -> bytes:
        return (self._case.constants | self._latest.fed)[at].tobytes()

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
