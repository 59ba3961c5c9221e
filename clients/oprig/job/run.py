"""A run sends many jobs in one request, written short with defaults and fan-out."""

import itertools
import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from oprig.errors import InvalidRequest, Problem
from oprig.job.boards import Board
from oprig.job.documents import write_json
from oprig.job.dtypes import read_dtype
from oprig.job.expansion import count_values, repeated_by_nodes
from oprig.job.fields import MOST_NAME, Labels, Name, Request
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.job.tensor import Shape, Tensor
from oprig.spelling import quote

Entry = dict[str, Any]

# `model` is for suite files, where it becomes a graph or a program.
SUBJECTS = ("op", "graph", "program", "model")
MERGED_KEY_BY_KEY = ("tolerance", "expect", "options", "labels", "kwargs")
FANNED_OUT = ("target", "board", "quantize", "toolchain")


class Matrix(Request):
    """Each value fills the tensors that leave that field out, and joins the job's name."""

    dtype: list[Annotated[str, BeforeValidator(read_dtype)]] = Field([], min_length=1)
    shape: list[Shape] = Field([], min_length=1)


def _as_entry(value: Any) -> Any:
    return value.to_json() if isinstance(value, Job) else value


class Run(Request):
    """A run holds jobs that belong together.

    A list as `target`, `board`, `quantize` or `toolchain`, or a `matrix`, fans one out.
    """

    name: Name | None = None
    labels: Labels = Field(default_factory=dict)
    defaults: Entry = Field(default_factory=dict)
    """Each job that leaves these fields out gets them."""
    jobs: Annotated[list[Annotated[Entry, BeforeValidator(_as_entry)]], Field(min_length=1)]

    def entries(self) -> list[Entry]:
        """Returns the jobs with the defaults filled in, before fan-out."""
        return [with_defaults(entry, self.defaults) for entry in self.jobs]

    @property
    def size(self) -> int:
        """Counts the jobs after fan-out."""
        return sum(map(_copies, self.entries()))

    def expand(self, limits: Limits) -> Iterator[tuple[int, Job]]:
        """Yields every job of the run, each with the index of the entry that it came from."""
        self.check_size(limits)
        for index, entry in enumerate(self.jobs):
            try:
                for job in _fan_out(with_defaults(entry, self.defaults), limits):
                    yield index, job
            except InvalidRequest as error:
                raise self.locate(index, error) from None

    def check_size(self, limits: Limits) -> None:
        """Holds the run to the limits by arithmetic, before any job is made."""
        limits.check("max_run_jobs", len(self.jobs), ("jobs",))
        defaults = {name: _FieldsSize.of(name, value) for name, value in self.defaults.items()}
        all_defaults = _FieldsSize.total(defaults.values())
        jobs = size = 0
        repeated = -all_defaults.written
        for entry in self.jobs:
            merged = ChainMap(entry, self.defaults)
            copies = _copies(merged)
            jobs += copies
            limits.check("max_run_jobs", jobs, ("jobs",))
            own = _FieldsSize.total(_FieldsSize.of(name, value) for name, value in entry.items())
            hidden = _hidden_by(entry)
            unused = _FieldsSize.total(defaults[name] for name in hidden if name in defaults)
            one = _FieldsSize(
                *(a + b - c for a, b, c in zip(own, all_defaults, unused, strict=True))
            )
            size += copies * one.bytes
            limits.check("max_run_bytes", size, ("jobs",))
            repeated += one.written + (copies - 1) * one.values - own.written
            repeated += copies * one.objects * _longest_shape(merged)
            limits.check("max_repeated_values", repeated, ("jobs",))
            graph = entry.get("graph") if "graph" in hidden else merged.get("graph")
            repeated += copies * repeated_by_nodes(graph, merged.get("inputs"))
            limits.check("max_repeated_values", repeated, ("jobs",))

    def locate(self, index: int, error: InvalidRequest) -> InvalidRequest:
        """Says where a job's mistakes were written: in its entry, or in the defaults."""
        return InvalidRequest([self._locate(index, problem) for problem in error.problems])

    def _locate(self, index: int, problem: Problem) -> Problem:
        field = problem.location[0] if problem.location else None
        inherited = field in self.defaults and field not in self.jobs[index]
        prefix = ("defaults",) if inherited else ("jobs", index)
        return Problem((*prefix, *problem.location), problem.message)


class _FieldsSize(NamedTuple):
    """Measures some fields, as they are written and in one job after fan-out."""

    written: int = 0
    values: int = 0
    bytes: int = 0
    objects: int = 0
    """This is at least the number of tensors that a matrix could fill."""

    @classmethod
    def of(cls, name: str, value: Any) -> "_FieldsSize":
        written = count_values(value)
        if name == "matrix":
            return cls(written)
        # Each choice goes to an equal share of the jobs.
        share = len(value) or 1 if name in FANNED_OUT and isinstance(value, list) else 1
        text = write_json({name: value})
        return cls(written, *(-(-n // share) for n in (written, len(text), text.count(b'{"') - 1)))

    @classmethod
    def total(cls, sizes: Iterable["_FieldsSize"]) -> "_FieldsSize":
        return cls(*map(sum, zip(*sizes, strict=True)))


def _hidden_by(entry: Entry) -> set[str]:
    """Lists the fields for which this job takes nothing from the defaults."""
    own_subject = any(name in entry for name in SUBJECTS)
    implied = [*(SUBJECTS if own_subject else ()), *(["target"] if entry.get("board") else [])]
    return {*entry, *implied}.difference(MERGED_KEY_BY_KEY)


def with_defaults(entry: Entry, defaults: Entry) -> Entry:
    hidden = _hidden_by(entry).difference(entry)
    merged = {name: value for name, value in defaults.items() if name not in hidden} | entry
    for name in MERGED_KEY_BY_KEY:
        if isinstance(defaults.get(name), dict) and isinstance(entry.get(name), dict):
            merged[name] = defaults[name] | entry[name]
    return merged


def is_placed(entry: Mapping[str, Any]) -> bool:
    """Says whether a job names where it runs. An empty value counts, so that it gets refused."""
    return entry.get("target") is not None or entry.get("board") is not None


def _axis(entry: Mapping[str, Any], name: str) -> list[Any]:
    holder = entry if name in FANNED_OUT else entry.get("matrix")
    axis = holder.get(name) if isinstance(holder, Mapping) else None
    return axis if isinstance(axis, list) else []


def _copies(entry: Mapping[str, Any]) -> int:
    return math.prod(len(_axis(entry, name)) or 1 for name in (*FANNED_OUT, *Matrix.model_fields))


def _longest_shape(entry: Mapping[str, Any]) -> int:
    return max((len(s) for s in _axis(entry, "shape") if isinstance(s, list)), default=0)


def _fan_out(entry: Entry, limits: Limits) -> Iterator[Job]:
    try:
        matrix = Matrix.parse(entry.get("matrix") or {}).to_json()
    except InvalidRequest as error:
        raise error.under("matrix") from None
    lists = {name: entry[name] for name in FANNED_OUT if isinstance(entry.get(name), list)}
    for name, values in lists.items():
        if not values:
            raise InvalidRequest.at((name,), "an empty list would run nothing")
    boards = {"board": lists.pop("board")} if "board" in lists else {}
    if None in boards.get("board", ()):
        raise InvalidRequest.at(("board",), "expected a board's name or row in the list, not null")
    for cell in _combinations(matrix):
        fields = {k: _fill(k, v, cell) if cell else v for k, v in entry.items() if k != "matrix"}
        for choice in _combinations(lists):
            jobs = [limits.parse_job(fields | choice | board) for board in _combinations(boards)]
            for job, board in zip(jobs, _board_labels(jobs), strict=True):
                labels = [*map(_label, cell.values()), *filter(None, [board])]
                yield _renamed(job, labels) if labels else job


def _board_labels(jobs: list[Job]) -> list[str | None]:
    """Tells apart jobs that differ only in their board, where their targets do not.

    A case is known by its name, target and scheme, so boards with the same NPU join the name.
    """
    boards: dict[str, dict[str, Board]] = defaultdict(dict)
    for job in jobs:
        board = job.board_row
        if board and boards[job.named_target.name].setdefault(board.label, board) != board:
            message = f"two boards are named {quote(board.label)}; give each a name of its own"
            raise InvalidRequest.at(("board",), message)
    return [
        job.board_row.label if job.board_row and len(boards[job.named_target.name]) > 1 else None
        for job in jobs
    ]


def _renamed(job: Job, labels: list[str]) -> Job:
    name = "/".join([job.case_name, *labels])
    if len(name) > MOST_NAME:
        message = (
            f"with the matrix's values or the board's name it has {len(name):,} characters, "
            f"of {MOST_NAME:,} at most"
        )
        raise InvalidRequest.at(("name",), message)
    return job.model_copy(update={"name": name})


def _combinations(axes: dict[str, list[Any]]) -> Iterator[Entry]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _label(value: str | list[int]) -> str:
    return value if isinstance(value, str) else "x".join(map(str, value)) or "scalar"


def _fill(field: str, value: Any, cell: Entry) -> Any:
    """Puts a matrix cell into the tensors of one field of a job."""
    if field in ("inputs", "out", "outputs", "calibration"):
        return _fill_tensors(value, cell)
    if field == "samples" and isinstance(value, dict) and "inputs" in value and "dtype" in cell:
        return value | {"inputs": _fill_tensors(value["inputs"], {"dtype": cell["dtype"]})}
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
