"""Vela rounds a few ops otherwise than TFLite Micro does. This reference follows its rounding.

Each is at most one LSB off, but later ops spread that. So the model is compiled once more, with
those ops' results as outputs too. The reference computes each of them on the device's own inputs,
and goes on from the device's result. All else must then be exact.
"""

from collections.abc import Sequence

import numpy as np

from oprig.job.recipe import Vela
from oprig.protocol.result import Layer
from oprig_workers.frontends.tflite.compiling import compile_model
from oprig_workers.frontends.tflite.model import Op, TfliteModel, load
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.reference import ReferenceInterpreter
from oprig_workers.frontends.tflite.writing import cut_after, with_outputs
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.tensors.arrays import Array

ROUNDS_OTHERWISE = (
    "Vela's {} rounds otherwise than TFLite Micro's, by one LSB at most. The reference followed "
    "that rounding, so the outputs are not TFLite Micro's bit for bit."
)


def rounds_otherwise(op: Op) -> bool:
    """docs/conformance.md traces each of these to the command stream."""
    if not (len(op.outputs) == 1 and op.outputs[0].qparams and op.outputs[0].size):
        return False
    bias = op.inputs[2] if len(op.inputs) > 2 else None
    narrow_bias = op.name in ("CONV_2D", "FULLY_CONNECTED") and bias and bias.dtype == np.int32
    in_16_bits = op.outputs[0].dtype == np.int16 and (narrow_bias or op.name == "SOFTMAX")
    return op.name == "SUM" or bool(in_16_bits)


class RoundingFollower:
    def __init__(self, model: TfliteModel, settings: Vela, first: Sequence[Array]) -> None:
        """`first` is a sample, as the model takes it."""
        main = model.main
        self._ops = {index: op for index, op in enumerate(main.ops) if rounds_otherwise(op)}
        self._results = [op.outputs[0] for op in self._ops.values()]
        self._exposed = list(dict.fromkeys([*main.outputs, *self._results]))
        data = with_outputs(model, len(main.ops), self._exposed)
        self._device = TfliteProgram(load(compile_model(data, settings).data))
        cut = load(cut_after(model, list(self._ops)))
        self._reference = ReferenceInterpreter(
            cut, [*first, *(tensor.zeros() for tensor in self._results)]
        )
        self.reset()

    def reset(self) -> None:
        self._run_device, self._run_reference = self._device.start(), self._reference.start()

    def follow(self, inputs: Sequence[Array]) -> tuple[list[Array], list[LayerCheck]]:
        """Returns the model's outputs, and the check of each op that was followed."""
        seen = dict(zip(self._exposed, self._run_device(inputs), strict=True))
        got = [seen[tensor] for tensor in self._results]
        results = self._run_reference([*inputs, *got])
        outputs, own = results[: -len(got)], results[-len(got) :]
        return outputs, list(map(_check, self._ops, self._ops.values(), got, own))


def _check(index: int, op: Op, got: Array, want: Array) -> LayerCheck:
    (tensor,) = op.outputs
    assert tensor.qparams is not None
    errors = got.astype(np.int64) - want
    lsbs = np.abs(errors)
    return LayerCheck(
        key=str(index),
        layer=Layer(name=tensor.name, op=op.name, step=str(index)),
        lsbs=int(lsbs.max()),
        misses=int(np.count_nonzero(lsbs > 1)),
        bias=Bias.of(errors, want, tensor.qparams),
        has_integer_reference=True,
    )
