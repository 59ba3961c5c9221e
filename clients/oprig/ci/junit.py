"""A run as JUnit XML, in the dialect that pytest writes."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from oprig.explanation import explain, outcome
from oprig.records import JobRecord, RunRecord
from oprig.spelling import printable

COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(run: RunRecord) -> bytes:
    kinds = Counter(map(_kind, run.jobs))
    totals = {name: str(kinds[kind]) for name, kind in COUNTS.items()}
    totals |= {"tests": str(len(run.jobs)), "time": f"{sum(map(_seconds, run.jobs)):.3f}"}
    root = _element("testsuites", name="oprig", **totals)
    started = run.created_at.isoformat(timespec="seconds")
    suite = _element("testsuite", name=run.name or run.id, timestamp=started, **totals)
    suite.extend([_properties({"run": run.id, **run.labels}), *map(_case, run.jobs)])
    root.append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _kind(job: JobRecord) -> str | None:
    """A job with no verdict is an error. As `skipped`, it would leave a build green."""
    if job.failed:
        return "failure"
    return {"error": "error", "xfail": "skipped"}.get(job.result.verdict if job.result else "error")


def _seconds(job: JobRecord) -> float:
    return job.result.timings.get("total", 0) if job.result else 0


def _case(job: JobRecord) -> Element:
    classname = f"{job.target}.{job.scheme}"
    case = _element("testcase", classname=classname, name=job.name, time=f"{_seconds(job):.3f}")
    executed = job.result.executed if job.result else "nothing"
    case.append(_properties({"job": job.id, "outcome": outcome(job), "executed": executed}))
    if kind := _kind(job):
        lines = explain(job.result) if job.result else [f"no verdict: the job is {job.state}"]
        detail = _element(kind, type=outcome(job), message=lines[0])
        detail.text = "\n".join(map(printable, lines))
        case.append(detail)
    return case


def _properties(values: dict[str, str]) -> Element:
    properties = Element("properties")
    properties.extend(_element("property", name=k, value=v) for k, v in values.items())
    return properties


def _element(tag: str, **attributes: str) -> Element:
    # XML 1.0 has no way to write most control characters.
    return Element(tag, {name: printable(value) for name, value in attributes.items()})
