"""Runs a model from before Vela on TFLite Micro, and on LiteRT where that cannot run an op.

The NPU takes ops for which TFLite Micro has no kernel, such as an int8 EXP. Asked for one, TFLite
Micro may abort, as it may for a damaged file. So each first run is tried in a process of its own.
"""

from collections.abc import Sequence
from functools import partial

from oprig.hosting.exits import describe_exit
from oprig_simulators import Fault
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.interpreter import SharedRuntime, TfliteInterpreter
from oprig_workers.frontends.tflite.model import TfliteModel
from oprig_workers.frontends.tflite.trial import REFUSED, trial
from oprig_workers.tensors.arrays import Array


class ReferenceInterpreter:
    def __init__(self, model: TfliteModel, inputs: Sequence[Array]) -> None:
        """`inputs` are used for a trial run."""
        self.on_litert: set[str] = set()
        self._model, self._by_op = model, None
        self._on_micro: set[object] = set()
        """Kinds of call that have passed their trial. An unrolled model has hundreds of each."""
        kernels.preload()
        if trial(lambda: kernels.start(model)(inputs)):
            self._by_op = SharedRuntime(model, self._start_op)

    @property
    def is_by_op(self) -> bool:
        return self._by_op is not None

    def start(self) -> kernels.Run:
        """Starts the model with its initial state."""
        return TfliteInterpreter(self._by_op).run if self._by_op else kernels.start(self._model)

    def _start_op(self, alone: TfliteModel) -> kernels.Run:
        started: list[kernels.Run] = []

        def run(inputs: Sequence[Array]) -> list[Array]:
            if not started:
                started.append(self._choose(alone, inputs))
            return started[0](inputs)

        return run

    def _choose(self, alone: TfliteModel, inputs: Sequence[Array]) -> kernels.Run:
        start, (op,) = partial(kernels.start, alone), alone.ops
        tensors = (*filter(None, op.inputs), *op.outputs)
        kind = op.name, *((t.entry.type, t.shape, t.data is None) for t in tensors)
        if kind in self._on_micro or not trial(lambda: start()(inputs)):
            self._on_micro.add(kind)
            return start()
        if (status := trial(lambda: start(litert=True)(inputs))) not in (0, REFUSED):
            raise Fault(f"the kernel of {op.name} {describe_exit(status)}")
        self.on_litert.add(op.name)
        # If this one refuses too, it says why.
        return start(litert=True)
