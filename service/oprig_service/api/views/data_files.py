"""Reads the form's arrays and pictures into a job, by the code that reads `oprig run`'s."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from oprig.capture import capture
from oprig.capture.batches import ModelInputs
from oprig.capture.blobs import Blobs, named_tensors
from oprig.capture.data_sets import DataSets
from oprig.capture.mapping import PIECE_BYTES, pieces
from oprig.capture.pictures import SUFFIXES
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError, InvalidRequest, NotFound
from oprig.job.change import merged
from oprig.job.fields import Count, Digest, Request
from oprig.job.limits import Limits
from oprig.job.programs import ProgramBlob
from oprig.job.run import Entry
from oprig.job.tensor import Tensor
from oprig.spelling import quote
from oprig_service.store.blobs import BlobStore

DataField = Literal[
    "inputs", "expect.outputs", "quantize.calibration", "samples.inputs", "samples.classes"
]
SETS: tuple[DataField, ...] = ("quantize.calibration", "samples.inputs")
# A message of capture's that begins with one of these words is about that field.
BLAMED = {
    "calibration": "quantize.calibration",
    "classes": "samples.classes",
    "sample": "samples.inputs",
    "mean": "mean",
}


def _stay_inside(path: str) -> str:
    if "\\" in path or ":" in path[:2] or {"", ".", ".."} & {*path.split("/")}:
        raise ValueError(f"expected a file's name, or its path in a folder, not {quote(path)}")
    return path


class File(Request):
    path: Annotated[str, AfterValidator(_stay_inside)]
    size: Count


class Upload(Request):
    blob: Digest
    """This holds the files end to end."""
    files: Annotated[list[File], Field(min_length=1)]


class JobWithFiles(Request):
    job: Entry
    uploads: Annotated[dict[DataField, Upload], Field(min_length=1)]
    pixels: dict[Literal["mean", "std"], str] = Field(default_factory=dict)


def with_files_read(asked: JobWithFiles, store: BlobStore, limits: Limits) -> Entry:
    """Changes only the fields that have files, and those that follow from them."""
    pixels: Entry = {name: text for name, text in asked.pixels.items() if text.strip()}
    with tempfile.TemporaryDirectory() as scratch:
        given = {
            name: _unpacked(name, upload, Path(scratch, name), store, limits)
            for name, upload in asked.uploads.items()
        }
        read = _for_program if asked.job.get("program") else _for_graph
        try:
            fields, blobs = read(asked.job, given, pixels, store, limits)
        except CaptureError as error:
            raise _beside_its_field(str(error), scratch, list(given)) from None
        for blob in blobs.values():
            with store.receive() as write:
                for piece in pieces(blob):
                    write(piece)
    notes = asked.job.get("notes", [])
    if (said := fields.pop("notes", None)) and isinstance(notes, list):
        fields["notes"] = [*notes, *(note for note in said if note not in notes)]
    return merged(asked.job, fields)


def _unpacked(
    name: DataField, upload: Upload, folder: Path, store: BlobStore, limits: Limits
) -> Path | list[Path]:
    """Returns what `oprig run` would be given: a folder of pictures, or files."""
    at = tuple(name.split("."))
    limits.check("max_samples", len(upload.files), at)
    paths = [folder / file.path for file in upload.files]
    try:
        whole = store.find(upload.blob)
        if whole.stat().st_size != sum(file.size for file in upload.files):
            raise ValueError("the files' sizes do not add up to the blob's")
        with whole.open("rb") as source:
            for file, path in zip(upload.files, paths, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as copy:
                    for start in range(0, file.size, PIECE_BYTES):
                        copy.write(source.read(min(PIECE_BYTES, file.size - start)))
    except NotFound:
        raise InvalidRequest.at(at, "the upload is gone; choose the files again") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise InvalidRequest.at(at, f"the files cannot be unpacked: {why}") from None
    if name in SETS and (top := upload.files[0].path.partition("/"))[1]:
        return folder / top[0]
    if name in SETS and all(path.suffix.lower() in SUFFIXES for path in paths):
        return folder
    return paths[0] if name == "samples.classes" and not paths[1:] else paths


def _keywords(job: Entry, given: dict[DataField, Any]) -> Entry:
    """Makes capture's keywords. None of the job's own text gets there, to be taken for a path."""
    own = job["samples"] if isinstance(job.get("samples"), dict) else {}
    keywords: Entry = {}
    if "samples.inputs" in given:
        keywords = {"samples": given["samples.inputs"], "classes": given.get("samples.classes")}
        keywords |= {name: own[name] for name in ("metric", "feedback") if name in own}
    elif "samples.classes" in given:
        raise InvalidRequest.at(("samples", "classes"), "choose the samples' files too")
    if "quantize.calibration" in given:
        keywords["quantize"] = {"calibration": given["quantize.calibration"]}
    return keywords


def _data_in(made: Entry, given: dict[DataField, Any]) -> Entry:
    fields: Entry = {}
    if "samples.inputs" in given:
        own = made["samples"]
        fields["samples"] = {name: own[name] for name in ("inputs", "classes") if own.get(name)}
    if "quantize.calibration" in given:
        fields["quantize"] = {"calibration": made["quantize"]["calibration"]}
    return fields


def _for_program(
    job: Entry, given: dict[DataField, Any], pixels: Entry, store: BlobStore, limits: Limits
) -> tuple[Entry, Blobs]:
    try:
        program = store.find(ProgramBlob.parse(job["program"]).blob).read_bytes()
        inputs = given.get("inputs") or list(map(Tensor.parse, _listed(job.get("inputs")))) or None
    except NotFound:
        raise InvalidRequest.at(("program",), "the upload is gone; drop the file again") from None
    # The job's own target or boards are checked when it is sent.
    keywords = _keywords(job, given) | pixels | {"target": "ethos-u55", "method": job.get("method")}
    if "expect.outputs" in given:
        keywords["expect"] = {"outputs": given["expect.outputs"]}
    captured = capture(program, inputs, **keywords)
    made = captured.job.to_json()
    fields = _data_in(made, given) | {"notes": made.get("notes")}
    if "inputs" in given or (made.get("inputs") and not job.get("inputs")):
        fields["inputs"] = made["inputs"]
    if "expect.outputs" in given:
        fields["expect"] = {"outputs": made["expect"]["outputs"]}
    return fields, Blobs(captured.blobs)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _for_graph(
    job: Entry, given: dict[DataField, Any], pixels: Entry, store: BlobStore, limits: Limits
) -> tuple[Entry, Blobs]:
    """An op or a graph has its inputs already, and the samples get their shapes."""
    for name in given.keys() & {"inputs", "expect.outputs"}:
        raise InvalidRequest.at(tuple(name.split(".")), "files for this need a .tflite or a .pte")
    subject = {name: job[name] for name in ("op", "graph", "inputs", "kwargs") if name in job}
    operands = limits.parse_job(subject | {"target": "tosa"}).plan.operands
    fed = (operand.tensor for operand in operands if not operand.tensor.constant)
    ports = [
        TensorSpec(f"input {n}", tuple(t.dimensions), t.element_type) for n, t in enumerate(fed)
    ]

    def arrange(call: Any) -> list[Any]:
        if len(arrays := list(named_tensors(call))) != len(ports):
            raise CaptureError(f"the job takes {len(ports)} tensors, but got {len(arrays)}")
        return arrays

    blobs, reader = Blobs(), Pixels.take(dict(pixels))
    made, _ = DataSets(_keywords(job, given), ports, reader).describe(
        ModelInputs(ports, arrange), blobs
    )
    return _data_in(made, given) | {"notes": reader.said()}, blobs


def _beside_its_field(message: str, scratch: str, given: list[DataField]) -> InvalidRequest:
    """The message names a file as the user knows it."""
    named = [name for name in given if str(Path(scratch, name)) in message]
    blamed = [name for word, name in BLAMED.items() if message.startswith(word)]
    for name in named:
        folder = str(Path(scratch, name))
        message = message.replace(f"{folder}/", "").replace(folder, "the pictures")
    fields = [*named, *blamed, *(given if len(given) == 1 else ())]
    return InvalidRequest.at(tuple(fields[0].split(".")) if fields else (), message)
