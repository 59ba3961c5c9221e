"""Results and records for tests that need no job to be run."""

import io

from oprig import Job, JobRecord, Result, RunRecord
from oprig.cli.report import print_report
from oprig.cli.text import Terminal
from oprig.protocol.findings import Finding
from oprig.rules.verdict import conclude
from tests.jobs import COSH

WHEN = {"created_at": "2026-01-01T00:00:00Z", "labels": {}, "state": "done"}
OUTPUT = {"index": 0, "shape": [4], "dtype": "float32", "passed": True, "max_abs_error": 0.0}


def finding(name):
    """From a cause, or a cause and its kind, as in `mismatch/layer`."""
    cause, _, kind = name.partition("/")
    return Finding(cause, f"about {name}", kind or None)


def record(*found, job=None, completed=(), name="net", **details):
    """As a client reads it from the service."""
    fields = COSH | (job or {})
    tolerance = {"tolerance": fields.get("tolerance", {})}
    findings = list(map(finding, found))
    result = conclude(Job.parse(COSH | tolerance), findings, completed=completed, **details)
    result = Result.model_validate_json(result.model_dump_json())
    case = {"name": name, "target": "ethos-u55-128", "scheme": "int8"}
    return JobRecord(id="job-1", **case, **WHEN, job=fields, result=result)


def from_format_3(job):
    """The same job, as it was stored before results had findings and checks."""
    old = job.result.model_dump(exclude={"findings", "checks", "calibrated_on"})
    old["notes"] = [f"Also {one.cause}: {one.message}" for one in job.result.findings[1:]]
    served = Result.model_validate(old).model_dump_json()
    return job.model_copy(update={"result": Result.model_validate_json(served)})


def run_of(*jobs):
    return RunRecord(id="run-1", name="r", jobs=jobs, total=len(jobs), counts={}, states={}, **WHEN)


def printed(run):
    print_report(run, Terminal(text := io.StringIO()))
    return text.getvalue()
