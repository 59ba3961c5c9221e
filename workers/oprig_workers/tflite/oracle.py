"""What a `.tflite` should give: what TFLite's own kernels make of the file before Vela."""

from collections.abc import Sequence
from dataclasses import replace

from oprig_simulators import Fault
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Reference
from oprig_workers.judging.twins import Trace
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.ends import feed
from oprig_workers.tflite import kernels
from oprig_workers.tflite.model import Model


class TfliteOracle:
    follows = False

    def __init__(self, model: Model, blanks: Sequence[Reference], *, ordered: bool) -> None:
        """`blanks` say how each output is judged."""
        self._model, self._blanks = model, blanks
        self._afresh = not ordered and not all(op.stands_alone for op in model.ops)
        self._ports = [tensor.port for tensor in model.main.inputs]
        try:
            self._run, self._used = kernels.start(model), False
        except Fault as error:
            raise Stop("invalid_job", f"the model has no reference, as {error}") from None

    def references(self, inputs: Sequence[Array]) -> list[Reference]:
        if self._afresh and self._used:
            self._run = kernels.start(self._model)
        self._used = True
        try:
            outputs = self._run(feed(self._ports, inputs, "tflite"))
        except Fault as error:
            raise Stop("invalid_job", f"the model has no reference, as {error}") from None
        return [
            replace(blank, original=_as_judged(array, blank))
            for array, blank in zip(outputs, self._blanks, strict=True)
        ]

    def follow(self, trace: Trace) -> None:
        """Both sides round alike, so there is nothing to follow."""

    def cancelling(self) -> list[float]:
        return [0.0] * len(self._blanks)

    def spread(self) -> list[Array]:
        return []


def _as_judged(array: Array, blank: Reference) -> Array:
    return blank.grid.dequantize(array) if blank.grid and array.dtype.kind in "iu" else array
