"""Writes a bundle as ExecuTorch's own bundled program. See its bundled_program_schema.fbs."""

from typing import Any

import flatbuffers
import numpy as np

from oprig.bundles.contents import Contents
from oprig.bundles.tables import OFFSET, aligned, table, vector
from oprig.bundles.vectors import Bundled
from oprig.capture.headers.pte import SCALAR_TYPES
from oprig.errors import SuiteError
from oprig.protocol.programs import PortSummary

IDENTIFIER, VERSION = b"BP08", 2
TENSOR = 1
# The members of the union Value that follow Tensor, and the type of the one field of each.
PLAIN = {"int": (2, "Int64"), "bool": (3, "Bool"), "float": (4, "Float64")}
SCALAR_NUMBERS = {name: number for number, name in SCALAR_TYPES.items()}


def bundled_program(contents: Contents) -> bytes:
    builder, tensors = flatbuffers.Builder(len(contents.program)), iter(contents.inputs)
    program = aligned(builder, contents.program, 32)
    inputs = [
        _tensor(builder, next(tensors)) if port.is_tensor else _plain(builder, port)
        for port in contents.summary.inputs
    ]
    outputs = [_tensor(builder, tensor) for tensor in contents.outputs]
    case = table(builder, (OFFSET, vector(builder, inputs)), (OFFSET, vector(builder, outputs)))
    method = builder.CreateString(contents.summary.method)
    suite = table(builder, (OFFSET, method), (OFFSET, vector(builder, [case])))
    suites = vector(builder, [suite])
    root = table(builder, ("Uint32", VERSION), (OFFSET, suites), (OFFSET, program))
    builder.Finish(root, file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def _tensor(builder: Any, tensor: Bundled) -> int:
    if (dtype := tensor.port.dtype) not in SCALAR_NUMBERS:
        raise SuiteError(f"a bundled program cannot hold {dtype}")
    order = tensor.port.dim_order
    # A dynamic tensor is smaller than its end.
    sizes = np.array([tensor.values.shape[order.index(n)] for n in range(len(order))], "<i4")
    vectors = (
        builder.CreateNumpyVector(sizes),
        aligned(builder, tensor.values.tobytes(), 16),
        builder.CreateByteVector(bytes(order)),
    )
    body = table(builder, ("Int8", SCALAR_NUMBERS[dtype]), *((OFFSET, at) for at in vectors))
    return table(builder, ("Uint8", TENSOR), (OFFSET, body))


def _plain(builder: Any, port: PortSummary) -> int:
    if port.dtype not in PLAIN:
        raise SuiteError("a bundled program's inputs are tensors and numbers")
    member, kind = PLAIN[port.dtype]
    return table(builder, ("Uint8", member), (OFFSET, table(builder, (kind, port.value))))
