"""A job can be given a file as it is: a `.pte`, or a `.tflite` from before or after Vela."""

from collections.abc import Sequence
from typing import Annotated, Literal

from oprig.job.fields import Digest, Request, one_of
from oprig.spelling import quote, unknown

Format = Literal["pte", "tflite"]
# Bytes 4 to 8 of a flatbuffer. ExecuTorch's go on with the version of its schema.
IDENTIFIERS: dict[bytes, Format] = {b"ET": "pte", b"TFL3": "tflite"}
HEAD_BYTES = 8
NEEDS_DATA = (
    "this .tflite is in floats, and an Ethos-U computes in integers. To have it quantized, give "
    "typical inputs with --calibration, or as `quantize.calibration`"
)
ONLY_WEIGHTS = (
    "only the weights of this .tflite are quantized, and an Ethos-U needs integer activations too. "
    "Convert the model without optimizations, and give that float .tflite with --calibration"
)


class ProgramBlob(Request):
    blob: Digest
    format: Annotated[Format, one_of("format", Format)] = "pte"
    """The service reads this from the blob."""


class ReferenceBlob(Request):
    blob: Digest


def format_of(data: bytes) -> Format | None:
    return next((kind for mark, kind in IDENTIFIERS.items() if data.startswith(mark, 4)), None)


def is_bundled(data: bytes) -> bool:
    """ExecuTorch's bundled program, a `.bpte`, holds a `.pte` and tests for it."""
    return data.startswith(b"BP0", 4)


def choose_method(methods: Sequence[str], wanted: str | None) -> str:
    """`methods` are those of a `.pte` that compute something."""
    listed = ", ".join(map(quote, methods)) or "none"
    if wanted is None and "forward" not in methods and len(methods) != 1:
        raise ValueError(f"the program's methods are {listed}; choose one with `method`")
    if wanted is not None and wanted not in methods:
        raise ValueError(f"{unknown('method', wanted, methods)} (the program has {listed})")
    return wanted or ("forward" if "forward" in methods else methods[0])
