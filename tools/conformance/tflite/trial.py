"""One drawn model: through Vela, the worker's front end and the simulator, and through TFLite."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from oprig_simulators import SimulatorError
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import load
from oprig_workers.frontends.tflite.program import TfliteProgram
from tools.conformance import vela
from tools.conformance.corpus import Array
from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw
from tools.conformance.tflite.operators import OPERATORS

Outputs = list[list[Array]]
"""Those of each sample."""

OLDER = "/older"
"""After an NPU's name, it asks for the compiler that Vela had before Regor, and still ships."""


@dataclass(frozen=True)
class Case:
    operator: str
    dtype: str
    seed: int

    def __str__(self) -> str:
        return f"{self.operator} {self.dtype} seed {self.seed}"

    @cached_property
    def _drawn(self) -> tuple[bytes, list[list[Array]], set[str]]:
        draw = Draw(self.operator, self.dtype, self.seed)
        outputs = OPERATORS[self.operator](draw)
        model = draw.serialize([outputs] if isinstance(outputs, Tensor) else outputs)
        return model, draw.samples(), draw.traits

    @property
    def model(self) -> bytes:
        return self._drawn[0]

    @property
    def samples(self) -> list[list[Array]]:
        return self._drawn[1]

    @property
    def traits(self) -> set[str]:
        return self._drawn[2]


def on_npu(case: Case, target: str) -> Outputs | str | None:
    """The outputs, or why the simulator stopped. None if Vela keeps the operator off the NPU."""
    npu = target.removesuffix(OLDER)
    flags = ["--debug-force-legacy-core"] if npu != target else []
    try:
        program = TfliteProgram(load(vela.compile_tflite(case.model, npu, flags)))
    except vela.VelaError:
        return None
    if program.kernels:
        return None
    try:
        return _each_sample(case, program.start())
    except SimulatorError as error:
        return f"{type(error).__name__}: {error}"


def on_micro(case: Case) -> Outputs | None:
    """None if it has no kernel for this. Some of its kernels say so by ending the process."""
    try:
        return _each_sample(case, kernels.start(load(case.model)))
    except SimulatorError:
        return None


def on_litert(case: Case) -> Outputs | None:
    """Its reference kernels are what Arm tests Vela against."""
    try:
        interpreter = Interpreter(
            model_content=case.model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()

        def run(inputs: Sequence[Array]) -> list[Array]:
            for port, values in zip(interpreter.get_input_details(), inputs, strict=True):
                interpreter.set_tensor(port["index"], values)
            interpreter.invoke()
            return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]

        return _each_sample(case, run)
    except (RuntimeError, ValueError):
        return None


def _each_sample(case: Case, run: Callable[[Sequence[Array]], list[Array]]) -> Outputs:
    return [run(inputs) for inputs in case.samples]


def steps_apart(got: Outputs, wanted: Outputs) -> int:
    pairs = (pair for sample in zip(got, wanted, strict=True) for pair in zip(*sample, strict=True))
    return max(int(np.abs(a.astype(np.int64).ravel() - b.ravel()).max()) for a, b in pairs)
