"""Finds the tensor arena that a `.tflite` needs, by asking TFLite Micro's own allocator.

The host's tables have 64-bit pointers, so they are a little larger than a board's.
"""

import re
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from oprig.job.micro_kernels import MICRO_KERNELS
from oprig_simulators.ethosu.integers import round_up
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.cmsis_buffers import buffers_of
from oprig_workers.frontends.tflite.interpreter import planned_bytes
from oprig_workers.frontends.tflite.model import NPU_OP, PLAN, Op, TfliteModel, schema
from oprig_workers.frontends.tflite.trial import trial
from oprig_workers.frontends.tflite.writing import changed, pack

ALIGNMENT = 16
# The search for the least arena stops this near to it.
NEAR = 128
# The Ethos-U kernel asks for an address and a size for each of its tensors.
FOR_A_BASE_ADDRESS = 12
# Without the allocator, its tables are taken to need at most this much.
FOR_THE_INTERPRETER, FOR_A_TENSOR, FOR_AN_OP, FOR_A_CHANNEL = 2048, 128, 640, 8
# And a kernel's scratch at most so many bytes for each element of its output.
SCRATCH_FOR_AN_ELEMENT = {
    "TRANSPOSE_CONV": 8,
    "MEAN": 4,
    "SUM": 4,
    "SVDF": 64,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 16,
}
REFUSAL = re.compile(r"Node (\w+) \(number \d+\w?\) failed to prepare")
USAGE = re.compile(r"Arena allocation head (\d+) bytes.*Arena allocation tail (\d+) bytes", re.S)


class Arena(NamedTuple):
    total: int
    tables: int
    """This much of it is neither tensors, variables nor scratch."""
    refused: str | None = None
    """The kernel of this op refuses it as the model is loaded."""


def arena_of(model: TfliteModel) -> Arena:
    """A model that the allocator refuses gets an upper bound, as does any where it is missing."""
    state = sum(_aligned(t.nbytes) for t in model.tensors if t.is_state and t.offset is None)
    variables = state + sum(map(_aligned, model.resource_variables.values()))
    kept = sum(_aligned(buffers_of(op).persistent) for op in model.ops)
    ample = kernels.ample_arena(model) + sum(buffers_of(op).scratch for op in model.ops)
    measured = _least_arena(_for_the_host(model), ample) if kernels.has_micro() else ""
    total, tail = _upper_bound(model, variables) if isinstance(measured, str) else measured
    refused = REFUSAL.search(measured) if isinstance(measured, str) else None
    # The allocator skips the bytes before the arena's first aligned one.
    return Arena(total + kept + ALIGNMENT, max(0, tail - variables) + kept, refused and refused[1])


def _aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


def _scratch_of(op: Op) -> int:
    if op.name == NPU_OP:
        return _aligned(FOR_A_BASE_ADDRESS * (len(op.inputs) + len(op.outputs))) + ALIGNMENT
    return _aligned(buffers_of(op).scratch)


def _for_the_host(model: TfliteModel) -> bytes:
    """Writes a model with the same needs, which is loaded and never run.

    An UNPACK takes any tensors as it is loaded. So it stands in for each op that the host has no
    kernel for, and holds as one more output any scratch that only a board's kernel asks for.
    """
    code = schema.BuiltinOperator.UNPACK
    codes = [*(model.entry.operatorCodes or ()), schema.OperatorCodeT(code, None, 1, code)]
    stand_in = {
        "opcodeIndex": len(codes) - 1,
        "builtinOptionsType": 0,
        "builtinOptions": None,
        "customOptions": None,
    }
    graphs, offsets = [], []
    for entry, graph in zip(model.entry.subgraphs, model.subgraphs, strict=True):
        tensors, operators = list(entry.tensors or ()), []
        for op in graph.ops:
            outputs, scratch = [tensor.index for tensor in op.outputs], []
            if size := _scratch_of(op):
                scratch.append(len(tensors))
                tensors.append(schema.TensorT(shape=[size], type=schema.TensorType.INT8))
            if op.name not in MICRO_KERNELS:
                operators.append(changed(op.entry, **stand_in, outputs=outputs + scratch))
                continue
            operators.append(op.entry)
            if scratch:
                alive = [tensor.index for tensor in op.inputs if tensor] + outputs
                operators.append(changed(op.entry, **stand_in, inputs=alive, outputs=scratch))
        graphs.append(changed(entry, tensors=tensors, operators=operators))
        offsets += [-1 if tensor.offset is None else tensor.offset for tensor in graph.tensors]
        offsets += [-1] * (len(tensors) - len(graph.tensors))
    plan = np.array([0, len(graphs), len(offsets), *offsets], "<i4").tobytes()
    buffers = [*_without_npu_data(model), schema.BufferT(data=plan)]
    metadata = [schema.MetadataT(name=PLAN, buffer=len(buffers) - 1)]
    parts = {"operatorCodes": codes, "subgraphs": graphs, "buffers": buffers, "metadata": metadata}
    return pack(changed(model.entry, **parts, signatureDefs=None))


def _without_npu_data(model: TfliteModel) -> Iterator[Any]:
    on_cpu = {t.entry.buffer for op in model.ops if op.name != NPU_OP for t in op.inputs if t}
    for index, buffer in enumerate(model.entry.buffers or ()):
        is_needed = index in on_cpu or buffer.data is None
        yield buffer if is_needed else schema.BufferT(data=buffer.data[:ALIGNMENT])


@lru_cache(maxsize=8)
def _least_arena(data: bytes, ample: int) -> tuple[int, int] | str:
    """Returns the least arena in which the model loads and its persistent tail, or the error."""
    if not (usage := USAGE.search(report := _load_in(data, ample))):
        return report
    head, tail = map(int, usage.groups())
    # While it plans, the allocator may need more than it keeps.
    low, high, step = head + tail - ALIGNMENT, ample, NEAR // 2
    while high - low > NEAR:
        size, step = _aligned(min(low + step, (low + high) // 2)), 8 * step
        low, high = (low, size) if USAGE.search(_load_in(data, size)) else (size, high)
    return high, tail


def _load_in(data: bytes, size: int) -> str:
    """Returns what TFLite Micro prints."""
    from tflite_micro import runtime

    def load() -> None:
        runtime.Interpreter.from_bytes(data, arena_size=size).print_allocations()

    with tempfile.TemporaryFile("w+", errors="replace") as report:
        trial(load, report)
        report.seek(0)
        return report.read()


def _upper_bound(model: TfliteModel, variables: int) -> tuple[int, int]:
    tensors, ops = model.tensors, model.ops
    unplanned = (t for t in tensors if t.data is None and t.offset is None and not t.is_state)
    reference = (SCRATCH_FOR_AN_ELEMENT.get(op.name, 0) * t.size for op in ops for t in op.outputs)
    scratch = max(chain(reference, map(_scratch_of, ops)), default=0)
    head = _aligned(planned_bytes(model)) + sum(_aligned(t.nbytes) for t in unplanned) + scratch
    weights = [t for op in ops if op.name != NPU_OP for t in op.inputs if t and t.data]
    copied = [t for op in ops if op.name == "BATCH_MATMUL" for t in op.inputs if t]
    tail = FOR_THE_INTERPRETER + FOR_A_TENSOR * len(tensors) + FOR_AN_OP * len(ops) + variables
    tail += 2 * FOR_A_CHANNEL * sum(max(tensor.shape, default=0) for tensor in weights)
    tail += sum(_aligned(tensor.nbytes) for tensor in copied)
    # An int16 kernel of a curve keeps a table.
    tail += 2**12 * sum(t.is_plain and t.dtype == np.int16 for op in ops for t in op.outputs[:1])
    return _aligned(head + tail), tail
