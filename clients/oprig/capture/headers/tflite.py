"""Reads the header of a `.tflite`. See TFLite's schema.fbs."""

import math
import re
import struct

from oprig.capture.headers.header import ProgramHeader
from oprig.capture.headers.tables import FlatbufferTable, Layout
from oprig.capture.ports import TensorSpec
from oprig.job.targets import NPUS, read_target

OPERATOR_CODES, SUBGRAPHS, BUFFERS, SIGNATURES = 1, 2, 4, 7
CUSTOM_CODE = 1
TENSORS, INPUTS, OUTPUTS, OPERATORS = 0, 1, 2, 3
OPCODE, OPERANDS = 0, 1
SHAPE, TYPE, BUFFER, NAME = 0, 1, 2, 3
SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_SUBGRAPH = 0, 1, 4
ALIAS, ALIASED_TENSOR = 0, 1
DATA = 0
QUANTIZATION, SHAPE_SIGNATURE, SCALE, ZERO_POINT = 4, 7, 2, 3
RESULTS, CUSTOM_OPTIONS, INTERMEDIATES, METADATA = 2, 5, 8, 6
LAYOUT: Layout = {
    OPERATOR_CODES: {CUSTOM_CODE: 1},
    SUBGRAPHS: {
        TENSORS: {
            SHAPE: 4,
            NAME: 1,
            SHAPE_SIGNATURE: 4,
            QUANTIZATION: ({SCALE: 4, ZERO_POINT: 8},),
        },
        INPUTS: 4,
        OUTPUTS: 4,
        OPERATORS: {OPERANDS: 4, RESULTS: 4, CUSTOM_OPTIONS: 1, INTERMEDIATES: 4},
    },
    BUFFERS: {DATA: 1},
    METADATA: {0: 1},
    SIGNATURES: {SIGNATURE_INPUTS: {ALIAS: 1}, SIGNATURE_OUTPUTS: {ALIAS: 1}},
}

# What converters put around the name that a model gave: `serving_default_a:0`, `input_1_int8`.
DECORATION = re.compile(r"^serving_default_|(:0)?(_u?int8|_int16)?$")
MOST_NAME_BYTES = 256

TYPES = dict(enumerate(["float32", "float16", "int32", "uint8", "int64"])) | {
    6: "bool",
    7: "int16",
    9: "int8",
    10: "float64",
}


def read(data: bytes) -> ProgramHeader:
    model = FlatbufferTable.root(data)
    graph = model.item(SUBGRAPHS, 0)
    inputs, outputs = (
        [graph.item(TENSORS, index) for index in graph.integers(end)] for end in (INPUTS, OUTPUTS)
    )
    target, tensors = _target(model), list(graph.items(TENSORS))
    held = {TYPES.get(tensor.byte(TYPE)) for tensor in tensors}
    scaled = list(filter(_has_scale, tensors))
    only_constants = all(model.item(BUFFERS, t.integer(BUFFER)).count(DATA, 1) for t in scaled)
    quantize = "16a8w" if "int16" in held else None if held & {"int8", "uint8"} else False
    if "float32" in held and only_constants and target is None:
        quantize = False
    return ProgramHeader(
        "tflite",
        target,
        inputs=[_spec(f"input {at}", tensor) for at, tensor in enumerate(inputs)],
        outputs=[_spec(f"output {at}", tensor) for at, tensor in enumerate(outputs)],
        quantize=quantize,
        has_quantized_weights=bool(scaled),
        input_names=_names(model, graph.integers(INPUTS), SIGNATURE_INPUTS),
        output_names=_names(model, graph.integers(OUTPUTS), SIGNATURE_OUTPUTS),
    )


def check_tables(data: bytes) -> None:
    """Raises `TooManyReads` for a file that a full reader would spend too long on."""
    FlatbufferTable.root(data, math.inf).visit(LAYOUT)


def _spec(name: str, tensor: FlatbufferTable) -> TensorSpec:
    shape = tuple(tensor.integers(SHAPE))
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    return TensorSpec(name, shape, TYPES.get(tensor.byte(TYPE), ""), (), _has_scale(tensor))


def _has_scale(tensor: FlatbufferTable) -> bool:
    return tensor.has(QUANTIZATION) and bool(tensor.child(QUANTIZATION).count(SCALE))


def _names(model: FlatbufferTable, indices: list[int], side: int) -> list[list[str]]:
    """Lists the tensors' names in the signature, then their own, both bare and as written."""
    graph = model.item(SUBGRAPHS, 0)
    written = [_text(graph.item(TENSORS, index), NAME) for index in indices]
    names = [[DECORATION.sub("", name) for name in written], written]
    for signature in model.items(SIGNATURES):
        if signature.integer(SIGNATURE_SUBGRAPH) == 0:
            aliases = {m.integer(ALIASED_TENSOR): _text(m, ALIAS) for m in signature.items(side)}
            # A tool that renumbers the tensors may have left the signature as it was.
            if aliases.keys() == set(indices):
                return [[aliases[index] for index in indices], *names]
    return names


def _text(table: FlatbufferTable, field: int) -> str:
    return table.text(field, MOST_NAME_BYTES).decode(errors="replace")


def _target(model: FlatbufferTable) -> str | None:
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
