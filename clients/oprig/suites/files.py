"""Reads the files that a suite names. Arrays become blobs, and a model a graph or a program."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oprig.capture import capture
from oprig.capture.array_files import Flat, narrowed, read_arrays, takes_float64
from oprig.capture.blobs import Blobs, is_array
from oprig.capture.classes import as_answers
from oprig.capture.data_sets import BESIDE_SAMPLES
from oprig.capture.model_files import ProgramFile, model_name, read_model
from oprig.capture.ports import TensorSpec
from oprig.capture.raw_files import RawFile
from oprig.errors import CaptureError, InvalidRequest, Location
from oprig.job.documents import write_json
from oprig.job.dtypes import read_dtype
from oprig.job.limits import Limits
from oprig.job.run import Entry, Run, is_placed
from oprig.job.samples import Samples
from oprig.job.tensor import Tensor
from oprig.spelling import quote, shorten

FLOAT64 = ("float64", "double")
# Only these fields can name a dtype.
TYPED_FIELDS = ("inputs", "kwargs", "graph", "out", "samples", "expect", "quantize")
TENSOR_LISTS = (("inputs",), ("expect", "outputs"), ("samples", "inputs"))
CLASSES = ("samples", "classes")
FROM_MODEL = {
    "graph",
    "program",
    "inputs",
    "outputs",
    "name",
    "samples",
    "reference",
    "method",
    "notes",
}
# Beside its data, capture needs these fields of a job.
FOR_CAPTURE = ("method", "mean", "std", "notes")


class SuiteFiles:
    """Each file is read once, however many jobs name it."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.blobs = Blobs()
        self._folder = folder
        self._limits = limits
        self._arrays: dict[str, Flat] = {}
        self._tensors: dict[tuple[int, str | None], Entry] = {}
        self._raw: dict[tuple[RawFile, TensorSpec], Any] = {}
        self._captured: dict[bytes, Entry] = {}

    def resolve(self, run: Run) -> Run:
        """Returns the run with no file left in it."""
        jobs, changed = [], set()
        for index, entry in enumerate(run.entries()):
            try:
                job = self._model_job(entry) if _names_model(entry) else self._plain_job(entry)
            except InvalidRequest as error:
                raise run.locate(index, error) from None
            jobs.append(job)
            changed |= {name for name in entry | job if entry.get(name) is not job.get(name)}
        if not changed:
            return run
        # What a file in the defaults becomes depends on the job, so each job gets its own.
        defaults = {name: value for name, value in run.defaults.items() if name not in changed}
        jobs = [
            {name: value for name, value in job.items() if name in changed or name in own}
            for job, own in zip(jobs, run.jobs, strict=True)
        ]
        return run.model_copy(update={"defaults": defaults, "jobs": jobs})

    def _plain_job(self, entry: Entry) -> Entry:
        # This only spares the many jobs that name no file from being walked.
        text = write_json(entry)
        if not re.search(rb'"file":|"(inputs|outputs|classes)":"|"inputs":\["', text):
            return entry
        stays_wide = takes_float64(entry.get("target")) or _names_float64(
            [*map(entry.get, TYPED_FIELDS)]
        )
        job: Entry = self._replace(entry, (), None if stays_wide else "float32")
        return job

    def _replace(self, value: Any, at: Location, floats: str | None) -> Any:
        """Returns `value` itself if it names no file."""
        if at in TENSOR_LISTS and _is_file(value):
            with _blaming(at):
                return [self._describe(array, floats) for array in self._read(value).arranged()]
        if at == ("samples",) and isinstance(value, dict) and _is_file(value.get("classes")):
            with _blaming(CLASSES):
                answers = as_answers(self._read(value["classes"]), value.get("metric", ""))
                return self._replace(
                    value | {"classes": self.blobs.tensor(answers, "it")}, at, floats
                )
        if at[:-1] == ("samples", "inputs") and isinstance(value, str):
            value = {"file": value}
        if isinstance(value, list):
            items = [self._replace(item, (*at, n), floats) for n, item in enumerate(value)]
            return value if items == value else items
        if not isinstance(value, dict) or at in (("labels",), ("matrix",)):
            return value
        if "file" in value and at:
            return self._tensor(value, at, floats)
        fields = {name: self._replace(item, (*at, name), floats) for name, item in value.items()}
        return value if fields == value else fields

    def _tensor(self, tensor: Entry, at: Location, floats: str | None) -> Entry:
        with _blaming((*at, "file")):
            name, arrays = shorten(str(tensor["file"]), 200), self._read(tensor)
            if len(arrays) > 1:
                raise ValueError(
                    f"{name} holds the arrays {quote(arrays.names)}; "
                    f"pick one, as in {name}:{arrays.names[0]}"
                )
            stated = read_dtype(tensor["dtype"]) if "dtype" in tensor else None
            array = arrays[0]
            if isinstance(array, RawFile) and isinstance(tensor.get("shape"), list):
                spec = TensorSpec("the tensor", tuple(tensor["shape"]), stated or "float32")
                array = self._raw.setdefault((array, spec), array.read(spec))
            found = self._describe(array, stated or floats)
            if stated not in (None, found["dtype"]):
                raise ValueError(f"{name} holds {found['dtype']}, not {stated}")
            if tensor.get("shape", found["shape"]) != found["shape"]:
                raise ValueError(f"{name} has the shape {found['shape']}, not {tensor['shape']}")
        return {name: item for name, item in tensor.items() if name != "file"} | found

    def _read(self, file: Any) -> Flat:
        name = str(file["file"] if isinstance(file, dict) else file)
        if name not in self._arrays:
            self._arrays[name] = read_arrays(self._folder / name, self._limits)
        return self._arrays[name]

    def _describe(self, array: Any, dtype: str | None) -> Entry:
        if not is_array(array):
            raise ValueError("without a model, a .bin needs a `shape`, and a picture is not read")
        if (key := (id(array), dtype)) not in self._tensors:
            self._tensors[key] = self.blobs.tensor(narrowed(array, dtype, "it"), "it")
        return self._tensors[key]

    def _model_job(self, entry: Entry) -> Entry:
        field = "model" if "model" in entry else "program"
        for name in ("op", "graph", "program", "outputs", "kwargs"):
            if name != field and entry.get(name):
                raise InvalidRequest.at((name,), f"a job with a model's file takes no `{name}`")
        if not _is_file(entry[field]):
            raise InvalidRequest.at((field,), "expected the path of a .pt2, .pte or .tflite file")
        job = {name: value for name, value in entry.items() if name not in (field, "mean", "std")}
        expect = job["expect"] if isinstance(job.get("expect"), dict) else {}
        several = isinstance(job.get("quantize"), list)
        given = {name: entry[name] for name in (*FOR_CAPTURE, "reference") if name in entry}
        given |= {field: entry[field], "inputs": job.get("inputs"), "samples": job.get("samples")}
        given |= {"expect": {"outputs": expect.get("outputs")}}
        placed = is_placed(job)
        captured = [
            self._capture(field, given | {"quantize": quantize}, placed)
            for quantize in (job["quantize"] if several else [job.get("quantize")]) or [None]
        ]
        made = {name: value for name, value in captured[0].items() if name in FROM_MODEL}
        made |= {} if placed else {"target": captured[0]["target"]}
        job = job | made | {"name": job.get("name") or made["name"]}
        if captured[0]["expect"].get("outputs") is not None:
            job["expect"] = expect | captured[0]["expect"]
        if job.get("quantize"):
            schemes = [fields["quantize"] for fields in captured]
            job["quantize"] = schemes if several else schemes[0]
        return job

    def _capture(self, field: str, given: Entry, placed: bool) -> Entry:
        if (key := write_json([given, placed])) not in self._captured:
            fields = {name: given[name] for name in (*FOR_CAPTURE, "quantize") if name in given}
            quantize = given["quantize"]
            if isinstance(quantize, dict) and quantize.get("calibration") is not None:
                fields["quantize"] = quantize | {
                    "calibration": self._samples(quantize["calibration"])
                }
            if (reference := given.get("reference")) is not None:
                fields["reference"] = self._path(reference) if _is_file(reference) else reference
            inputs = self._flat(given["inputs"], ("inputs",))
            outputs = self._flat(given["expect"]["outputs"], ("expect", "outputs"))
            fields |= {"expect": {"outputs": outputs}, **self._data_set(given["samples"])}
            try:
                model = read_model(path := self._path(given[field]))
                # The job's own targets are checked later. These take every scheme.
                stand_in = "ethos-u55" if isinstance(model, ProgramFile) else "tosa"
                fields |= {"name": model_name(path), "target": stand_in if placed else None}
                job, blobs = capture(model, inputs, **fields)
            except CaptureError as error:
                raise InvalidRequest.at((field,), str(error)) from None
            self.blobs.update(blobs)
            self._captured[key] = job.to_json()
        return self._captured[key]

    def _path(self, file: Any) -> Path:
        return self._folder / str(file["file"] if isinstance(file, dict) else file)

    def _folder_in(self, files: list[Any]) -> Path | None:
        return self._path(files[0]) if len(files) == 1 and self._path(files[0]).is_dir() else None

    def _data_set(self, given: Any) -> Entry:
        """Returns the keywords for capture."""
        if given is None:
            return {}
        given = {"inputs": given} if _is_file(given) else given
        if not isinstance(given, dict) or "inputs" not in given:
            raise InvalidRequest.at(("samples",), "expected {inputs: [FILE], classes: FILE}")
        listed = given["inputs"] if isinstance(given["inputs"], list) else [given["inputs"]]
        if not all(map(_is_file, listed)):
            return {"samples": self._replace(given, ("samples",), "float32")}
        classes = given.get("classes")
        if folder := self._folder_in(listed):
            if unknown := given.keys() - {"inputs", *BESIDE_SAMPLES}:
                raise InvalidRequest.at(("samples",), Samples.explain_unknown_field(unknown.pop()))
            classes = self._path(classes) if _is_file(classes) else classes
            beside = {name: given.get(name) for name in BESIDE_SAMPLES}
            return beside | {"samples": folder, "classes": classes}
        with _blaming(CLASSES):
            # Capture groups them by the model's batch.
            classes = self._read(classes) if _is_file(classes) else classes
        if not isinstance(classes, Flat):
            classes = self._replace(classes, CLASSES, None)
        inputs = self._flat(listed, ("samples", "inputs"))
        return {"samples": given | {"inputs": inputs, "classes": classes}}

    def _samples(self, given: Any) -> Any:
        at = ("quantize", "calibration")
        listed = given if isinstance(given, list) else [given]
        if all(map(_is_file, listed)):
            return self._folder_in(listed) or (self._flat(listed, at) if listed else [])
        return [self._flat(sample, (*at, number)) for number, sample in enumerate(listed)]

    def _flat(self, given: Any, at: Location) -> Flat | None:
        """Reads a model's tensors. An array's dtype may be narrowed, and a job's tensor stays."""
        if given is None:
            return None
        parts = []
        for index, item in enumerate(given if isinstance(given, list) else [given]):
            if _is_file(item):
                with _blaming((*at, index)):
                    parts.append(self._read(item))
                continue
            fields = self._replace(item, (*at, index), "float32")
            try:
                tensor = Tensor.parse(fields if isinstance(fields, dict) else {"data": fields})
            except InvalidRequest as error:
                raise error.under(*at, index) from None
            parts.append(Flat([tensor]))
        return Flat.join(parts)


def _names_model(entry: Entry) -> bool:
    return "model" in entry or _is_file(entry.get("program"))


def _is_file(value: Any) -> bool:
    """A file is a path, or `{file: path}` with nothing beside it."""
    bare = isinstance(value, dict) and value.keys() == {"file"}
    return isinstance(value["file"] if bare else value, str)


@contextmanager
def _blaming(at: Location) -> Iterator[None]:
    try:
        yield
    except (CaptureError, ValueError) as error:
        raise InvalidRequest.at(at, str(error)) from None


def _names_float64(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_names_float64, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.lower().removeprefix("torch.") in FLOAT64
