"""Decides whether a failure is a known fault. An op's name is never enough.

The job must fail as the fault does, and have its pattern. Those nodes, cut out and run on their own
values, must then fail in that way too.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from oprig.diagnosis.catalogue import BY_PATTERN, CatalogueEntry, suspects
from oprig.diagnosis.nodes import PlainNode
from oprig.diagnosis.patterns import contains, outline, pattern_of, places_of, signature_of, sources
from oprig.job.draw import GraphPattern
from oprig.protocol.result import KnownFault, Result
from oprig.rules.symptom import Symptom
from oprig_workers.diagnosis.excerpts import Excerpts
from oprig_workers.search.probe import Probe

MOST_PLACES = 1000


class Match(NamedTuple):
    fault: CatalogueEntry
    nodes: list[PlainNode]
    """The job has these nodes, one for each node of the fault's pattern."""
    between: list[PlainNode]
    """These are views, through which one of those nodes reads another."""
    everywhere: list[list[str]]
    """For each node of the pattern, this lists the job's node in every place that matches."""


def recognize(
    excerpts: Excerpts, result: Result, versions: Mapping[str, str], most_tries: int
) -> tuple[Match, KnownFault] | None:
    for match in islice(_matches(excerpts, result, versions), most_tries):
        if evidence := _evidence(match, excerpts):
            return match, match.fault.met_in(match.nodes, evidence)
    return None


def _matches(excerpts: Excerpts, result: Result, versions: Mapping[str, str]) -> Iterator[Match]:
    """Yields one match for each fault, before a second match for any."""
    symptom, nodes = Symptom.of(result), excerpts.nodes
    assert symptom is not None
    # The ops alone rule out most faults, before PyTorch is asked for any value.
    bare = outline(nodes)
    likely = [
        fault
        for fault in suspects(symptom, result.message, versions)
        if contains(bare, [part.model_copy(update={"traits": []}) for part in fault.pattern])
    ]
    pattern = pattern_of(excerpts.graph, excerpts.values) if likely else []
    wrong = next((layer.step for layer in result.layers if layer.passed is False), None)
    wrong = wrong or (result.explanation.step if result.explanation else None)
    ranked = []
    for fault in likely:
        places = list(islice(places_of(fault.pattern, pattern), MOST_PLACES))
        everywhere = [[nodes[at].name for at in part] for part in zip(*places, strict=True)]
        for turn, place in enumerate(sorted(places, key=lambda p: _misses(p, nodes, wrong))):
            between = [nodes[at] for at in _between(place, pattern)]
            match = Match(fault, [nodes[at] for at in place], between, everywhere)
            ranked.append((_misses(place, nodes, wrong), turn, match))
    return (match for *_, match in sorted(ranked, key=lambda row: row[:2]))


def _misses(place: list[int], nodes: list[PlainNode], wrong: str | None) -> bool:
    """Says whether the failure has been traced to another layer."""
    return wrong is not None and all(nodes[at].name != wrong for at in place)


def _between(place: list[int], pattern: GraphPattern) -> list[int]:
    read = {source for at in place for source in sources(pattern, at)} - set(place)
    onward = {at for at in read if not sources(pattern, at).isdisjoint(place)}
    return sorted(
        at for at in onward if any(at in pattern[later].reads for later in {*place, *onward})
    )


def _evidence(match: Match, excerpts: Excerpts) -> str | None:
    fault, names = match.fault, [node.name for node in (*match.nodes, *match.between)]
    named = ", ".join(f"`{node.name}`" for node in match.nodes)
    evidence = BY_PATTERN
    if fault.is_told_by_message:
        return evidence
    # A write gives no result, so no cut can show it.
    ends_in_a_write = match.nodes[-1].writes and len(match.nodes) - 1 not in fault.outputs
    if fault.outputs and not ends_in_a_write and len(names) < len(excerpts.nodes):
        if not _shows(fault, excerpts.run(names, [match.nodes[at] for at in fault.outputs])):
            return None
        evidence = f"The job has its pattern in {named}, and that part fails in its way by itself."
    # With no message or odd argument to tell it by, this could be a fault of one of the nodes.
    plain = not any(part.traits for part in signature_of(fault.pattern, ["16a8w"]))
    if match.nodes[1:] and plain and "says" not in fault.job.labels:
        if excerpts.run_apart(match.nodes).result.verdict != "pass":
            return None
        evidence += " Run apart, the same nodes are right."
    return evidence


def _shows(fault: CatalogueEntry, probe: Probe) -> bool:
    return probe.symptom is not None and fault.shows_as(probe.symptom, probe.result.message)
