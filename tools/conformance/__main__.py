"""Compare oprig's simulators with Arm's reference model on ExecuTorch's op tests."""

import argparse
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.conformance import graph, known, report, results, whole_models
from tools.conformance.cases import Case, plan
from tools.conformance.corpus import Corpus
from tools.conformance.report import Entry


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.conformance", description=__doc__)
    add = parser.add_argument
    add("--directory", type=Path, default=Path("build/conformance"), help="keeps all the work")
    add("--stage", choices=["all", "collect", "compare", "report"], default="all")
    add("--file", action="append", default=[], help="collect only this file, as test_add.py")
    add("--target", type=re.compile, default="", help="a regular expression, as u85-512/Sram")
    add("--name", type=re.compile, default="", help="one for a test's name or a graph's digest")
    add("--samples", type=int, default=2, help="further NPU configurations for each graph")
    add("--not-exact", action="store_true", help="run again only what did not agree last time")
    return parser.parse_args(argv)


def collect(corpus: Corpus, files: Sequence[str]) -> None:
    command = [sys.executable, "-m", "tools.conformance.collect", corpus.directory, *files]
    subprocess.run(command, check=True, cwd=whole_models.ROOT)
    if not files:
        whole_models.ensure(corpus, whole_models.STANDARD)


def select(corpus: Corpus, options: argparse.Namespace) -> list[Case]:
    return [
        case
        for case in plan(corpus.sources(), options.samples)
        if options.target.search(case.target.label)
        and any(options.name.search(name) for name in (case.graph, *case.tests))
    ]


def compare(corpus: Corpus, cases: Sequence[Case], code: str, *, not_exact: bool) -> None:
    before = results.latest(corpus)

    def is_due(case: Case) -> bool:
        last = before.get(case.key)
        if not_exact:
            return last is not None and last.finding.outcome not in report.AGREEING
        return last is None or last.code != code

    due = sorted(filter(is_due, cases), key=lambda case: case.sampled)
    results.run(corpus, due, code)


def write_report(corpus: Corpus, cases: Sequence[Case], code: str) -> int:
    latest, defects = results.latest(corpus), known.load()
    found = [(case, latest[case.key]) for case in cases if case.key in latest]
    entries = [
        Entry(case, result.finding, *known.standing(case, result.finding, defects))
        for case, result in found
    ]
    digests = {entry.case.graph for entry in entries}
    operators = {digest: graph.operators(corpus.graph(digest)) for digest in digests}
    stale = sum(result.code != code for _, result in found)
    summary = report.summary(entries, not_run=len(cases) - len(found), stale=stale)
    tests = report.by_test_family(corpus.planned(), corpus.sources())

    tables, exceptions = corpus.directory / "report.md", corpus.directory / "not-exact.md"
    tables.write_text(report.page(tests, summary, entries, operators))
    exceptions.write_text(report.not_agreeing(entries))
    print(f"{tests}\n{summary}\nTables: {tables}\nEach graph that is not exact: {exceptions}")
    if any(entry.standing in known.FAILURES for entry in entries):
        return 1
    return 0 if entries and len(found) == len(cases) and not stale else 3


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: all is explained; 1: something is not; 3: nothing failed, but not all was run."""
    options = parse(argv)
    corpus = Corpus(options.directory.resolve())
    corpus.directory.mkdir(parents=True, exist_ok=True)
    if options.stage in ("all", "collect"):
        collect(corpus, options.file)
    if options.stage == "collect":
        return 0
    cases, code = select(corpus, options), results.code_digest()
    if options.stage != "report":
        compare(corpus, cases, code, not_exact=options.not_exact)
    return write_report(corpus, cases, code)


if __name__ == "__main__":
    sys.exit(main())
