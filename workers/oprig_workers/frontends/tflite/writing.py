"""Writes other `.tflite` files from a model: one op of it, or the whole with other outputs."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import flatbuffers
import numpy as np

from oprig_workers.frontends.tflite.model import PLAN, Op, TfliteModel, TfliteTensor, schema

ALIGNMENT = 16


class _Buffer:
    """Kernels read constants in place, and the schema's own class does not align them."""

    def __init__(self, data: Any = None) -> None:
        self.data = b"" if data is None else bytes(data)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(self.data) if self.data else None
        schema.BufferStart(builder)
        if vector is not None:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def changed(entry: Any, **fields: Any) -> Any:
    other = copy(entry)
    vars(other).update(fields)
    return other


def pack(entry: Any) -> bytes:
    builder = flatbuffers.Builder()
    aligned = changed(entry, buffers=[_Buffer(buffer.data) for buffer in entry.buffers])
    builder.Finish(aligned.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def one_op(model: TfliteModel, op: Op) -> bytes:
    """The new model takes `op.fed`. Its tensors overlap as they did in the arena."""
    tensors = list(dict.fromkeys([*filter(None, op.inputs), *op.outputs, *op.intermediates]))
    rows: dict[TfliteTensor | None, int] = {tensor: row for row, tensor in enumerate(tensors)}
    operator = changed(
        op.entry,
        opcodeIndex=0,
        inputs=[rows.get(tensor, -1) for tensor in op.inputs],
        outputs=[rows[tensor] for tensor in op.outputs],
        intermediates=[rows[tensor] for tensor in op.intermediates] or None,
    )
    graph = schema.SubGraphT(
        tensors=[changed(t.entry, buffer=rows[t] + 1 if t.data else 0) for t in tensors],
        inputs=[rows[tensor] for tensor in op.fed],
        outputs=operator.outputs,
        operators=[operator],
    )
    places = _closed_up([t for t in tensors if t.offset is not None and not t.is_state])
    offsets = [places.get(tensor, -1) for tensor in tensors]
    plan = np.array([0, 1, len(tensors), *offsets], "<i4").tobytes()
    buffers = [_Buffer(data) for data in (None, *(tensor.data for tensor in tensors), plan)]
    return pack(
        schema.ModelT(
            version=model.entry.version,
            operatorCodes=[model.entry.operatorCodes[op.entry.opcodeIndex]],
            subgraphs=[graph],
            buffers=buffers,
            metadata=[schema.MetadataT(name=PLAN, buffer=len(buffers) - 1)],
        )
    )


def _closed_up(tensors: Sequence[TfliteTensor]) -> dict[TfliteTensor, int]:
    """Takes out the gaps between the tensors, so that an op needs no more room than its own."""
    places, end, removed = {}, 0, 0
    for tensor in sorted(tensors, key=lambda tensor: tensor.offset or 0):
        start = tensor.offset or 0
        removed += max(0, start - end) // ALIGNMENT * ALIGNMENT
        places[tensor], end = start - removed, max(end, start + tensor.nbytes)
    return places


def with_outputs(model: TfliteModel, count: int, outputs: Sequence[TfliteTensor]) -> bytes:
    """Writes the first `count` ops of the main subgraph, with these tensors as the outputs."""
    main, *others = model.entry.subgraphs
    cut = changed(main, operators=main.operators[:count], outputs=[t.index for t in outputs])
    return pack(changed(model.entry, subgraphs=[cut, *others], signatureDefs=None, metadata=None))


def cut_after(model: TfliteModel, ops: Sequence[int]) -> bytes:
    """Each of these ops gives one more output, and its readers take one more input in its place."""
    main, *others = model.entry.subgraphs
    tensors, operators = list(main.tensors), list(main.operators)
    inputs, outputs = list(main.inputs), list(main.outputs)
    for index in ops:
        (result,) = operators[index].outputs
        operators[index] = changed(operators[index], outputs=[len(tensors)])
        inputs.append(result)
        outputs.append(len(tensors))
        tensors.append(tensors[result])
    cut = changed(main, tensors=tensors, operators=operators, inputs=inputs, outputs=outputs)
    return pack(changed(model.entry, subgraphs=[cut, *others], signatureDefs=None, metadata=None))
