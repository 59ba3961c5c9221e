"""Makes LiteRT round a fully connected layer as TFLite Micro and the NPU do.

LiteRT's rescales in one step where they take two, so about one int8 value in a thousand differs.
Its convolution agrees with them, and such a layer is a convolution of one pixel.
"""

from typing import Any

import numpy as np

from oprig_workers.frontends.tflite.model import Op, TfliteModel, TfliteTensor, schema
from oprig_workers.frontends.tflite.writing import changed, pack


def as_micro_rounds(model: TfliteModel) -> bytes:
    entry = changed(model.entry, metadata=None)
    kinds = (schema.BuiltinOperator.RESHAPE, schema.BuiltinOperator.CONV_2D)
    added = [schema.OperatorCodeT(deprecatedBuiltinCode=k, builtinCode=k, version=1) for k in kinds]
    entry.operatorCodes = [*(entry.operatorCodes or ()), *added]
    entry.buffers, entry.subgraphs = list(entry.buffers), list(map(changed, entry.subgraphs))
    for graph, own in zip(entry.subgraphs, model.subgraphs, strict=True):
        graph.tensors, graph.operators = list(map(_with_its_axis, own.tensors)), []
        for op in own.ops:
            graph.operators += _as_convolution(op, graph, entry) if _is_dense(op) else [op.entry]
    return pack(entry)


def _with_its_axis(tensor: TfliteTensor) -> Any:
    """Old converters gave a bias the axis of its weights. LiteRT refuses that, and Micro not."""
    quantization = tensor.entry.quantization
    if quantization is None or len(tensor.shape) != 1 or not quantization.quantizedDimension:
        return tensor.entry
    return changed(tensor.entry, quantization=changed(quantization, quantizedDimension=0))


def _is_dense(op: Op) -> bool:
    if op.name != "FULLY_CONNECTED":
        return False
    source, weights = op.inputs[:2]
    if not (source and source.qparams and weights and weights.data and weights.is_plain):
        return False
    symmetric = not (weights.qparams and weights.qparams.zero_point)
    return weights.dtype == np.int8 and symmetric and source.dtype == op.outputs[0].dtype


def _as_convolution(op: Op, graph: Any, entry: Any) -> list[Any]:
    source, weights, bias, *_ = (*op.inputs, None)
    assert source is not None
    assert weights is not None
    (result,), (units, depth) = op.outputs, weights.shape
    reshape, convolution = range(len(entry.operatorCodes))[-2:]

    def add(like: Any, shape: list[int], data: bytes | None = None) -> int:
        tensor = changed(like, shape=shape, shapeSignature=None)
        if data is not None:
            tensor.buffer = len(entry.buffers)
            entry.buffers.append(schema.BufferT(data=data))
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    def reshaping(before: int, after: int) -> Any:
        shape = np.array(graph.tensors[after].shape, "<i4")
        sizes = add(schema.TensorT(type=schema.TensorType.INT32), [shape.size], shape.tobytes())
        return schema.OperatorT(opcodeIndex=reshape, inputs=[before, sizes], outputs=[after])

    rows = source.size // depth
    picture, made = add(source.entry, [1, 1, rows, depth]), add(result.entry, [1, 1, rows, units])
    if bias is None:
        wide = source.dtype == np.int16
        kind = schema.TensorT(type=schema.TensorType.INT64 if wide else schema.TensorType.INT32)
        offsets = add(kind, [units], bytes(units * (8 if wide else 4)))
    else:
        offsets = bias.index
    activation = getattr(op.entry.builtinOptions, "fusedActivationFunction", 0)
    convolve = schema.OperatorT(
        opcodeIndex=convolution,
        inputs=[picture, add(weights.entry, [units, 1, 1, depth]), offsets],
        outputs=[made],
        builtinOptionsType=schema.BuiltinOptions.Conv2DOptions,
        builtinOptions=schema.Conv2DOptionsT(
            strideW=1, strideH=1, fusedActivationFunction=activation
        ),
    )
    return [reshaping(source.index, picture), convolve, reshaping(made, result.index)]
