"""Makes a `program` job of a `.pte` or a `.tflite`."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oprig.capture.array_files import Flat, with_shapes_known
from oprig.capture.batches import ModelInputs, SampleSource
from oprig.capture.blobs import Blobs, is_array, leaves, named_tensors
from oprig.capture.data_sets import DataSets
from oprig.capture.model_files import ProgramFile, read_model, read_program
from oprig.capture.names import Naming
from oprig.capture.pixels import Pixels, is_uint8
from oprig.capture.ports import TensorSpec
from oprig.capture.signature import Signature
from oprig.errors import CaptureError
from oprig.job.programs import format_of
from oprig.job.run import is_placed
from oprig.job.tensor import Tensor
from oprig.spelling import quote

if TYPE_CHECKING:
    from oprig.capture.headers import ProgramHeader

WAY_THROUGH = (
    "Compile it yourself, and check the result: "
    'oprig.check(executorch_program, inputs, target=..., expect={"outputs": ...})'
)


def needs_program(what: object, why: str) -> CaptureError:
    return CaptureError(f"cannot capture {what}: {why}. {WAY_THROUGH}")


def program_fields(
    file: ProgramFile, inputs: Any, fields: dict[str, Any], blobs: Blobs, pixels: Pixels
) -> tuple[dict[str, Any], Callable[[], Signature]]:
    from oprig.capture.headers import read_header  # It loads numpy.

    inputs = _with_bundled_case(file, inputs, fields)
    given = [inputs, fields.pop("kwargs", None)]
    header = read_header(file.data, fields.get("method"))
    kind, names = header.format, header.input_names
    quantize = fields.get("quantize")
    if kind == "pte" and isinstance(quantize, Mapping) and quantize.get("calibration") is not None:
        raise CaptureError("calibration does not apply: a .pte is already compiled")
    if header.damaged and not (is_placed(fields) and inputs is None and "samples" not in fields):
        raise CaptureError(f"this .{kind} is damaged or cut short: its tables cannot be read")
    if not is_placed(fields):
        if kind == "tflite" and header.target is None:
            raise CaptureError("Vela has not compiled this .tflite, so name a target or a board")
        fields["target"] = header.target
    fields |= header.quantize_for(fields)
    if fields.get("reference") is not None:
        fields["reference"] = _reference(fields["reference"], blobs)
    pixels.usual_side = "last" if kind == "tflite" else "first"
    data = DataSets(fields, header.inputs, pixels)
    described = _describe_inputs(given, header, blobs, pixels)
    if source := data.first_source:
        data.require_inputs(given=bool(described))
        intake = _intake(header, described, source, given, pixels)
        fields, first = data.describe(intake, blobs)
        described = described or first
    else:
        fields = data.fields(blobs)
    program = {"blob": blobs.add(file.data)} | ({} if kind == "pte" else {"format": kind})
    expect, outputs = fields.get("expect"), None
    if isinstance(expect, Mapping) and expect.get("outputs") is not None:
        outputs = named_tensors(expect["outputs"])
        # The inputs that a `.pte` writes to are its first outputs, and may be left out.
        specs = header.outputs[-len(outputs) :] if kind == "pte" else header.outputs
        outputs = with_shapes_known(outputs, specs, pixels).as_outputs(header.output_names, names)
        fields = fields | {"expect": {**expect, "outputs": outputs}}
    fields = blobs.with_outputs(fields, _or_floats(header.outputs, outputs))
    fields |= {"program": program, "inputs": described}
    return fields, partial(_signature, header, described, given, pixels)


def _signature(
    header: "ProgramHeader", inputs: list[Any], given: list[Any], pixels: Pixels
) -> Signature:
    # An input with a dynamic shape keeps the one that it was checked with.
    shapes = dict(enumerate(tuple(Tensor.parse(one).dimensions) for one in inputs))
    names = dict(enumerate(header.input_names[0] if header.input_names else ()))
    ports = [
        spec._replace(name=names.get(at) or spec.name, shape=shapes.get(at, spec.shape))
        for at, spec in enumerate(header.inputs)
    ]
    arguments = sum(leaf is not None for leaf in leaves(given))
    keys = header.output_names[0] if header.format == "pte" and header.output_names else ()

    def arrange(call: tuple[tuple[Any, ...], dict[str, Any]]) -> list[Any]:
        return _arrange(len(ports), arguments, header.input_names, call if call[1] else call[0])

    def nest(tensors: list[Any]) -> Any:
        if all(keys) and len(set(keys)) == len(tensors):
            return dict(zip(keys, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    return Signature(ModelInputs(ports, arrange, header.returned), nest, pixels)


def _with_bundled_case(file: ProgramFile, inputs: Any, fields: dict[str, Any]) -> Any:
    """A `.bpte` gives the inputs and the expected outputs of a job that has no data of its own."""
    cases = [case for case in file.cases if fields.get("method") in (None, case.method)]
    if not cases or inputs is not None or fields.get("samples") is not None:
        return inputs
    fields["method"], inputs, outputs = cases[0]
    expect = fields.get("expect") or {}
    if outputs and isinstance(expect, Mapping) and expect.get("outputs") is None:
        fields["expect"] = {**expect, "outputs": outputs}
    if len(cases) > 1:
        note = (
            f"This is the first of the file's {len(cases)} tests; `oprig run FILE` runs them all."
        )
        fields["notes"] = [*fields.get("notes", ()), note]
    return inputs


def _reference(given: Any, blobs: Blobs) -> Any:
    if isinstance(given, Mapping):
        return given
    try:
        if isinstance(given, bytes | bytearray | memoryview):
            file = read_program(bytes(given))
        elif isinstance(given, str | os.PathLike):
            file = read_model(Path(given))
        else:
            raise CaptureError(f"expected the path or the bytes of a .tflite, not {quote(given)}")
        if not (isinstance(file, ProgramFile) and format_of(file.data) == "tflite"):
            raise CaptureError("expected a .tflite: the one from before Vela, or the float model")
    except CaptureError as error:
        raise CaptureError(f"reference: {error}") from None
    return {"blob": blobs.add(file.data)}


def _describe_inputs(
    given: list[Any], header: "ProgramHeader", blobs: Blobs, pixels: Pixels
) -> list[Any]:
    """`given` has the inputs and the keyword arguments."""
    given = [with_shapes_known(given[0], header.inputs, pixels), given[1]]
    for leaf in leaves(given):
        foreign = hasattr(leaf, "__dict__") and not (is_array(leaf) or isinstance(leaf, Tensor))
        if foreign or isinstance(leaf, str | bytes | Path):
            raise CaptureError(f"a program's inputs are tensors or arrays, not {quote(leaf)}")
    ordered = _in_order(given if given[1] else given[0], header.input_names)
    dtypes = _or_floats(header.inputs, ordered, pixels)
    if len(ordered) == len(dtypes):
        specs = (spec._replace(dtype=t) for spec, t in zip(header.inputs, dtypes, strict=True))
        ordered = [
            pixels.converted(pixels.oriented(value, spec), spec) if is_array(value) else value
            for value, spec in zip(ordered, specs, strict=True)
        ]
    return blobs.tensors_in(ordered, "an input", dtypes)


def _intake(
    header: "ProgramHeader",
    inputs: list[Any],
    source: SampleSource,
    given: list[Any],
    pixels: Pixels,
) -> ModelInputs:
    """The samples have the shapes and the dtypes of the inputs, or else of the program's own."""
    import numpy as np

    names = header.input_names
    first = np.zeros(0, np.uint8) if source.folder else _first_in_order(source.first, names)
    dtypes = _or_floats(header.inputs, first, pixels)
    forms = [(tuple(t.dimensions), t.element_type) for t in map(Tensor.parse, inputs)] or [
        (spec.shape, dtype) for spec, dtype in zip(header.inputs, dtypes, strict=True)
    ]
    if not (forms and all(dtype for _, dtype in forms)):
        raise CaptureError("the program does not say what it takes, so give its inputs too")
    own = dict(enumerate(names[0] if names else ()))
    ports = [TensorSpec(own.get(at) or f"input {at}", *form) for at, form in enumerate(forms)]
    arguments = sum(leaf is not None for leaf in leaves(given))
    arrange = partial(_arrange, len(ports), arguments, names)
    return ModelInputs(ports, arrange, header.returned)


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


def _or_floats(specs: Sequence[TensorSpec], given: Any, pixels: Pixels | None = None) -> list[str]:
    """Floats may stand for a program's integers, and the worker converts them."""
    floats = [
        "float" in str(getattr(leaf.dtype, "name", leaf.dtype))
        or (pixels is not None and pixels.normalizes and is_uint8(leaf))
        for leaf in leaves(given)
        if is_array(leaf)
    ]
    return [
        "float32" if "int" in spec.dtype and any(floats[index:][:1]) else spec.dtype
        for index, spec in enumerate(specs)
    ]


def _arrange(tensors: int, arguments: int, names: Sequence[Naming], call: Any) -> list[Any]:
    """A call may repeat the plain values that are among the inputs."""
    arrays = list(filter(is_array, _in_order(call, names)))
    found = len(arrays) + sum(not is_array(leaf) for leaf in leaves(call))
    if len(arrays) != tensors or found not in (tensors, arguments):
        raise CaptureError(f"the program takes {tensors} tensors, but got {found} values")
    return arrays
