"""A `.pte` or a `.tflite`, as a `program` job."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from oprig.capture.batches import Intake, Port
from oprig.capture.blobs import Blobs, is_array, leaves
from oprig.capture.data_sets import DataSets
from oprig.errors import CaptureError
from oprig.job.programs import format_of
from oprig.job.tensor import Tensor
from oprig.spelling import quote

MODEL_SUFFIXES = (".pt2", ".pte", ".tflite")
AS_IT_IS = {"pte": "already compiled", "tflite": "not quantized again"}
WAY_THROUGH = (
    "Compile it yourself, and check the result: "
    'oprig.check(executorch_program, inputs, target=..., expect={"outputs": ...})'
)


def needs_program(what: object, why: str) -> CaptureError:
    return CaptureError(f"cannot capture {what}: {why}. {WAY_THROUGH}")


def read_file(path: Path) -> Any:
    """Give the bytes of a `.pte` or a `.tflite`, or the `ExportedProgram` in a `.pt2`."""
    try:
        if path.suffix.lower() in MODEL_SUFFIXES[1:]:
            return path.read_bytes()
        if path.suffix.lower() != ".pt2":
            raise CaptureError("expected a file that ends in .pt2, .pte or .tflite")
        with path.open("rb") as file:
            from oprig.capture.exporting import load

            return load(file)
    except OSError as error:
        raise CaptureError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CaptureError(f"cannot read {quote(str(path))}: {error}") from None
    except ImportError as error:
        raise CaptureError(f"reading a .pt2 file needs PyTorch: {error}") from error


def program_fields(
    file: bytes, inputs: Any, fields: dict[str, Any], blobs: Blobs
) -> dict[str, Any]:
    if (kind := format_of(file)) is None:
        raise CaptureError(
            "this is not an ExecuTorch program or a TFLite model: "
            "it lacks the header of a .pte and of a .tflite file"
        )
    given = [inputs, fields.pop("kwargs", None)]
    for leaf in leaves(given):
        foreign = hasattr(leaf, "__dict__") and not (is_array(leaf) or isinstance(leaf, Tensor))
        if foreign or isinstance(leaf, str | bytes | Path):
            raise CaptureError(f"a program's inputs are tensors or arrays, not {quote(leaf)}")
    quantize = fields.get("quantize")
    if isinstance(quantize, Mapping) and quantize.get("calibration") is not None:
        raise CaptureError(f"calibration does not apply: a .{kind} is {AS_IT_IS[kind]}")
    from oprig.capture.headers import read_header  # It loads numpy.

    header = read_header(file, fields.get("method"))
    if not (fields.get("target") or fields.get("board")):
        if header.damaged:
            raise CaptureError(f"this .{kind} is damaged or cut short: its tables cannot be read")
        if kind == "tflite" and header.target is None:
            raise CaptureError("Vela has not compiled this .tflite, so name a target or a board")
        fields["target"] = header.target
    if header.quantize is not None:
        fields["quantize"] = header.quantize
    data = DataSets(fields)
    described = blobs.tensors_in(given, "an input", _or_floats(header.inputs, given))
    if data.first_source:
        tensors = list(map(Tensor.parse, described))
        dtypes = _or_floats(header.inputs, data.first_source.first)
        forms = [(tuple(tensor.dimensions), tensor.element_type) for tensor in tensors] or [
            (shape, dtype or "") for shape, dtype in zip(header.input_shapes, dtypes, strict=True)
        ]
        if not (forms and all(dtype for _, dtype in forms)):
            raise CaptureError("the program does not say what it takes, so give its inputs too")
        ports = [Port(f"input {index}", *form) for index, form in enumerate(forms)]
        arguments = sum(leaf is not None for leaf in leaves(given))
        intake = Intake(ports, partial(_arrange, len(ports), arguments))
        fields, first = data.describe(intake, blobs)
        described = described or first
    else:
        fields = data.fields(blobs)
    program = {"blob": blobs.add(file)} | ({} if kind == "pte" else {"format": kind})
    expect = fields.get("expect")
    outputs = _or_floats(header.outputs, expect.get("outputs") if type(expect) is dict else None)
    return blobs.with_outputs(fields, outputs) | {"program": program, "inputs": described}


def _or_floats(dtypes: Sequence[str | None], given: Any) -> list[str | None]:
    """Floats may stand for a program's integers, and the worker converts them."""
    floats = ["float" in str(leaf.dtype) for leaf in leaves(given) if is_array(leaf)]
    return [
        "float32" if "int" in str(dtype) and any(floats[index:][:1]) else dtype
        for index, dtype in enumerate(dtypes)
    ]


def _arrange(tensors: int, arguments: int, call: Any) -> list[Any]:
    """A call may repeat the plain values that are among the inputs."""
    found = list(leaves(call))
    arrays = list(filter(is_array, found))
    if len(arrays) != tensors or len(found) not in (tensors, arguments):
        raise CaptureError(f"the program takes {tensors} tensors, but got {len(found)} values")
    return arrays
