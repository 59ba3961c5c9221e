"""A suite file is JSON, JSON Lines or YAML that holds a run, a list of jobs, or one job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oprig.capture.mapping import Blob
from oprig.errors import InvalidRequest, Problem, SuiteError
from oprig.job.documents import read_json
from oprig.job.limits import Limits
from oprig.job.run import SUBJECTS, Entry, Run, with_defaults
from oprig.spelling import quote
from oprig.suites.files import SuiteFiles
from oprig.suites.yaml_documents import read_yaml


@dataclass(frozen=True)
class Suite:
    """A suite holds checked jobs that are ready to send."""

    run: Run
    blobs: dict[str, Blob]
    """These are the contents of its arrays and models, by SHA-256."""
    origins: list[str]
    """Each of the run's entries came from this file and job."""

    def explain(self, error: InvalidRequest) -> SuiteError:
        """Puts a refusal of the run in terms of its files."""
        return SuiteError("\n".join(_describe(p, self.origins) for p in error.problems))


def load_suite(
    *paths: Path | str, limits: Limits | None = None, defaults: Entry | None = None
) -> Suite:
    """Reads and checks suite files, and joins them into one run. A file's defaults come first."""
    limits = limits or Limits.from_environment()
    return join_suites([_load_file(Path(path), limits, defaults or {}) for path in paths])


def join_suites(suites: Sequence[Suite]) -> Suite:
    if len(suites) == 1:
        return suites[0]
    # Files can disagree about a label, so each file's labels go to its own jobs.
    jobs = [
        entry | {"labels": suite.run.labels | entry.get("labels", {})}
        for suite in suites
        for entry in suite.run.entries()
    ]
    shared = {k: v for k, v in suites[0].run.labels.items() if _all_say(suites, k, v)}
    return Suite(
        Run(
            name=f"{suites[0].run.name} and {len(suites) - 1} more"[-1000:],
            labels=shared,
            jobs=jobs,
        ),
        {digest: data for suite in suites for digest, data in suite.blobs.items()},
        [origin for suite in suites for origin in suite.origins],
    )


def _all_say(suites: Sequence[Suite], label: str, value: str) -> bool:
    return all(suite.run.labels.get(label) == value for suite in suites)


def _load_file(path: Path, limits: Limits, defaults: Entry) -> Suite:
    origins: list[str] = []
    try:
        fields = _as_run(_read(path, limits))
        if isinstance(fields.get("jobs"), list):
            limits.check("max_run_jobs", len(fields["jobs"]), ("jobs",))
            origins = [_origin(path, n, entry) for n, entry in enumerate(fields["jobs"], 1)]
        run = Run.parse({"name": path.stem} | fields)
        if defaults:
            run = run.model_copy(update={"defaults": with_defaults(run.defaults, defaults)})
        run.check_size(limits)
        run = _with_board_files_read(run, path.parent, limits)
        files = SuiteFiles(path.parent, limits)
        run = files.resolve(run)
        for _ in run.expand(limits):
            pass
    except InvalidRequest as error:
        lines = (_describe(problem, origins, str(path)) for problem in error.problems)
        raise SuiteError("\n".join(lines)) from None
    return Suite(run, dict(files.blobs), origins)


def _origin(path: Path, number: int, entry: Any) -> str:
    name = (entry.get("name") or entry.get("op")) if isinstance(entry, dict) else None
    return f"{path}: job {number}" + (f" ({quote(name)})" if name else "")


def _describe(problem: Problem, origins: Sequence[str], otherwise: str = "the run") -> str:
    match problem.location:
        case ("jobs", int(index), *rest) if index < len(origins):
            return f"{origins[index]}: {Problem(tuple(rest), problem.message)}"
    return f"{otherwise}: {problem}"


def _as_run(document: Any) -> Entry:
    if not document or (isinstance(document, dict) and document.get("jobs", True) in ([], None)):
        raise InvalidRequest.at((), "there are no jobs in this file")
    if isinstance(document, list):
        return {"jobs": document}
    if not isinstance(document, dict):
        raise InvalidRequest.at((), "expected a run, a list of jobs, or one job")
    is_job = any(name in document for name in (*SUBJECTS, "inputs", "target", "board"))
    return {"jobs": [document]} if is_job and "jobs" not in document else document


def _with_board_files_read(run: Run, folder: Path, limits: Limits) -> Run:
    def resolved(entry: Entry) -> Entry:
        if "board" not in entry:
            return entry
        return entry | {"board": read_board_files(entry["board"], folder, limits)}

    jobs = list(map(resolved, run.jobs))
    return run.model_copy(update={"defaults": resolved(run.defaults), "jobs": jobs})


def read_board_files(given: Any, folder: Path, limits: Limits) -> Any:
    """Puts the row in place of each JSON or YAML file in a job's `board`."""

    def read(board: Any, *, named: bool) -> Any:
        if not (isinstance(board, str) and board.lower().endswith((".json", ".yaml", ".yml"))):
            return board
        row = _read_named(path := folder / board, limits)
        if not (row and isinstance(row, dict | str)):
            raise SuiteError(f"{path}: expected one board, with its `target` and `sram_bytes`")
        return {"name": path.stem} | row if named and isinstance(row, dict) else row

    if isinstance(given, list):
        # Reports must tell several boards apart, so a row with no name takes its file's.
        return [read(board, named=len(given) > 1) for board in given]
    return read(given, named=False)


def read_fields(path: Path, limits: Limits) -> dict[str, Any]:
    if not isinstance(fields := _read_named(path, limits), dict):
        raise SuiteError(f"{path}: expected fields of a job, as in {{quantize: {{io: quantized}}}}")
    return fields


def _read_named(path: Path, limits: Limits) -> Any:
    try:
        return _read(path, limits)
    except InvalidRequest as error:
        raise SuiteError(f"{path}: {error}") from None


def _read(path: Path, limits: Limits) -> Any:
    try:
        reader = READERS.get(path.suffix.lower())
        if path.is_dir() or reader is None:
            raise InvalidRequest.at((), f"expected a file that ends in {', '.join(READERS)}")
        limits.check("max_body_bytes", path.stat().st_size)
        return reader(path.read_bytes(), limits)
    except OSError as error:
        raise InvalidRequest.at((), str(error.strerror)) from None
    except UnicodeDecodeError as error:
        raise InvalidRequest.at((), f"save this file as UTF-8: {error}") from None


def _read_lines(data: bytes, limits: Limits) -> list[Any]:
    jobs = []
    for number, line in enumerate(data.decode("utf-8-sig").split("\n"), 1):
        try:
            jobs += [read_json(line, limits)] if line.strip() else []
        except InvalidRequest as error:
            raise InvalidRequest.at((), f"line {number}: {error}") from None
    return jobs


READERS: dict[str, Callable[[bytes, Limits], Any]] = {
    ".json": read_json,
    ".jsonl": _read_lines,
    ".ndjson": _read_lines,
    ".yaml": read_yaml,
    ".yml": read_yaml,
}
