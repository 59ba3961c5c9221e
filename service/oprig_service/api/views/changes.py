"""Lists a result's advice and other changes to its job, each as YAML, JSON and Python."""

import json
import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from oprig.errors import NotFound
from oprig.job.change import Fields, merged
from oprig.job.fields import Answer
from oprig.job.programs import NEEDS_DATA, ONLY_WEIGHTS
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.reports.tolerances import find_tolerance
from oprig.rules.changes import faults_of, is_checked, is_timeout
from oprig.spelling import in_yaml, quote

Role = Literal["workaround", "advice", "acceptance", "layers"]
FileFault = Literal["damaged", "floats", "weights"]

USUAL_TIMEOUT_S = Job.model_fields["timeout_s"].default
# Before findings had kinds, only the message said so.
DAMAGED = re.compile(r".*(the \.\w+ is damaged|lacks the file identifier|program cannot be read)")


class JobText(Answer):
    """Holds a job's fields as text, as a browser would read 1.0 as 1, and round a large integer."""

    as_json: dict[str, str]
    as_python: dict[str, str]

    @classmethod
    def of(cls, job: Fields) -> "JobText":
        return cls(
            as_json={name: json.dumps(value) for name, value in job.items()},
            as_python={name: repr(value) for name, value in job.items()},
        )


class SuggestedChange(Answer):
    key: str
    role: Role
    summary: str
    tried: bool
    as_yaml: str
    as_json: str
    as_python: str
    """These are keywords of `oprig.check`."""


class Suggestion(NamedTuple):
    role: Role
    summary: str
    fields: Fields
    tried: bool = False

    def written(self, key: str) -> SuggestedChange:
        fields = self.fields.items()
        return SuggestedChange(
            key=key,
            role=self.role,
            summary=self.summary,
            tried=self.tried,
            as_yaml="\n".join(f"{name}: {in_yaml(value)}" for name, value in fields),
            as_json=json.dumps(self.fields),
            as_python=", ".join(f"{name}={value!r}" for name, value in fields),
        )


def file_fault(result: Result | None) -> FileFault | None:
    """Says what is wrong with a job's file, where no change to the job could fix or excuse it."""
    if result is None or result.cause is None:
        return None
    if any(one.kind == "damaged" or DAMAGED.match(one.message) for one in result.findings):
        return "damaged"
    reasons = {op.reason for op in result.delegation.host_ops} if result.delegation else set()
    return "floats" if NEEDS_DATA in reasons else "weights" if ONLY_WEIGHTS in reasons else None


def suggestions(record: JobRecord) -> dict[str, Suggestion]:
    """Lists the most promising first, each under a key that its address can hold."""
    if (result := record.result) is None or file_fault(result):
        return {}
    advice = {f"advice-{number}": change for number, change in enumerate(result.advice)}
    found = {
        key: Suggestion(
            "advice" if key in advice else "workaround", one.summary, one.fields, one.tried
        )
        for key, one in {"way_out": result.way_out, **advice}.items()
        if one
    }
    advised = [one.fields for one in found.values()]
    return found | {key: one for key, one in _own(record, result) if one.fields not in advised}


def with_change(record: JobRecord, key: str) -> Fields:
    if (suggestion := suggestions(record).get(key)) is None:
        raise NotFound(f"the job has no suggested change {quote(key)}")
    return merged(record.job, suggestion.fields)


def _own(record: JobRecord, result: Result) -> Iterator[tuple[str, Suggestion]]:
    """These leave the program as it is, and change only what the job asks of it."""
    job, faults = record.job, faults_of(record) if result.verdict == "fail" else set()
    if result.verdict != "xfail" and any(map(is_timeout, result.findings)):
        # A large data set gets more than the usual time by default.
        had = job.get("timeout_s") or max(USUAL_TIMEOUT_S, result.timings.get("total", 0))
        yield (
            "longer",
            Suggestion("advice", "Give it more time.", {"timeout_s": math.ceil(4 * had)}),
        )
    if "delegation" in faults:
        summary = "If those ops may stay on the CPU:"
        yield "delegates", Suggestion("acceptance", summary, {"expect": {"delegates": "any"}})
    if faults and isinstance(settings := find_tolerance(result, job), dict):
        summary = "If an error of this size is acceptable, it would pass with this tolerance:"
        yield "tolerance", Suggestion("acceptance", summary, {"tolerance": settings})
    if faults:
        # An xfail with a cause covers that one alone.
        causes = [fault for fault in faults if not fault.startswith("output ")]
        reason = result.known_fault.name if result.known_fault else f"see {record.id}"
        xfail = {"xfail": {"cause": None if causes[1:] else result.cause, "reason": reason}}
        yield "xfail", Suggestion("acceptance", "To keep a build green until it is fixed:", xfail)
    quantized = record.scheme != "float" and (job.get("graph") or job.get("program"))
    if quantized and is_checked(result) and not (result.layers or job.get("layers")):
        summary = "A job lists them on a pass only if it asks for that."
        yield "layers", Suggestion("layers", summary, {"layers": True})
