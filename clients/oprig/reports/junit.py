"""Writes a run as JUnit XML, in the dialect that pytest writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from oprig.job.toolchains import DEFAULT
from oprig.protocol.records import JobRecord, RunRecord
from oprig.reports.checks import model_checks
from oprig.reports.costs import (
    ESTIMATES,
    describe_cycles,
    describe_host_ops,
    describe_latency,
    has_estimates,
)
from oprig.reports.explanation import details, explain, note_lines
from oprig.reports.numbers import (
    describe_accuracy,
    describe_compared,
    describe_samples,
    describe_weak,
)
from oprig.reports.tables import board_of
from oprig.rules.changes import has_verdict
from oprig.spelling import printable

COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(run: RunRecord) -> bytes:
    kinds = Counter(map(_kind, run.jobs))
    totals = {name: str(kinds[kind]) for name, kind in COUNTS.items()}
    totals |= {"tests": str(len(run.jobs)), "time": f"{sum(map(_seconds, run.jobs)):.3f}"}
    started = run.created_at.isoformat(timespec="seconds")
    suite = _element("testsuite", name=run.name or run.id, timestamp=started, **totals)
    suite.append(_properties({"run": run.id, **run.labels}))
    suite.extend(map(_case, run.jobs, _distinct_names(run.jobs)))
    return _document(suite, totals)


def unfinished_xml(reason: str) -> bytes:
    """Reports a command that has no run to show. An empty report would show no failure."""
    totals = {"tests": "1", "failures": "0", "errors": "1", "skipped": "0"}
    suite = _element("testsuite", name="oprig", **totals)
    case = _element("testcase", classname="oprig", name="the run")
    lines = reason.split("\n")
    case.append(_detail("error", "unfinished", lines[0], lines))
    suite.append(case)
    return _document(suite, totals)


def _document(suite: Element, totals: dict[str, str]) -> bytes:
    root = _element("testsuites", name="oprig", **totals)
    root.append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _distinct_names(jobs: Sequence[JobRecord]) -> Iterator[str]:
    """GitLab keeps one case for each suite, class name and name, so repeats are numbered."""
    cases = [(_classname(job), printable(job.name)) for job in jobs]
    given = set(cases)
    numbers: Counter[tuple[str, str]] = Counter()
    for case in cases:
        classname, name = case
        numbers[case] += 1
        while numbers[case] > 1 and (classname, f"{name} #{numbers[case]}") in given:
            numbers[case] += 1
        yield f"{name} #{numbers[case]}" if numbers[case] > 1 else name


def _classname(job: JobRecord) -> str:
    return f"{job.target}.{job.scheme}" + (f".{job.toolchain}" if job.toolchain != DEFAULT else "")


def _kind(job: JobRecord) -> str | None:
    """A job with no verdict is an error. As `skipped`, it would leave a build green."""
    if job.failed:
        return "failure"
    if not has_verdict(job):
        return "error"
    return "skipped" if job.verdict == "xfail" else None


def _seconds(job: JobRecord) -> float:
    return job.result.timings.get("total", 0) if job.result else 0


def _case(job: JobRecord, name: str) -> Element:
    case = _element("testcase", classname=_classname(job), name=name, time=f"{_seconds(job):.3f}")
    on_cpu, caveat = describe_host_ops(job), ESTIMATES if has_estimates([job]) else ""
    properties = {
        "job": job.id,
        "outcome": job.outcome,
        "board": board_of(job),
        "executed": job.result.executed if job.result else "nothing",
        "host_ops": on_cpu,
        "latency": describe_latency(job),
        "cycles": describe_cycles(job),
        "cycles_note": caveat,
        "compared": describe_compared(job),
        "weak": describe_weak(job),
        "samples": describe_samples(job),
        "accuracy": describe_accuracy(job),
    }
    case.append(_properties({name: value for name, value in properties.items() if value}))
    result, checks = job.result, list(map(str, model_checks(job)))
    # Few viewers show properties.
    printed = [f"On the CPU: {on_cpu}. {caveat}".strip()] if on_cpu else []
    if kind := _kind(job):
        why = explain(result, job.job) if result else [f"no verdict: the job is {job.state}"]
        case.append(_detail(kind, job.outcome, why[0], [*checks, *why, *details(job)]))
    elif result:
        printed = [*checks, *printed, *note_lines(result), *details(job)]
    if printed:
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(printable, printed))
    return case


def _detail(kind: str, what: str, message: str, lines: Sequence[str]) -> Element:
    detail = _element(kind, type=what, message=message)
    detail.text = "\n".join(map(printable, lines))
    return detail


def _properties(values: dict[str, str]) -> Element:
    properties = Element("properties")
    properties.extend(_element("property", name=k, value=v) for k, v in values.items())
    return properties


def _element(tag: str, **attributes: str) -> Element:
    # XML 1.0 has no way to write most control characters.
    return Element(tag, {name: printable(value) for name, value in attributes.items()})
