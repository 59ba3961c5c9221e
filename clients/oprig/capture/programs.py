"""Makes a `program` job of a `.pte` or a `.tflite`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from oprig.capture.array_files import Flat
from oprig.capture.batches import InputSpec, ModelInputs
from oprig.capture.blobs import Blobs, is_array, leaves, named_tensors
from oprig.capture.data_sets import DataSets
from oprig.capture.names import Naming
from oprig.errors import CaptureError
from oprig.job.programs import format_of
from oprig.job.run import is_placed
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
    """Returns the bytes of a `.pte` or a `.tflite`, or the `ExportedProgram` in a `.pt2`."""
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
    if not is_placed(fields):
        if header.damaged:
            raise CaptureError(f"this .{kind} is damaged or cut short: its tables cannot be read")
        if kind == "tflite" and header.target is None:
            raise CaptureError("Vela has not compiled this .tflite, so name a target or a board")
        fields["target"] = header.target
    header.check_quantize(quantize)
    if header.quantize is not None:
        fields["quantize"] = header.quantize
    data = DataSets(fields)
    names = header.input_names
    ordered = _in_order(given if given[1] else inputs, names)
    described = blobs.tensors_in(ordered, "an input", _or_floats(header.inputs, ordered))
    if source := data.first_source:
        tensors = list(map(Tensor.parse, described))
        dtypes = _or_floats(header.inputs, _first_in_order(source.first, names))
        forms = [(tuple(tensor.dimensions), tensor.element_type) for tensor in tensors] or [
            (shape, dtype or "") for shape, dtype in zip(header.input_shapes, dtypes, strict=True)
        ]
        if not (forms and all(dtype for _, dtype in forms)):
            raise CaptureError("the program does not say what it takes, so give its inputs too")
        own = dict(enumerate(names[0] if names else ()))
        ports = [InputSpec(own.get(at) or f"input {at}", *form) for at, form in enumerate(forms)]
        arguments = sum(leaf is not None for leaf in leaves(given))
        intake = ModelInputs(ports, partial(_arrange, len(ports), arguments, names))
        fields, first = data.describe(intake, blobs)
        described = described or first
    else:
        fields = data.fields(blobs)
    program = {"blob": blobs.add(file)} | ({} if kind == "pte" else {"format": kind})
    expect, outputs = fields.get("expect"), None
    if isinstance(expect, Mapping) and expect.get("outputs") is not None:
        outputs = named_tensors(expect["outputs"]).as_outputs(header.output_names, names)
        fields = fields | {"expect": {**expect, "outputs": outputs}}
    fields = blobs.with_outputs(fields, _or_floats(header.outputs, outputs))
    return fields | {"program": program, "inputs": described}


def _in_order(call: Any, names: Sequence[Naming]) -> list[Any]:
    """Orders a call's tensors as the program takes them. Only an `.npz` may hold more."""
    tensors = named_tensors(call)
    arranged = tensors.arranged(*names)
    in_file = isinstance(call, Flat)
    return arranged if in_file or len(arranged) == len(tensors) else list(tensors)


def _first_in_order(batch: Any, names: Sequence[Naming]) -> Any:
    """Only its dtypes are wanted. What is wrong with it is said once the batches are read."""
    try:
        return named_tensors(batch).arranged(*names)
    except CaptureError:
        return batch


def _or_floats(dtypes: Sequence[str | None], given: Any) -> list[str | None]:
    """Floats may stand for a program's integers, and the worker converts them."""
    floats = ["float" in str(leaf.dtype) for leaf in leaves(given) if is_array(leaf)]
    return [
        "float32" if "int" in str(dtype) and any(floats[index:][:1]) else dtype
        for index, dtype in enumerate(dtypes)
    ]


def _arrange(tensors: int, arguments: int, names: Sequence[Naming], call: Any) -> list[Any]:
    """A call may repeat the plain values that are among the inputs."""
    arrays = list(filter(is_array, _in_order(call, names)))
    found = len(arrays) + sum(not is_array(leaf) for leaf in leaves(call))
    if len(arrays) != tensors or found not in (tensors, arguments):
        raise CaptureError(f"the program takes {tensors} tensors, but got {found} values")
    return arrays
