"""Checks that the ops of a given `.tflite` fit together, before anything is run."""

import math
from collections.abc import Iterator

from oprig_simulators import Corrupt
from oprig_workers.frontends.tflite.model import (
    CALLS,
    VARIABLE_OPS,
    Op,
    Subgraph,
    TfliteModel,
    TfliteTensor,
)

NEED_NO_INPUT = ("CALL_ONCE", "VAR_HANDLE")
NEED_NO_OUTPUT = (*CALLS, *VARIABLE_OPS)
# These cannot do without their weights.
HAVE_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def check_structure(model: TfliteModel) -> None:
    if not model.main.outputs:
        raise Corrupt("it has no output")
    custom, is_compiled = set(model.custom_ops), model.is_compiled
    for graph in model.subgraphs:
        problems = (
            *(problem for tensor in graph.tensors for problem in _in_tensor(tensor)),
            *(problem for op in graph.ops if op.name not in custom for problem in _in_op(op)),
            # Vela's streams write tensors that they do not list, and a run follows those.
            *(() if is_compiled else _in_order(graph)),
        )
        for problem in problems:
            raise Corrupt(problem)


def _in_tensor(tensor: TfliteTensor) -> Iterator[str]:
    if not tensor.has_known_type:
        yield f"{tensor} has no known type"
    scales = getattr(tensor.entry.quantization, "scale", None)
    if scales is not None and not all(0 <= scale < math.inf for scale in scales.tolist()):
        yield f"{tensor} has a scale that is negative or not finite"


def _in_op(op: Op) -> Iterator[str]:
    if not (any(op.inputs) or op.name in NEED_NO_INPUT):
        yield f"a {op.name} has no input"
    if not (op.outputs or op.name in NEED_NO_OUTPUT):
        yield f"a {op.name} has no output"
    if op.name in HAVE_WEIGHTS and not (len(op.inputs) > 1 and all(op.inputs[:2])):
        yield f"a {op.name} has no weights"


def _in_order(graph: Subgraph) -> Iterator[str]:
    """TFLite Micro runs the ops as they are listed."""
    known = set(graph.inputs)
    for index, op in enumerate(graph.ops):
        for tensor in op.fed:
            if tensor not in known and tensor.size:
                yield f"op {index}, {op.name}, reads {tensor} before anything writes it"
        for tensor in op.outputs:
            if tensor.data is not None and not tensor.is_state:
                yield f"op {index}, {op.name}, writes to {tensor}, which is a constant"
        known.update(op.outputs)
    for tensor in graph.outputs:
        if tensor not in known and tensor.data is None and not tensor.is_state and tensor.size:
            yield f"nothing writes its output, {tensor}"
