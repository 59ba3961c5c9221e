"""The header of a `.tflite`. See TFLite's schema.fbs."""

import struct

from oprig.capture.headers.header import Header
from oprig.capture.headers.tables import Table
from oprig.job.targets import NPUS, read_target

OPERATOR_CODES, SUBGRAPHS, BUFFERS = 1, 2, 4
CUSTOM_CODE = 1
TENSORS, INPUTS, OUTPUTS, OPERATORS = 0, 1, 2, 3
OPCODE, OPERANDS = 0, 1
SHAPE, TYPE, BUFFER = 0, 1, 2

TYPES = dict(enumerate(["float32", "float16", "int32", "uint8", "int64"])) | {
    6: "bool",
    7: "int16",
    9: "int8",
    10: "float64",
}


def read(data: bytes) -> Header:
    model = Table.root(data)
    graph = model.item(SUBGRAPHS, 0)
    inputs, outputs = (
        [graph.item(TENSORS, index) for index in graph.integers(end)] for end in (INPUTS, OUTPUTS)
    )
    shapes = [tuple(tensor.integers(SHAPE)) for tensor in inputs]
    dtypes = [[TYPES.get(tensor.byte(TYPE)) for tensor in end] for end in (inputs, outputs)]
    held = {TYPES.get(tensor.byte(TYPE)) for tensor in graph.items(TENSORS)}
    quantize = "16a8w" if "int16" in held else None if held & {"int8", "uint8"} else False
    return Header("tflite", _target(model), dtypes[0], dtypes[1], shapes, quantize)


def _target(model: Table) -> str | None:
    codes = [code.text(CUSTOM_CODE) for code in model.items(OPERATOR_CODES)]
    for graph in model.items(SUBGRAPHS) if b"ethos-u" in codes else ():
        for operator in graph.items(OPERATORS):
            if codes[operator.integer(OPCODE)] == b"ethos-u":
                stream = graph.item(TENSORS, operator.integers(OPERANDS)[0])
                return _npu(model.item(BUFFERS, stream.integer(BUFFER)).text(0))
    return None


def _npu(payload: bytes) -> str | None:
    """The driver's payload begins with the CONFIG register that its commands are for."""
    magic, action, config = struct.unpack_from("<4sB3xI", payload)
    if (magic, action) != (b"COP1", 1):
        return None
    return read_target(f"{list(NPUS)[config >> 28]}-{2 ** (config & 15)}").name
