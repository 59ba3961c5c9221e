"""What a `.tflite` should give: what TFLite's own kernels make of the file before Vela."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from oprig_simulators import Fault
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Reference
from oprig_workers.judging.twins import Trace
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.ends import feed
from oprig_workers.tflite import kernels
from oprig_workers.tflite.model import Model
from oprig_workers.tflite.reference import Original


class TfliteOracle:
    follows = False

    def __init__(
        self, model: Model, blanks: Sequence[Reference], first: Sequence[Array], *, ordered: bool
    ) -> None:
        """`blanks` say how each output is judged, and `first` is a sample."""
        self._blanks, self._ports = blanks, [tensor.port for tensor in model.main.inputs]
        self._afresh = not ordered and not all(op.stands_alone for op in model.ops)
        self._original = Original(model, fed := feed(self._ports, first, "tflite"))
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
        return [f"TFLite Micro cannot run this {ops}, so LiteRT gave its reference."] * bool(ops)

    def references(self, inputs: Sequence[Array]) -> list[Reference]:
        with _as_the_models_fault():
            outputs = self._run(feed(self._ports, inputs, "tflite"))
            if self._afresh:
                self._run = self._original.start()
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


@contextmanager
def _as_the_models_fault() -> Iterator[None]:
    try:
        yield
    except Fault as error:
        raise Stop("invalid_job", f"the model has no reference, as {error}") from None


def _as_judged(array: Array, blank: Reference) -> Array:
    return blank.grid.dequantize(array) if blank.grid and array.dtype.kind in "iu" else array
