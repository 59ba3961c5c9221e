"""Run the cases that need it, and keep what was found."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel
from tqdm import tqdm

import oprig_simulators
from tools.conformance import compare, reference
from tools.conformance.cases import Case
from tools.conformance.compare import Finding
from tools.conformance.corpus import Corpus, append_row, read_rows
from tools.conformance.isolation import Lost, isolated

TIMEOUT_S = 420
# The parts of this tool that decide a finding.
DECIDING = ("compare", "difference", "float_bounds", "graph", "precise", "reference", "trials")


class Result(BaseModel, frozen=True):
    case: str
    code: str
    finding: Finding


def code_digest() -> str:
    """Changes with anything that could change a finding, so that none is resumed wrongly."""
    simulators = sorted(Path(oprig_simulators.__file__).parent.rglob("*"))
    files = [path for path in simulators if path.is_file() and path.suffix != ".pyc"]
    files += [Path(__file__).with_name(f"{name}.py") for name in DECIDING]
    digest = hashlib.sha256(f"{compare.VELA_VERSION} {reference.VERSION}".encode())
    for path in files:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def latest(corpus: Corpus) -> Mapping[str, Result]:
    return {row.case: row for row in read_rows(corpus.directory / "results.jsonl", Result)}


def run(corpus: Corpus, cases: Sequence[Case], code: str) -> None:
    answers = isolated(
        lambda case: compare.check(corpus, case),
        cases,
        timeout_s=TIMEOUT_S,
        log=corpus.directory / "compare.log",
    )
    for case, answer in tqdm(answers, "compare", total=len(cases), disable=None):
        if isinstance(answer, Lost):
            answer = Finding(outcome="differs", detail=answer.reason)
        result = Result(case=case.key, code=code, finding=answer)
        append_row(corpus.directory / "results.jsonl", result)
