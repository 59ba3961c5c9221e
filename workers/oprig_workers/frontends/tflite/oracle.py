"""Computes a `.tflite`'s reference, with TFLite's own kernels on the file from before Vela."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from oprig.job.recipe import Vela
from oprig_simulators import Fault
from oprig_workers.frontends.interface import Group
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import TfliteModel
from oprig_workers.frontends.tflite.reference import ReferenceInterpreter
from oprig_workers.frontends.tflite.rounding import (
    ROUNDS_OTHERWISE,
    RoundingFollower,
    rounds_otherwise,
)
from oprig_workers.judging.reference import Reference, SampleReferences
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program_io import feed
from oprig_workers.tensors.arrays import Array


class TfliteOracle:
    def __init__(
        self,
        model: TfliteModel,
        output_rules: Sequence[Reference],
        first: Sequence[Array],
        settings: Vela,
        *,
        ordered: bool,
    ) -> None:
        """`output_rules` say how each output is judged, and `first` is a sample."""
        self._output_rules, self._ports = (
            output_rules,
            [tensor.port for tensor in model.main.inputs],
        )
        self.model, self.settings, self._ordered = model, settings, ordered
        self._afresh = not ordered and not all(op.stands_alone for op in model.ops)
        self._original = ReferenceInterpreter(model, fed := feed(self._ports, first, "tflite"))
        self._first = fed
        with _as_the_models_fault():
            self._run = self._original.start()
            if self._original.is_by_op:
                # Only a run shows which kernels it takes.
                self._original.start()(fed)

    @property
    def notes(self) -> list[str]:
        if not kernels.has_micro():
            return [kernels.STAND_IN]
        ops = ", ".join(sorted(self._original.on_litert))
        return [f"TFLite Micro cannot run this {ops}, so LiteRT gave its reference."] if ops else []

    def answers(self, group: Group, got: Group, trace: Trace | None) -> list[SampleReferences]:
        return list(map(self._answer, group, got))

    def _answer(self, inputs: Sequence[Array], got: Sequence[Array]) -> SampleReferences:
        fed = feed(self._ports, inputs, "tflite")
        with _as_the_models_fault():
            outputs = list(map(_as_judged, self._run(fed), self._output_rules))
            if self._afresh:
                self._run = self._original.start()
        pairs = zip(self._output_rules, outputs, strict=True)
        plain = SampleReferences([replace(rule, original=array) for rule, array in pairs])
        # State has to be followed from the first sample on.
        if not self._ordered and all(map(np.array_equal, got, outputs)):
            return plain
        return self._layerwise(plain, fed) if self._follower else plain

    def _layerwise(self, plain: SampleReferences, fed: Sequence[Array]) -> SampleReferences:
        assert self._follower is not None
        outputs, layers = self._follower.follow(fed)
        if self._afresh:
            self._follower.reset()
        moved = dict.fromkeys(check.layer.op for check in layers if check.lsbs)
        if not moved or any(layer.misses for layer in layers):
            # No output may be held against what came of a wrong tensor.
            return plain
        pairs = zip(plain.references, outputs, strict=True)
        references = [replace(one, layerwise=[_as_judged(array, one)]) for one, array in pairs]
        return SampleReferences(references, layers, list(map(ROUNDS_OTHERWISE.format, moved)))

    @cached_property
    def _follower(self) -> RoundingFollower | None:
        if not any(map(rounds_otherwise, self.model.main.ops)):
            return None
        try:
            return RoundingFollower(self.model, self.settings, self._first)
        except Stop:
            # Vela refuses the model with more outputs, so it is held to TFLite's own rounding.
            return None


@contextmanager
def _as_the_models_fault() -> Iterator[None]:
    try:
        yield
    except Fault as error:
        raise Stop("invalid_job", f"the model has no reference, as {error}") from None


def _as_judged(array: Array, rule: Reference) -> Array:
    return rule.qparams.dequantize(array) if rule.qparams and array.dtype.kind in "iu" else array
