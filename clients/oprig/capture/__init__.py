"""Turns a user's module, or a program that they compiled, into a job and its blobs.

Only `exporting`, `feeding` and `graph` import torch, and only when a module is captured.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oprig.capture.array_files import with_files_read
from oprig.capture.blobs import Blobs
from oprig.capture.data_sets import BESIDE_SAMPLES
from oprig.capture.mapping import Blob
from oprig.capture.model_files import ProgramFile, model_name, read_model, read_program
from oprig.capture.pixels import Pixels
from oprig.capture.programs import needs_program, program_fields
from oprig.capture.signature import Signature
from oprig.errors import CaptureError, InvalidRequest
from oprig.job.fields import Request
from oprig.job.schema import Job

FROM_CAPTURE = ("op", "graph", "program", "outputs", "out")
# Keywords of ExecuTorch's own calls, which take code.
OWN_TOOLS = ("quantizer", "partitioner", "passes", "transform_passes", "compile_spec")


class Captured(NamedTuple):
    job: Job
    blobs: dict[str, Blob]
    """The job refers to these weights, inputs and programs by SHA-256."""


def capture(module: Any, inputs: Any = None, **job_fields: Any) -> Captured:
    """Makes the job that checks `module` on `inputs`. Nothing is sent.

    `module` is an `nn.Module`, a function, an `ExportedProgram`, a compiled ExecuTorch program
    or its bytes, or the path of a model's file, whatever its name. `inputs` is a tensor, a tuple
    of arguments or a dict of keyword arguments; for both kinds, give the keywords as `kwargs`.

    `samples` and `quantize.calibration` are each a stacked tensor or array, or an iterable of
    samples or batches. `classes` has the right class of each sample, unless the batches bring
    their own, and `metric` says how they are scored. With `ordered` state carries over, and
    `feedback` gives outputs back as inputs. Without `inputs`, the first sample serves.
    `.npy`, `.npz` and `.bin` files may stand for any of these tensors, and for the right outputs.
    So may a folder of pictures for samples. Pixels are normalized by `mean` and `std`.
    """
    return capture_with_signature(module, inputs, job_fields)[0]


def capture_with_signature(
    module: Any, inputs: Any, job_fields: Mapping[str, Any]
) -> tuple[Captured, Callable[[], Signature]]:
    """Also returns a function that says how the model is called."""
    blobs = Blobs()
    fields = dict(job_fields)
    pixels = Pixels.take(fields)
    fields, signature = _fields(module, inputs, fields, blobs, pixels)
    if notes := pixels.said():
        fields["notes"] = [*fields.get("notes", ()), *notes]
    try:
        return Captured(Job.parse(fields), dict(blobs)), signature
    except InvalidRequest as error:
        if fields.get("graph"):
            from oprig.capture.graph import explain_refusal

            explain_refusal(error, fields["graph"])
        raise


def _fields(
    module: Any, inputs: Any, job_fields: Mapping[str, Any], blobs: Blobs, pixels: Pixels
) -> tuple[dict[str, Any], Callable[[], Signature]]:
    fields = {name: _plain(value) for name, value in job_fields.items()}
    if not isinstance(fields.get("quantize"), bool | str | Mapping | list | None):
        raise needs_program("your own quantizer", "a job is data, and holds no code")
    for name in fields:
        if name in OWN_TOOLS:
            raise needs_program(f"your own {name}", "a job is data, and holds no code")
        if name in FROM_CAPTURE:
            raise InvalidRequest.at((name,), "capture fills this in from the module")
        if name not in Job.model_fields and name not in BESIDE_SAMPLES:
            raise InvalidRequest.at((), Job.explain_unknown_field(name))
    inputs, fields = with_files_read(inputs), _with_files_read(fields)
    if isinstance(module, str | os.PathLike):
        fields.setdefault("name", model_name(Path(module)))
        module = read_model(Path(module))
    # ExecuTorch's own program objects keep their bytes in `buffer`.
    compiled = module if callable(module) else getattr(module, "buffer", module)
    if isinstance(compiled, bytes | bytearray | memoryview):
        module = read_program(bytes(compiled))
    if isinstance(module, ProgramFile):
        return program_fields(module, inputs, fields, blobs, pixels)
    if fields.get("reference") is not None:
        raise InvalidRequest.at(("reference",), "this is for a .tflite: a module is its own")
    try:
        from oprig.capture.graph import graph_fields
    except ImportError as error:
        raise CaptureError(f"capturing a module needs PyTorch: {error}") from error
    return graph_fields(module, inputs, fields, blobs, pixels)


def _with_files_read(fields: dict[str, Any]) -> dict[str, Any]:
    expect = fields.get("expect")
    if isinstance(expect, Mapping) and "outputs" in expect:
        fields = fields | {"expect": {**expect, "outputs": with_files_read(expect["outputs"])}}
    return fields


def _plain(value: Any) -> Any:
    return value.to_json() if isinstance(value, Request) else value
