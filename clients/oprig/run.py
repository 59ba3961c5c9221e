"""A run: many jobs in one request, written short with defaults and fan-out."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic_core import to_json

from oprig.dtypes import read_dtype
from oprig.errors import InvalidRequest, Problem
from oprig.job import Job
from oprig.limits import Limits
from oprig.model import Labels, Name, Request
from oprig.tensor import Shape, Tensor

Entry = dict[str, Any]

SUBJECTS = ("op", "graph", "program")
MERGED_KEY_BY_KEY = ("tolerance", "expect", "options", "labels", "kwargs")
FANNED_OUT = ("target", "quantize")


class Matrix(Request):
    """Each value fills the tensors that leave that field out, and joins the job's name."""

    dtype: list[Annotated[str, BeforeValidator(read_dtype)]] = Field([], min_length=1)
    shape: list[Shape] = Field([], min_length=1)


def _as_entry(value: Any) -> Any:
    return value.to_json() if isinstance(value, Job) else value


class Run(Request):
    """Jobs that belong together. A list as `target` or `quantize`, or a `matrix`, fans one out."""

    name: Name | None = None
    labels: Labels = Field(default_factory=dict)
    defaults: Entry = Field(default_factory=dict)
    """Fields for each job that leaves them out."""
    jobs: Annotated[list[Annotated[Entry, BeforeValidator(_as_entry)]], Field(min_length=1)]

    def entries(self) -> list[Entry]:
        """The jobs with the defaults filled in, before fan-out."""
        return [_with_defaults(entry, self.defaults) for entry in self.jobs]

    @property
    def size(self) -> int:
        """How many jobs there are after fan-out."""
        return sum(map(_copies, self.entries()))

    def expand(self, limits: Limits) -> Iterator[tuple[int, Job]]:
        """Give every job of the run, each with the index of the entry that it came from."""
        limits.check("max_run_jobs", len(self.jobs), ("jobs",))
        entries = self.entries()
        jobs = size = 0
        for entry in entries:
            copies = _copies(entry)
            jobs += copies
            limits.check("max_run_jobs", jobs, ("jobs",))
            size += copies * len(to_json({**entry, "matrix": None, "target": None}))
            limits.check("max_run_bytes", size, ("jobs",))
        for index, entry in enumerate(entries):
            try:
                for job in _fan_out(entry, limits):
                    yield index, job
            except InvalidRequest as error:
                raise InvalidRequest([self._locate(index, p) for p in error.problems]) from None

    def _locate(self, index: int, problem: Problem) -> Problem:
        field = problem.location[0] if problem.location else None
        inherited = field in self.defaults and field not in self.jobs[index]
        prefix = ("defaults",) if inherited else ("jobs", index)
        return Problem((*prefix, *problem.location), problem.message)


def _with_defaults(entry: Entry, defaults: Entry) -> Entry:
    own_subject = any(name in entry for name in SUBJECTS)
    merged = {k: v for k, v in defaults.items() if not (own_subject and k in SUBJECTS)} | entry
    for name in MERGED_KEY_BY_KEY:
        if isinstance(defaults.get(name), dict) and isinstance(entry.get(name), dict):
            merged[name] = defaults[name] | entry[name]
    return merged


def _copies(entry: Entry) -> int:
    matrix = entry.get("matrix")
    axes = [*map(entry.get, FANNED_OUT), *(matrix.values() if isinstance(matrix, dict) else ())]
    return math.prod(len(axis) or 1 for axis in axes if isinstance(axis, list))


def _fan_out(entry: Entry, limits: Limits) -> Iterator[Job]:
    try:
        matrix = Matrix.parse(entry.get("matrix") or {}).to_json()
    except InvalidRequest as error:
        raise error.under("matrix") from None
    lists = {name: entry[name] for name in FANNED_OUT if isinstance(entry.get(name), list)}
    for name, values in lists.items():
        if not values:
            raise InvalidRequest.at((name,), "an empty list would run nothing")
    for cell in _combinations(matrix):
        fields = {k: _fill(k, v, cell) if cell else v for k, v in entry.items() if k != "matrix"}
        for choice in _combinations(lists):
            job = limits.parse_job(fields | choice)
            if cell:
                name = "/".join([job.case_name, *map(_label, cell.values())])
                job = job.model_copy(update={"name": name})
            yield job


def _combinations(axes: dict[str, list[Any]]) -> Iterator[Entry]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _label(value: str | list[int]) -> str:
    return value if isinstance(value, str) else "x".join(map(str, value)) or "scalar"


def _fill(field: str, value: Any, cell: Entry) -> Any:
    """Put a matrix cell into the tensors of one field of a job."""
    if field in ("inputs", "out", "outputs", "calibration"):
        return _fill_tensors(value, cell)
    if field == "kwargs" and isinstance(value, dict):
        return {name: _fill_tensors(item, cell) for name, item in value.items()}
    if field in ("expect", "quantize") and isinstance(value, dict):
        return {name: _fill(name, item, cell) for name, item in value.items()}
    return value


def _fill_tensors(value: Any, cell: Entry) -> Any:
    if isinstance(value, list):
        return [_fill_tensors(item, cell) for item in value]
    if not isinstance(value, dict):
        return value
    filled = cell | value
    if "shape" not in value and ("data" in value or "arange" in value):
        # These have a shape of their own, and keep it unless their values fit the matrix's.
        try:
            Tensor.parse(filled)
        except InvalidRequest:
            filled.pop("shape", None)
    return filled
