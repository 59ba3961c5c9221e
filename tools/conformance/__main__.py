"""Compare oprig's simulators with Arm's reference model on ExecuTorch's op tests."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.arguments import pattern
from tools.conformance import graph, known, report, results, whole_models
from tools.conformance.cases import Case, plan
from tools.conformance.corpus import Corpus
from tools.conformance.report import Entry

FAILURES_SHOWN = 20


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.conformance", description=__doc__)
    add = parser.add_argument
    add("--directory", type=Path, default=Path("build/conformance"), help="keeps all the work")
    add("--output", type=Path, help="where the reports go, if not into that directory")
    add("--stage", choices=["all", "collect", "compare", "report"], default="all")
    add("--file", action="append", default=[], help="only this file of tests, as test_add.py")
    add("--target", type=pattern, default="", help="a regular expression, as u85-512/Sram")
    add("--name", type=pattern, default="", help="one for a test's name or a graph's digest")
    add("--operator", type=str.upper, help="only graphs that hold this TOSA operator")
    add("--samples", type=int, default=2, help="further NPU configurations for each graph")
    add("--cpu-seconds", type=float, default=1800, help="the most that one case may take")
    add("--failed", action="store_true", help="only the cases that failed last time")
    add("--no-shortcuts", action="store_true", help="lower the tests on an unpatched toolchain")
    return parser.parse_args(argv)


def collect(corpus: Corpus, files: Sequence[str], *, plain: bool) -> bool:
    arguments = [*(["--no-shortcuts"] if plain else []), str(corpus.directory), *files]
    command = [sys.executable, "-m", "tools.conformance.collect", *arguments]
    if subprocess.run(command, cwd=whole_models.ROOT).returncode:
        return False
    if not files:
        whole_models.ensure(corpus, whole_models.STANDARD)
    return True


def select(corpus: Corpus, options: argparse.Namespace) -> list[Case]:
    cases = [
        case
        for case in plan(corpus.sources(), options.samples)
        if options.target.search(case.target.label)
        and any(options.name.search(name) for name in (case.graph, *case.tests))
        and any(_is_in(test, options.file) for test in case.tests)
    ]
    if options.failed:
        cases = [entry.case for entry in entries(corpus, cases) if entry.failed]
    if options.operator:
        held = _operators(corpus, cases)
        cases = [case for case in cases if options.operator in held[case.graph]]
    return cases


def _is_in(test: str, files: Sequence[str]) -> bool:
    return not files or test.partition("::")[0] in files


def _operators(corpus: Corpus, cases: Sequence[Case]) -> dict[str, frozenset[str]]:
    digests = {case.graph for case in cases}
    return {digest: graph.operators(corpus.graph(digest)) for digest in digests}


def entries(corpus: Corpus, cases: Sequence[Case]) -> list[Entry]:
    causes = known.load()
    return [
        Entry(
            case,
            result.finding,
            *known.standing(case, result.finding, causes),
            current=results.is_current(case, result),
        )
        for case, result in results.latest(corpus, cases).items()
    ]


def compare(corpus: Corpus, cases: Sequence[Case], cpu_s: float) -> None:
    """Slow and sampled cases go last, so that a run cut short has told the most."""
    before = results.latest(corpus, cases)
    slow = {case for case, result in before.items() if result.finding.outcome == "out_of_time"}
    done = {case for case, result in before.items() if results.is_current(case, result)} - slow
    due = [case for case in cases if case not in done]
    due.sort(key=lambda case: (case in slow, case.sampled, case in before))
    results.run(corpus, due, cpu_s)


def write_report(corpus: Corpus, cases: Sequence[Case], output: Path, files: Sequence[str]) -> int:
    found = entries(corpus, cases)
    planned = [name for name in corpus.planned() if _is_in(name, files)]
    sources = [source for source in corpus.sources() if _is_in(source.name, files)]
    gaps = {
        "tests were not collected": len({*planned} - {source.name for source in sources}),
        "cases did not run": len(cases) - len(found),
        "cases ran out of time": sum(entry.standing == "out_of_time" for entry in found),
        "cases ran on other code": sum(not entry.current for entry in found),
    }
    tests, summary = report.by_test_family(planned, sources), report.summary(found, gaps)

    output.mkdir(parents=True, exist_ok=True)
    tables, exceptions = output / "report.md", output / "not-exact.md"
    tables.write_text(report.page(tests, summary, found, _operators(corpus, cases)))
    exceptions.write_text(report.not_agreeing(found))
    print(f"{tests}\n{summary}")
    failures = [entry for entry in found if entry.failed]
    if failures:
        print(report.not_agreeing(failures[:FAILURES_SHOWN]))
    print(f"Tables: {tables}\nEach case that does not agree: {exceptions}")
    if failures:
        return 1
    return 3 if any(gaps.values()) or not found else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: all is explained; 1: something is not; 2: bad usage; 3: not all was run."""
    options = parse(argv)
    corpus = Corpus(options.directory.resolve())
    collecting = options.stage in ("all", "collect")
    if collecting and not collect(corpus, options.file, plain=options.no_shortcuts):
        print("The tests could not be collected.", file=sys.stderr)
        return 2
    if options.stage == "collect":
        return 0
    cases = select(corpus, options)
    if not cases:
        print(f"No case in {corpus.directory} fits these options.", file=sys.stderr)
        return 3
    if options.stage != "report":
        compare(corpus, cases, options.cpu_seconds)
    return write_report(corpus, cases, options.output or corpus.directory, options.file)


if __name__ == "__main__":
    sys.exit(main())
