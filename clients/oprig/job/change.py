"""Advice, workarounds and tuning all answer with a change: fields to merge into the job."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from oprig.job.fields import Answer
from oprig.job.schema import Job
from oprig.spelling import in_yaml

Fields = dict[str, Any]

# These are too long to paste, so the job keeps its own.
BULKY = ("calibration", "vela_ini", "outputs")
# A job that only tries a change has these too.
TRIAL: Fields = {"xfail": None, "diagnose": False, "explain": False, "keep_values": False}


class Candidate(NamedTuple):
    """A candidate is a change that has yet to be tried."""

    summary: str
    fields: Fields
    name: str = ""
    """A known fault's label `workaround` uses this name."""


class Change(Answer):
    summary: str
    fields: Fields
    """Merge these into the job. An object such as `quantize` keeps its other keys."""
    paste: str
    """These are the same fields, as lines of a suite file."""
    tried: bool = True
    """The job was run again with this change, and passed."""

    @classmethod
    def of(cls, job: Job, summary: str, fields: Fields, *, tried: bool) -> Self:
        """Writes out each object that changes, so that pasting it loses none of its other keys."""
        whole, shown, kept = merged(job.to_json(), fields), {}, []
        for name, given in fields.items():
            shown[name] = whole[name]
            if isinstance(given, dict):
                bulky = [key for key in BULKY if whole[name].get(key)]
                shown[name] = {key: value for key, value in whole[name].items() if key not in bulky}
                kept += [f"`{name}.{key}`" for key in bulky]
        summary += f" Keep its {' and '.join(kept)}." if kept else ""
        paste = "\n".join(f"{name}: {in_yaml(value)}" for name, value in shown.items())
        return cls(summary=summary, fields=shown, paste=paste, tried=tried)


def merged(job: Mapping[str, Any], fields: Mapping[str, Any]) -> Fields:
    """An object's keys join those that the job has."""

    def joined(name: str, value: Any) -> Any:
        own = job.get(name)
        own = {"scheme": own} if name == "quantize" and isinstance(own, str) else own
        return own | value if isinstance(own, dict) and isinstance(value, dict) else value

    return {**job} | {name: joined(name, value) for name, value in fields.items()}


def changed(job: Job, fields: Mapping[str, Any]) -> Job:
    return Job.parse(merged(job.to_json(), fields))
