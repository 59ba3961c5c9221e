"""Measures the work of each op of a `.tflite` that the CPU has to do."""

import math
from collections.abc import Iterator

from oprig_workers.frontends.tflite.model import NPU_OP, Op, TfliteModel, schema
from oprig_workers.programs.program import CpuCall

POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
BINARY = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")
# These read only as much of their input as they give.
PICKING = ("GATHER", "GATHER_ND", "SLICE", "STRIDED_SLICE", "EMBEDDING_LOOKUP", "SHAPE")


def cpu_calls(model: TfliteModel) -> Iterator[CpuCall]:
    """Both branches of an IF count. What runs only once, at the start, does not."""
    once = {index for op in model.ops if op.name == "CALL_ONCE" for index in op.called}
    ends = {*model.main.inputs, *model.main.outputs}
    for op in (op for n, graph in enumerate(model.subgraphs) if n not in once for op in graph.ops):
        if op.name == NPU_OP:
            yield CpuCall(NPU_OP, elements=0, is_delegate=True)
            continue
        tensors = [*op.fed, *op.outputs]
        floats = {tensor for tensor in tensors if tensor.is_plain and tensor.dtype.kind == "f"}
        given = sum(tensor.size for tensor in op.outputs)
        read = 0 if op.name in PICKING or _steps(op) else max((t.size for t in op.fed), default=0)
        yield CpuCall(
            op.name,
            elements=max(given, read),
            steps=_steps(op),
            is_float=bool(floats),
            broadcasts=op.name in BINARY and len({t.shape for t in op.inputs if t}) > 1,
            converts_io=op.name in ("QUANTIZE", "DEQUANTIZE") and bool(floats & ends),
        )


def _steps(op: Op) -> int:
    if not (op.outputs and op.inputs and op.inputs[0]):
        return 0
    first, result, options = op.inputs[0], op.outputs[0], op.entry.builtinOptions
    weights = op.inputs[1] if len(op.inputs) > 1 else None
    if op.name in POOLS and isinstance(options, schema.Pool2DOptionsT):
        return int(result.size * options.filterHeight * options.filterWidth)
    if not (weights and weights.size and result.size and result.shape):
        return 0
    if op.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return result.size // result.shape[-1] * weights.size
    if op.name == "TRANSPOSE_CONV" and op.fed:
        return math.prod(op.fed[-1].shape[:-1]) * weights.size
    if op.name == "BATCH_MATMUL" and len(first.shape) > 1:
        return result.size * first.shape[-2 if getattr(options, "adjX", False) else -1]
    if op.name in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"):
        constants = sum(tensor.size for tensor in op.inputs if tensor and tensor.data)
        return result.size // result.shape[-1] * constants
    return 0
