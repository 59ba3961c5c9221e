"""The faults of `known-faults.yaml`, and which of them a failure could be."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from oprig.diagnosis.forms import contains, kin_of, outline
from oprig.diagnosis.steps import PlainStep, as_graph, source_of, steps_of
from oprig.job.draw import Form, Part
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.protocol.result import KnownFault
from oprig.rules.symptom import Symptom
from oprig.suites.yaml_documents import read_yaml

FILE = "known-faults.yaml"
# In a form, a step that only sets the scene.
ASIDE = "-"
BY_FORM = "The job has its form, and fails in its way."


@dataclass(frozen=True)
class Fault:
    job: Job
    form: Form
    outputs: list[int]
    """The parts of the form whose results are used outside it."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Fault":
        graph = as_graph(job := Job.parse(fields))
        steps = steps_of(graph)
        written = dict(zip((s.name for s in steps), job.labels["form"].split(";"), strict=True))
        kept = [step for step in steps if written[step.name].strip() != ASIDE]
        form = [
            _read_part(written[s.name], own) for s, own in zip(kept, outline(kept), strict=True)
        ]
        read = [
            *(r for step in steps if step not in kept for r in step.uses),
            *(graph.outputs or ()),
        ]
        returned = set(map(source_of, map(str, read)))
        return cls(job, form, [at for at, step in enumerate(kept) if step.name in returned])

    @property
    def name(self) -> str:
        return self.job.case_name

    @property
    def summary(self) -> str:
        assert self.job.xfail is not None
        return self.job.xfail.reason

    @property
    def cause(self) -> str | None:
        assert self.job.xfail is not None
        return self.job.xfail.cause

    @property
    def workaround(self) -> str | None:
        return self.job.labels.get("workaround")

    @property
    def seen_in(self) -> list[str]:
        tool, _, versions = self.job.labels.get("seen", "").partition(" ")
        return [f"{tool} {version}" for version in versions.split()]

    @property
    def mended_in(self) -> str | None:
        assert self.job.xfail is not None
        ranges = (self.job.xfail.versions or {}).items()
        ends = (f"{tool} {end}" for tool, text in ranges for end in re.findall(r"<([\d.]+)", text))
        return next(ends, None)

    def met_in(self, steps: Sequence[PlainStep], evidence: str) -> KnownFault:
        return KnownFault(
            name=self.name,
            summary=self.summary,
            steps=[step.name for step in steps],
            versions=self.seen_in,
            mended_in=self.mended_in,
            evidence=evidence,
        )

    def shows_as(self, symptom: Symptom, message: str) -> bool:
        labels = self.job.labels
        # A fault in memory shows either way, by what lies next to it.
        causes = [self.cause] if self.cause else ["mismatch", "run"]
        if symptom.cause not in causes or labels.get("says", "") not in message:
            return False
        on_cpu = not (symptom.delegated or symptom.rewritten)
        side = "kernels" if on_cpu else symptom.blame or "lowering"
        return symptom.cause != "mismatch" or (side == labels["stage"] and not symptom.noise)


def _read_part(text: str, own: Part) -> Part:
    """As in `amax|amin, axis of one`."""
    ops, *traits = (word.strip() for word in text.split(","))
    return Part(ops=ops.split("|"), traits=traits, reads=own.reads)


@functools.cache
def faults() -> list[Fault]:
    suite = read_yaml(resources.files("oprig.diagnosis").joinpath(FILE).read_bytes(), Limits())
    return [Fault.of(suite["defaults"] | fields) for fields in suite["jobs"]]


def suspects(symptom: Symptom, message: str, versions: Mapping[str, str]) -> list[Fault]:
    """Those that this toolchain has and that fail in this way, the most particular first."""
    alike = [f for f in faults() if f.shows_as(symptom, message) and f.job.xfail_on(versions)]
    return sorted(alike, key=lambda f: (-len(f.form), -sum(len(p.traits) for p in f.form)))


def known_by_form(
    core: Form, symptom: Symptom, message: str, versions: Mapping[str, str]
) -> Fault | None:
    """For a job that is shrunk. It needs all its steps, so only a message can excuse others."""

    def size(form: Form) -> int:
        return sum(kin_of(part.ops[0]) != "a view" for part in form)

    alike = (fault for fault in suspects(symptom, message, versions) if contains(core, fault.form))
    return next((f for f in alike if "says" in f.job.labels or size(core) <= size(f.form)), None)
