"""Suggests changes to a job, each written as YAML, JSON and Python."""

import json
import math
from collections.abc import Iterator
from typing import Any, Literal

from oprig.job.fields import Answer
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.reports.tolerances import find_tolerance
from oprig.rules.changes import faults_of, is_timeout
from oprig.spelling import in_yaml

Kind = Literal["way_out", "finer", "delegates", "longer", "tolerance", "xfail", "layers"]
Fields = dict[str, Any]

USUAL_TIMEOUT_S = Job.model_fields["timeout_s"].default


class SuggestedChange(Answer):
    as_yaml: str
    as_json: str
    as_python: str
    """These are keywords of `oprig.check`."""

    @classmethod
    def of(cls, fields: Fields) -> "SuggestedChange":
        return cls(
            as_yaml="\n".join(f"{name}: {in_yaml(value)}" for name, value in fields.items()),
            as_json=json.dumps(fields),
            as_python=", ".join(f"{name}={value!r}" for name, value in fields.items()),
        )


def changes_for(record: JobRecord) -> dict[Kind, Fields]:
    """Lists the most promising first."""
    return dict(_changes(record, record.result)) if record.result else {}


def changed(job: Fields, fields: Fields) -> Fields:
    """An object's keys join those that the job has."""

    def merged(name: str, value: Any) -> Any:
        own = job.get(name)
        own = {"scheme": own} if name == "quantize" and isinstance(own, str) else own
        return own | value if isinstance(own, dict) and isinstance(value, dict) else value

    return job | {name: merged(name, value) for name, value in fields.items()}


def _changes(record: JobRecord, result: Result) -> Iterator[tuple[Kind, Fields]]:
    job, faults = record.job, faults_of(record) if result.verdict == "fail" else set()
    if result.way_out:
        yield "way_out", result.way_out.fields
    elif "quantization" in faults and record.scheme == "int8" and result.recipe:
        yield "finer", {"quantize": {"scheme": "16a8w"}}
    if "delegation" in faults:
        yield "delegates", {"expect": {"delegates": "any"}}
    if result.verdict != "xfail" and any(map(is_timeout, result.findings)):
        # A large data set gets more than the usual time by default.
        had = job.get("timeout_s") or max(USUAL_TIMEOUT_S, result.timings.get("total", 0))
        yield "longer", {"timeout_s": math.ceil(4 * had)}
    if faults and isinstance(settings := find_tolerance(result, job), dict):
        yield "tolerance", {"tolerance": settings}
    if faults:
        # An xfail with a cause covers that one alone.
        causes = [fault for fault in faults if not fault.startswith("output ")]
        reason = result.known_fault.name if result.known_fault else f"see {record.id}"
        yield "xfail", {"xfail": {"cause": None if causes[1:] else result.cause, "reason": reason}}
    quantized = record.scheme != "float" and (job.get("graph") or job.get("program"))
    if quantized and result.outputs and not (result.layers or job.get("layers")):
        yield "layers", {"layers": True}
