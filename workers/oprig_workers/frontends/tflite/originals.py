"""Pairs a `.tflite` with the one that it was made from, and holds it against its float model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oprig.capture.headers import read_header
from oprig_simulators import Fault
from oprig_workers.frontends.interface import Group, Oracle
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import Op, TfliteModel, TfliteTensor
from oprig_workers.judging.reference import Parts, QuantizedOutput, Reference, SampleReferences
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import Port
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop

# These keep the order of a tensor's elements.
KEEP_ORDER = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE")
SQUASHING = ("LOGISTIC", "SOFTMAX", "TANH")
MOST_JOINS = 8


def not_its_original(why: str) -> Stop:
    return Stop("invalid_job", f"the program was not made from this `reference`: {why}")


def check_same_ports(compiled: TfliteModel, original: TfliteModel) -> None:
    """Vela keeps a model's inputs and outputs as they are."""
    for side in ("inputs", "outputs"):
        own, theirs = ([t.port for t in getattr(m.main, side)] for m in (compiled, original))
        if own != theirs:
            raise not_its_original(f"its {side} are {_listed(own)}, and not {_listed(theirs)}")


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(
        f"{port} (scale {q.scale:.6g}, zero point {q.zero_point})"
        if (q := port.qparams)
        else str(port)
        for port in ports
    )


def _pairing(model: TfliteModel, floats: TfliteModel, side: str) -> list[int]:
    """Finds each of the model's inputs or outputs in the float one. Converters reorder them."""
    own, theirs = (getattr(one.main, side) for one in (model, floats))
    namings = [getattr(read_header(one.data), f"{side[:-1]}_names") for one in (model, floats)]
    shapes = [[tensor.shape for tensor in tensors] for tensors in (own, theirs)]
    keys = [(names, others) for names in namings[0] for others in namings[1]] + [shapes]
    orders = [
        list(map(others.index, names))
        for names, others in keys
        if len(set(names)) == len(names) and sorted(names) == sorted(others)
    ]
    for order in (*orders, list(range(len(theirs)))):
        if shapes[0] == [shapes[1][at] for at in order]:
            return order
    listed = (_listed([tensor.port for tensor in tensors]) for tensors in (own, theirs))
    raise not_its_original("its {} are {}, and not {}".format(side, *listed))


class FloatOriginal:
    """Adds the float model's outputs to what the quantized model's oracle gives."""

    def __init__(
        self,
        floats: TfliteModel,
        model: TfliteModel,
        quantized: Oracle | list[Reference],
        feedback: Mapping[int, int],
        *,
        ordered: bool,
    ) -> None:
        """Where `model` is compiled, `quantized` has only the rules for its outputs."""
        self.quantized, self._floats, self._ports = quantized, floats, model.main.inputs
        self._inputs, self._outputs = (_pairing(model, floats, s) for s in ("inputs", "outputs"))
        self._afresh = not ordered and not all(op.stands_alone for op in floats.ops)
        self._run: kernels.Run | None = None
        self._loop = FeedbackLoop(feedback)
        makers = {tensor: op for op in floats.main.ops for tensor in op.outputs}
        outputs = [floats.main.outputs[at] for at in self._outputs]
        self._parts = [_parts(tensor, makers) for tensor in outputs]
        self._is_squashed = [_maker(t, makers, SQUASHING) is not None for t in outputs]

    def answers(self, group: Group, got: Group, trace: Trace | None) -> list[SampleReferences]:
        return list(map(self._answer, group, got))

    def _answer(self, inputs: Sequence[Array], got: Sequence[Array]) -> SampleReferences:
        if isinstance(self.quantized, list):
            # The device's outputs stand for the quantized model's, and so nothing checks them.
            pairs = zip(self.quantized, got, strict=True)
            found = SampleReferences([replace(r, original=own, unchecked=True) for r, own in pairs])
        else:
            (found,) = self.quantized.answers([inputs], [got], None)
        self._loop.keep(outputs := self._evaluate(self._loop.inputs(inputs)))
        references = [self._with_floats(n, r, outputs[n]) for n, r in enumerate(found.references)]
        return replace(found, references=references)

    def _evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        fed: dict[int, Array] = {}
        for at, tensor, array in zip(self._inputs, self._ports, inputs, strict=True):
            if tensor.qparams and array.dtype.kind in "iu":
                array = tensor.qparams.dequantize(array)
            fed[at] = array.astype(self._floats.main.inputs[at].dtype)
        try:
            if self._run is None or self._afresh:
                self._run = kernels.start_float(self._floats)
            outputs = self._run([fed[at] for at in sorted(fed)])
        except Fault as error:
            raise Stop("invalid_job", f"the float model does not run: {error}") from None
        return [outputs[at] for at in self._outputs]

    def _with_floats(self, index: int, reference: Reference, floats: Array) -> Reference:
        values, qparams, parts = reference.original, reference.qparams, self._parts[index]
        assert values is not None
        floats = floats.astype(values.dtype) if values.dtype.kind == "f" else floats
        abs_max = np.abs(floats.astype(np.float32))
        if qparams and not parts:
            # Calibration has chosen the output's range, so its values have reached that far.
            abs_max = np.maximum(abs_max, max(-qparams.lowest, qparams.highest))
        output = QuantizedOutput(
            rewritten=floats,
            values=values,
            abs_max=abs_max,
            coarsest_lsb=qparams.scale if qparams else 0.0,
            parts=parts,
            is_index=floats.dtype.kind in "iu",
            one_unit=self._is_squashed[index],
        )
        return replace(reference, original=floats, quantized=output)


def _maker(tensor: TfliteTensor, makers: dict[TfliteTensor, Op], names: Sequence[str]) -> Op | None:
    """Returns the op that computes a tensor, if it has one of these names."""
    while (op := makers.get(tensor)) and op.name in KEEP_ORDER and op.fed:
        tensor = op.fed[0]
    return op if op and op.name in names else None


def _parts(output: TfliteTensor, makers: dict[TfliteTensor, Op]) -> Parts | None:
    """Says which tensor each element of a concatenated output comes from."""
    names: dict[str, int] = {}

    def numbers(tensor: TfliteTensor, joins: int) -> Array:
        op = _maker(tensor, makers, ["CONCATENATION"]) if joins else None
        if op is None:
            return np.full(tensor.shape, names.setdefault(f"`{tensor.name}`", len(names)))
        pieces = [numbers(piece, joins - 1) for piece in filter(None, op.inputs)]
        axis = getattr(op.entry.builtinOptions, "axis", 0)
        return np.concatenate(pieces, axis).reshape(tensor.shape)

    try:
        found = numbers(output, MOST_JOINS)
    except ValueError:
        # The shapes do not fit, and running the model will say so.
        return None
    return Parts(found, list(names)) if len(names) > 1 else None
