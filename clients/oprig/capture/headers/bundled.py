"""Reads a `.bpte`. See ExecuTorch's bundled_program_schema.fbs."""

from typing import Any

from oprig.capture.headers.pte import BODY, KIND, SCALAR_TYPES
from oprig.capture.headers.tables import DAMAGE, FlatbufferTable
from oprig.capture.raw_files import from_memory
from oprig.errors import CaptureError
from oprig.job.programs import format_of

SUITES, PROGRAM = 1, 2
METHOD, CASES = 0, 1
INPUTS, OUTPUTS = 0, 1
SCALAR_TYPE, SIZES, DATA, DIM_ORDER = 0, 1, 2, 3
KIND_TENSOR = 1


def read_bundled(data: bytes) -> tuple[bytes, list[tuple[str, list[Any], list[Any]]]]:
    """Returns the `.pte`, and each test's method, inputs and expected outputs."""
    try:
        root = FlatbufferTable.root(data)
        if format_of(program := root.text(PROGRAM, len(data))) != "pte":
            raise ValueError("it holds no .pte")
        return program, [
            (suite.text(METHOD).decode(), _tensors(case, INPUTS), _tensors(case, OUTPUTS))
            for suite in root.items(SUITES)
            for case in suite.items(CASES)
        ]
    except DAMAGE as error:
        raise CaptureError(f"this .bpte is damaged or cut short: {error}") from None


def _tensors(case: FlatbufferTable, field: int) -> list[Any]:
    """A plain value is left out, as a program keeps the one that it was traced with."""
    tensors = (value.child(BODY) for value in case.items(field) if value.byte(KIND) == KIND_TENSOR)
    return [
        from_memory(
            tensor.text(DATA, tensor.count(DATA, 1)),
            SCALAR_TYPES[tensor.byte(SCALAR_TYPE)],
            tensor.integers(SIZES),
            list(tensor.text(DIM_ORDER)),
        )
        for tensor in tensors
    ]
