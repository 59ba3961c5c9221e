"""Reads `known-faults.yaml`, and says which of its faults a failure could be."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, get_args

from oprig.diagnosis.nodes import PlainNode, as_graph, nodes_of, source_of
from oprig.diagnosis.patterns import contains, op_group, outline
from oprig.job.draw import GraphPattern, PatternNode
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.protocol.result import FaultyStage, KnownFault
from oprig.rules.symptom import Symptom
from oprig.suites.yaml_documents import read_yaml

FILE = "known-faults.yaml"
# In a pattern, this marks a node that only provides context.
ASIDE = "-"
BY_PATTERN = "The job has its pattern, and fails in its way."


@dataclass(frozen=True)
class CatalogueEntry:
    job: Job
    pattern: GraphPattern
    outputs: list[int]
    """The results of these nodes of the pattern are used outside it."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "CatalogueEntry":
        graph = as_graph(job := Job.parse(fields))
        nodes = nodes_of(graph)
        written = dict(zip((s.name for s in nodes), job.labels["form"].split(";"), strict=True))
        kept = [node for node in nodes if written[node.name].strip() != ASIDE]
        pattern = [
            _read_part(written[s.name], own) for s, own in zip(kept, outline(kept), strict=True)
        ]
        read = [
            *(r for node in nodes if node not in kept for r in node.uses),
            *(graph.outputs or ()),
        ]
        returned = set(map(source_of, map(str, read)))
        return cls(job, pattern, [at for at, node in enumerate(kept) if node.name in returned])

    @property
    def name(self) -> str:
        return self.job.case_name

    @property
    def nodes(self) -> list[PlainNode]:
        return nodes_of(as_graph(self.job))

    @property
    def summary(self) -> str:
        assert self.job.xfail is not None
        return self.job.xfail.reason

    @property
    def cause(self) -> str | None:
        assert self.job.xfail is not None
        return self.job.xfail.cause

    @property
    def stage(self) -> FaultyStage | None:
        """The label of a crash says no stage."""
        return next((one for one in get_args(FaultyStage) if one == self.job.labels["stage"]), None)

    @property
    def is_told_by_message(self) -> bool:
        """No other fault has its message, and it depends on what lies around its nodes."""
        return self.job.labels.get("evidence") == "message"

    @property
    def workaround(self) -> str | None:
        return self.job.labels.get("workaround")

    @property
    def seen_in(self) -> list[str]:
        tool, _, versions = self.job.labels.get("seen", "").partition(" ")
        return [f"{tool} {version}" for version in versions.split()]

    @property
    def fixed_in(self) -> str | None:
        assert self.job.xfail is not None
        ranges = (self.job.xfail.versions or {}).items()
        fixes = (f"{tool} {v}" for tool, text in ranges for v in re.findall(r"<([\d.]+)", text))
        return next(fixes, None)

    def met_in(self, nodes: Sequence[PlainNode], evidence: str) -> KnownFault:
        return KnownFault(
            name=self.name,
            summary=self.summary,
            steps=[node.name for node in nodes],
            versions=self.seen_in,
            mended_in=self.fixed_in,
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


def _read_part(text: str, own: PatternNode) -> PatternNode:
    """Reads a node of a pattern, such as `amax|amin, axis of one`."""
    ops, *traits = (word.strip() for word in text.split(","))
    return PatternNode(ops=ops.split("|"), traits=traits, reads=own.reads)


@functools.cache
def faults() -> list[CatalogueEntry]:
    suite = read_yaml(resources.files("oprig.diagnosis").joinpath(FILE).read_bytes(), Limits())
    return [CatalogueEntry.of(suite["defaults"] | fields) for fields in suite["jobs"]]


def suspects(symptom: Symptom, message: str, versions: Mapping[str, str]) -> list[CatalogueEntry]:
    """Lists the faults of this toolchain that fail in this way, the most particular first."""
    alike = [f for f in faults() if f.shows_as(symptom, message) and f.job.xfail_on(versions)]
    return sorted(alike, key=lambda f: (-len(f.pattern), -sum(len(p.traits) for p in f.pattern)))


def known_by_pattern(
    core: GraphPattern, symptom: Symptom, message: str, versions: Mapping[str, str]
) -> CatalogueEntry | None:
    """Recognizes a shrunk job. It needs all its nodes, so only a message can excuse extra ones."""

    def size(pattern: GraphPattern) -> int:
        return sum(op_group(part.ops[0]) != "a view" for part in pattern)

    alike = (
        fault for fault in suspects(symptom, message, versions) if contains(core, fault.pattern)
    )
    return next((f for f in alike if "says" in f.job.labels or size(core) <= size(f.pattern)), None)
