"""Which op of a `.tflite` goes wrong first.

The NPU keeps no tensor but the outputs, so other programs are compiled for this: one in which every
op's result is an output and, if that hides the fault, some that end after fewer and fewer ops.
"""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oprig.job.recipe import Vela
from oprig.protocol.result import Layer
from oprig_workers.cases.arrays import Array
from oprig_workers.programs.program import Source
from oprig_workers.tflite.compiling import compile_model
from oprig_workers.tflite.model import Model, Op, Tensor, load
from oprig_workers.tflite.program import Tflite
from oprig_workers.tflite.reference import Original
from oprig_workers.tflite.rounding import rounds_otherwise
from oprig_workers.tflite.writing import one_op, with_outputs
from oprig_workers.vela.reports import rows

Values = dict[Tensor, Array]


@dataclass(frozen=True)
class Locator:
    model: Model
    """From before Vela."""
    settings: Vela
    source: Source
    samples: Sequence[Sequence[Array]]
    """As the model takes them. Those before the last only bring its state up to it."""

    def layers(self) -> list[Layer]:
        """Each op, judged on the inputs that it had on the device."""
        main, cycles = self.model.main, self._cycles()
        got, want = self._both(len(main.ops), _results(main.ops))
        got |= (given := dict(zip(main.inputs, self.samples[-1], strict=True)))
        want |= given
        layers = []
        for index, op in enumerate(main.ops):
            right = self._on_own_inputs(op, got, want)
            errors = [_error(got[tensor], array) for tensor, array in right.items()]
            in_steps = errors and all(tensor.dtype.kind in "biu" for tensor in right)
            allowed = 1 if rounds_otherwise(op) else 0
            layer = Layer(
                name=op.outputs[0].name if op.outputs else f"#{index}",
                op=op.name,
                step=str(index),
                passed=max(errors) <= allowed if errors else None,
                max_error_steps=int(max(errors)) if in_steps else None,
                cycles=cycles.get(op),
            )
            layers.append(layer)
        return layers

    def first_by_cutting(self) -> int:
        """An op with which the model's beginning is wrong, and without which it is right."""
        ops = self.model.main.ops

        def is_wrong(last: int) -> bool:
            needed = {*self.model.main.outputs, *(t for op in ops[last + 1 :] for t in op.fed)}
            if not (live := [tensor for tensor in _results(ops[: last + 1]) if tensor in needed]):
                return False
            got, want = self._both(last + 1, live)
            return any(_error(got[tensor], want[tensor]) for tensor in live)

        return bisect.bisect_left(range(len(ops) - 1), True, key=is_wrong)

    def _both(self, count: int, outputs: list[Tensor]) -> tuple[Values, Values]:
        data = with_outputs(self.model, count, outputs)
        device = Tflite(load(compile_model(data, self.settings).data)).start()
        original = Original(load(data), self.samples[0]).start()
        got, want = ([*map(run, self.samples)][-1] for run in (device, original))
        return dict(zip(outputs, got, strict=True)), dict(zip(outputs, want, strict=True))

    def _on_own_inputs(self, op: Op, got: Values, want: Values) -> Values:
        """Empty where that cannot be known."""
        fed = [tensor for tensor in op.fed if tensor in got]
        if not any(_error(got[tensor], want[tensor]) for tensor in fed):
            return {tensor: want[tensor] for tensor in op.outputs if tensor in want}
        if not op.stands_alone:
            return {}
        inputs = [got[tensor] for tensor in fed]
        results = Original(load(one_op(self.model, op)), inputs).start()(inputs)
        return dict(zip(op.outputs, results, strict=True))

    def _cycles(self) -> dict[Op, int]:
        """Vela names a step that it adds after a neighbour, so that goes to the next named op."""
        makers = {tensor.name: op for op in self.model.ops for tensor in op.outputs}
        cycles, unnamed = Counter[Op](), 0
        for row in rows(self.source.reports, "layers"):
            unnamed += int(row["Op Cycles"])
            if row["Target"] == "NPU" and (op := makers.get(row["Name"])):
                cycles[op], unnamed = cycles[op] + unnamed, 0
        return cycles


def _results(ops: Sequence[Op]) -> list[Tensor]:
    return [tensor for op in ops for tensor in op.outputs if tensor.is_plain and tensor.size]


def _error(got: Array, want: Array) -> float:
    if got.tobytes() == want.tobytes():
        return 0.0
    apart = np.abs(got.astype(np.float64).ravel() - want.astype(np.float64).ravel())
    return float(np.nan_to_num(apart, nan=np.inf).max())
