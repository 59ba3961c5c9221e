"""Builds small TOSA graphs, and runs them both through Vela and on Arm's reference model."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tosa_serializer as ts

from oprig_simulators import SimulatorError, Unsupported, ethosu, tosa_reference
from oprig_simulators.ethosu.commands import decode_folded
from tools.conformance import vela

_DTYPES = {
    "bool": np.bool_,
    "int8": np.int8,
    "int16": np.int16,
    "int32": np.int32,
    "int48": np.int64,
}

PROPAGATE = ts.NanPropagationMode.PROPAGATE


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str


def tosa_type(dtype: str) -> Any:
    return getattr(ts.DType, dtype.upper())


def _output_size(x: Tensor, kernel, pad, stride, dilation) -> list[int]:
    padded = np.add(x.shape[1:-1], np.reshape(pad, (-1, 2)).sum(1))
    return list((padded - np.subtract(kernel, 1) * dilation - 1) // stride + 1)


class Graph:
    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.inputs: list[np.ndarray] = []
        self._serializer = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetDraft=False)
        self._count = 0
        self._regions: list[tuple[str, Sequence[Tensor], Callable[..., Sequence[Tensor]]]] = []

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def random(self, shape: Sequence[int], dtype: str, limits: tuple[int, int] | None = None):
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        info = np.iinfo(_DTYPES[dtype])
        low, high = limits or (info.min, info.max)
        return self.rng.integers(low, high + 1, shape).astype(_DTYPES[dtype])

    def input(self, shape: Sequence[int], dtype: str, limits=None) -> Tensor:
        return self.given(self.random(shape, dtype, limits))

    def given(self, values: np.ndarray) -> Tensor:
        """An input with these values."""
        self.inputs.append(values)
        return self._argument(values.shape, values.dtype.name)

    def constant(self, values: Any, dtype: str) -> Tensor:
        array = np.atleast_1d(np.asarray(values, _DTYPES[dtype]))
        name = self._name()
        self._serializer.addConst(list(array.shape), tosa_type(dtype), array, name)
        return Tensor(name, array.shape, dtype)

    def shape(self, values: Sequence[int]) -> Tensor:
        name = self._name()
        self._serializer.addConst([len(values)], ts.DType.SHAPE, list(map(int, values)), name)
        return Tensor(name, (len(values),), "shape")

    def op(
        self, name: str, inputs: Sequence[Tensor], shape: Sequence[int], dtype: str, *attributes
    ) -> Tensor:
        output = self._tensor(shape, dtype)
        self._operator(name, inputs, [output], *attributes)
        return output

    def elementwise(self, name: str, *inputs: Tensor, dtype=None, attributes=()) -> Tensor:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
        return self.op(name, inputs, shape, dtype or inputs[-1].dtype, *attributes)

    def multiply(self, a: Tensor, b: Tensor, shift: int = 0) -> Tensor:
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.op("MUL", [a, b, self.constant(shift, "int8")], shape, "int32")

    def rescale(
        self,
        x: Tensor,
        dtype: str,
        scales: float | Sequence[float],
        *,
        zero_points: tuple[int, int] = (0, 0),
        rounding: str = "SINGLE_ROUND",
        unsigned: tuple[bool, bool] = (False, False),
    ) -> Tensor:
        bits = 16 if x.dtype == "int48" else 32
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [
            x,
            self.constant(fractions * 2 ** (bits - 1), f"int{bits}"),
            self.constant(bits - 1 - exponents, "int8"),
            self.constant(zero_points[0], x.dtype),
            self.constant(zero_points[1], dtype),
        ]
        mode = getattr(ts.RoundingMode, rounding)
        per_channel = len(fractions) > 1
        return self.op(
            "RESCALE", operands, x.shape, dtype, bits == 32, mode, per_channel, *unsigned
        )

    def clamp(self, x: Tensor, low: int, high: int) -> Tensor:
        limits = (list(np.array(limit, x.dtype).tobytes()) for limit in (low, high))
        return self.op("CLAMP", [x], x.shape, x.dtype, *limits, PROPAGATE)

    def slice(self, x: Tensor, start: Sequence[int], size: Sequence[int]) -> Tensor:
        return self.op("SLICE", [x, self.shape(start), self.shape(size)], size, x.dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.op("RESHAPE", [x, self.shape(shape)], shape, x.dtype)

    def concatenate(self, a: Tensor, b: Tensor, axis: int) -> Tensor:
        shape = list(a.shape)
        shape[axis] += b.shape[axis]
        return self.op("CONCAT", [a, b], shape, a.dtype, axis)

    def table(self, x: Tensor, entries: np.ndarray | None = None) -> Tensor:
        if entries is None:
            limits = None if x.dtype == "int8" else (-16000, 16000)
            entries = self.random([256 if x.dtype == "int8" else 513], x.dtype, limits)
        dtype = "int8" if x.dtype == "int8" else "int32"
        return self.op("TABLE", [x, self.constant(entries, x.dtype)], x.shape, dtype)

    def pool(
        self,
        name: str,
        x: Tensor,
        kernel: Sequence[int],
        *,
        stride: Sequence[int] = (1, 1),
        pad: Sequence[int] = (0, 0, 0, 0),
        zero_points: tuple[int, int] = (0, 0),
    ) -> Tensor:
        """MAX_POOL2D or AVG_POOL2D."""
        shape = x.shape[0], *_output_size(x, kernel, pad, stride, (1, 1)), x.shape[3]
        window = list(kernel), list(stride), list(pad)
        if name == "MAX_POOL2D":
            return self.op(name, [x], shape, x.dtype, *window, PROPAGATE)
        operands = [x, *(self.constant(value, x.dtype) for value in zero_points)]
        return self.op(name, operands, shape, x.dtype, *window, tosa_type("int32"))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        return self.op("TRANSPOSE", [x], shape, x.dtype, list(map(int, order)))

    def reduce(self, name: str, x: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        attributes = (axis, PROPAGATE) if name in ("REDUCE_MAX", "REDUCE_MIN") else (axis,)
        return self.op(name, [x], shape, x.dtype, *attributes)

    def convolve(
        self,
        name: str,
        x: Tensor,
        weights: Tensor,
        *,
        pad: Sequence[int] = (0, 0, 0, 0),
        stride: Sequence[int] = (1, 1),
        dilation: Sequence[int] = (1, 1),
        zero_point: int = 0,
    ) -> Tensor:
        """CONV2D, CONV3D or DEPTHWISE_CONV2D, with a random bias."""
        if name != "DEPTHWISE_CONV2D":
            depth, *kernel, _ = weights.shape
        else:
            kernel, depth = weights.shape[:2], math.prod(weights.shape[2:])
        size = _output_size(x, kernel, pad, stride, dilation)
        accumulator = "int32" if x.dtype == "int8" else "int48"
        operands = [
            x,
            weights,
            self.constant(self.random([depth], "int16", (-999, 999)), accumulator),
            self.constant(zero_point, x.dtype),
            self.constant(0, "int8"),
        ]
        attributes = list(pad), list(stride), list(dilation), False, tosa_type(accumulator)
        return self.op(name, operands, (x.shape[0], *size, depth), accumulator, *attributes)

    def control_flow(self, name: str, inputs, results, *bodies) -> list[Tensor]:
        """COND_IF or WHILE_LOOP. Each body is a function of tensors; `results` give the types."""
        arguments = inputs[1:] if name == "COND_IF" else inputs
        regions = [(self._name(), arguments, body) for body in bodies]
        self._regions += regions
        outputs = [self._tensor(result.shape, result.dtype) for result in results]
        self._operator(name, inputs, outputs, *(region[0] for region in regions))
        return outputs

    def serialize(self, outputs: Sequence[Tensor]) -> bytes:
        self._mark_outputs(outputs)
        for name, arguments, body in self._regions:
            self._serializer.startRegion(name)
            self._serializer.currRegion.addBasicBlock(name)
            self._mark_outputs(body(*(self._argument(x.shape, x.dtype) for x in arguments)))
        return self._serializer.serialize()

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def _tensor(self, shape: Sequence[int], dtype: str) -> Tensor:
        tensor = Tensor(self._name(), tuple(map(int, shape)), dtype)
        block = self._serializer.currRegion.currBasicBlock
        block.addTensor(tensor.name, list(tensor.shape), tosa_type(dtype))
        return tensor

    def _argument(self, shape: Sequence[int], dtype: str) -> Tensor:
        tensor = self._tensor(shape, dtype)
        self._serializer.currRegion.currBasicBlock.addInput(tensor.name)
        return tensor

    def _mark_outputs(self, outputs: Sequence[Tensor]) -> None:
        for tensor in outputs:
            self._serializer.currRegion.currBasicBlock.addOutput(tensor.name)

    def _operator(self, name: str, inputs, outputs, *attributes) -> None:
        op = getattr(ts.Op, name)
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(op, *attributes)
        names = [[tensor.name for tensor in side] for side in (inputs, outputs)]
        self._serializer.addOperator(op, *names, attribute)


def assert_same_side_by_side(session, samples):
    alone = [session.run(inputs) for inputs in samples]
    try:
        together = session.run_samples([*map(np.stack, zip(*samples, strict=True))], len(samples))
    except Unsupported as error:
        refusal = str(error)
    else:
        for rows, own in zip(together, zip(*alone, strict=True), strict=True):
            np.testing.assert_array_equal(rows, own)
        return
    # Only a branch or an index leaves no plan.
    assert refusal.endswith("has no plan")
    used = decode_folded(session.network.hardware, session.network.command_stream).values()
    assert {"OP_BRANCH", "DMA0_IDX"} & {getattr(command, "name", None) for command in used}


def assert_exact(graph: Graph, outputs: Sequence[Tensor], npu: str, **options: Any) -> bytes:
    """Requires that the NPU gives the bytes that the reference model gives. Returns the blob."""
    tosa = graph.serialize(outputs)
    wanted = tosa_reference.run(tosa, graph.inputs)
    blob = vela.compile_for(tosa, npu, **options)
    # Once as a first sample, and once by the plan that other inputs left.
    session, samples = ethosu.Session(blob), [graph.inputs, graph.inputs]
    with contextlib.suppress(SimulatorError):
        session.run(flipped := [np.flip(values) for values in graph.inputs])
        samples.insert(1, flipped)
    results = [*ethosu.Session(blob).run(graph.inputs), *session.run(graph.inputs)]
    assert_same_side_by_side(session, samples)
    for got, want in zip(results, [*wanted, *wanted], strict=True):
        # Compared as integers, so that a boolean must be exactly 0 or 1.
        dtype = np.dtype(f"i{want.itemsize}")
        np.testing.assert_array_equal(got.view(dtype).reshape(want.shape), want.view(dtype))
    return blob
