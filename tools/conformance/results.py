"""Run the cases that need it, and keep what was found."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

import oprig_simulators
from tools.conformance import compare, reference
from tools.conformance.cases import Case
from tools.conformance.compare import Finding
from tools.conformance.corpus import Corpus, append_row, read_rows
from tools.conformance.isolation import OUT_OF_TIME, Lost, isolated
from tools.conformance.progress import counted

# The parts of this tool that decide a finding.
DECIDING = ("compare", "difference", "graph", "reference", "trials")
DECIDING_BY_SIMULATOR = {"tosa": ("float_bounds", "precise", "steps"), "ethosu": ("vela",)}


class Result(BaseModel, frozen=True):
    case: str
    code: str
    finding: Finding


@functools.cache
def code_digest(simulator: str) -> str:
    """Changes with anything that could change a finding, so that none is resumed wrongly."""
    package = Path(oprig_simulators.__file__).parent
    paths = [package / "errors.py", *sorted((package / simulator).rglob("*"))]
    for name in (*DECIDING, *DECIDING_BY_SIMULATOR[simulator]):
        paths.append(Path(__file__).with_name(f"{name}.py"))
    digest = hashlib.sha256(f"{compare.VELA_VERSION} {reference.VERSION}".encode())
    for path in paths:
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def is_current(case: Case, result: Result) -> bool:
    return result.code == code_digest(case.target.simulator)


def latest(corpus: Corpus, cases: Iterable[Case]) -> dict[Case, Result]:
    """Each case's result on this code or, failing that, its last."""
    by_key = {case.key: case for case in cases}
    found: dict[Case, Result] = {}
    for result in read_rows(corpus.directory / "results.jsonl", Result):
        if (case := by_key.get(result.case)) and (
            case not in found or is_current(case, result) or not is_current(case, found[case])
        ):
            found[case] = result
    return found


def run(corpus: Corpus, cases: Sequence[Case], cpu_s: float) -> None:
    # Before the first case, so that the digests are of the code that is loaded.
    codes = {simulator: code_digest(simulator) for simulator in DECIDING_BY_SIMULATOR}
    answers = isolated(
        lambda case: compare.check(corpus, case),
        cases,
        cpu_s=cpu_s,
        log=corpus.directory / "compare.log",
    )
    for case, answer in counted(answers, "compare", len(cases)):
        result = Result(case=case.key, code=codes[case.target.simulator], finding=_finding(answer))
        append_row(corpus.directory / "results.jsonl", result)


def _finding(answer: Finding | Lost) -> Finding:
    if isinstance(answer, Lost):
        answer = Finding(outcome="differs", problems=(answer.reason,))
    # That goes for Vela too: a graph that it is slow to compile stays in the count.
    if answer.problems == (OUT_OF_TIME.reason,):
        return answer.model_copy(update={"outcome": "out_of_time"})
    return answer
