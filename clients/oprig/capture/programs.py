"""A program that the user compiled, as a `program` job."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from oprig.capture.batches import Intake, Port
from oprig.capture.blobs import Blobs, is_array, leaves
from oprig.capture.data_sets import DataSets
from oprig.errors import CaptureError
from oprig.job.tensor import Tensor
from oprig.spelling import quote

MODEL_SUFFIXES = (".pt2", ".pte")
WAY_THROUGH = (
    "Compile it yourself, and check the result: "
    'oprig.check(executorch_program, inputs, target=..., expect={"outputs": ...})'
)


def needs_program(what: object, why: str) -> CaptureError:
    return CaptureError(f"cannot capture {what}: {why}. {WAY_THROUGH}")


def read_file(path: Path) -> Any:
    """Give the bytes of a `.pte`, or the `ExportedProgram` in a `.pt2`."""
    try:
        if path.suffix.lower() == ".pte":
            return path.read_bytes()
        if path.suffix.lower() != ".pt2":
            raise CaptureError(f"expected a file that ends in {' or '.join(MODEL_SUFFIXES)}")
        with path.open("rb") as file:
            from oprig.capture.exporting import load

            return load(file)
    except OSError as error:
        raise CaptureError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CaptureError(f"cannot read {quote(str(path))}: {error}") from None
    except ImportError as error:
        raise CaptureError(f"reading a .pt2 file needs PyTorch: {error}") from error


def program_fields(pte: bytes, inputs: Any, fields: dict[str, Any], blobs: Blobs) -> dict[str, Any]:
    if pte[4:6] != b"ET":
        raise CaptureError("this is not an ExecuTorch program: it lacks the header of a .pte file")
    given = [inputs, fields.pop("kwargs", None)]
    for leaf in leaves(given):
        foreign = hasattr(leaf, "__dict__") and not (is_array(leaf) or isinstance(leaf, Tensor))
        if foreign or isinstance(leaf, str | bytes | Path):
            raise CaptureError(f"a program's inputs are tensors or arrays, not {quote(leaf)}")
    quantize = fields.get("quantize")
    if isinstance(quantize, Mapping) and quantize.get("calibration") is not None:
        raise CaptureError("calibration does not apply: a .pte is already compiled")
    from oprig.capture.signature import read_signature  # It loads numpy.

    signature, data = read_signature(pte), DataSets(fields)
    described = blobs.tensors_in(given, "an input", signature.inputs)
    if data.first_source:
        tensors = list(map(Tensor.parse, described))
        forms = [(tuple(tensor.dimensions), tensor.element_type) for tensor in tensors] or [
            (shape, dtype or "")
            for shape, dtype in zip(signature.input_shapes, signature.inputs, strict=True)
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
    program = {"program": {"blob": blobs.add(pte)}, "inputs": described}
    return blobs.with_outputs(fields, signature.outputs) | program


def _arrange(tensors: int, arguments: int, call: Any) -> list[Any]:
    """A call may repeat the plain values that are among the inputs."""
    found = list(leaves(call))
    arrays = list(filter(is_array, found))
    if len(arrays) != tensors or len(found) not in (tensors, arguments):
        raise CaptureError(f"the program takes {tensors} tensors, but got {len(found)} values")
    return arrays
