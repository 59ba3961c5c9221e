"""Whether a failure is a known fault. An op's name is never enough.

The job must fail as the fault does, and have its form. Those steps, cut out and run on their own
values, must then fail in that way too.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from oprig.diagnosis.catalogue import BY_FORM, Fault, suspects
from oprig.diagnosis.forms import contains, essence, form_of, outline, places_of, sources
from oprig.diagnosis.steps import PlainStep
from oprig.job.draw import Form
from oprig.protocol.result import KnownFault, Result
from oprig.rules.symptom import Symptom
from oprig_workers.explaining.excerpts import Excerpts
from oprig_workers.explaining.probes import Probe

MOST_PLACES = 1000


class Match(NamedTuple):
    fault: Fault
    steps: list[PlainStep]
    """One for each part of its form."""
    between: list[PlainStep]
    """Views, through which one of those reads another."""
    everywhere: list[list[str]]
    """For each part, its step in every place where the job has the form."""


def recognize(
    excerpts: Excerpts, result: Result, versions: Mapping[str, str], most_tries: int
) -> tuple[Match, KnownFault] | None:
    for match in islice(_matches(excerpts, result, versions), most_tries):
        if evidence := _evidence(match, excerpts):
            return match, match.fault.met_in(match.steps, evidence)
    return None


def _matches(excerpts: Excerpts, result: Result, versions: Mapping[str, str]) -> Iterator[Match]:
    """One place for each fault, before a second for any."""
    symptom, steps = Symptom.of(result), excerpts.steps
    assert symptom is not None
    # The ops alone rule out most faults, before PyTorch is asked for any value.
    bare = outline(steps)
    likely = [
        fault
        for fault in suspects(symptom, result.message, versions)
        if contains(bare, [part.model_copy(update={"traits": []}) for part in fault.form])
    ]
    form = form_of(excerpts.graph, excerpts.values) if likely else []
    wrong = next((layer.step for layer in result.layers if layer.passed is False), None)
    ranked = []
    for fault in likely:
        places = list(islice(places_of(fault.form, form), MOST_PLACES))
        everywhere = [[steps[at].name for at in part] for part in zip(*places, strict=True)]
        for turn, place in enumerate(sorted(places, key=lambda p: _misses(p, steps, wrong))):
            between = [steps[at] for at in _between(place, form)]
            match = Match(fault, [steps[at] for at in place], between, everywhere)
            ranked.append((_misses(place, steps, wrong), turn, match))
    return (match for *_, match in sorted(ranked, key=lambda row: row[:2]))


def _misses(place: list[int], steps: list[PlainStep], wrong: str | None) -> bool:
    """Whether following has found the first wrong layer elsewhere."""
    return wrong is not None and all(steps[at].name != wrong for at in place)


def _between(place: list[int], form: Form) -> list[int]:
    read = {source for at in place for source in sources(form, at)} - set(place)
    onward = {at for at in read if not sources(form, at).isdisjoint(place)}
    return sorted(
        at for at in onward if any(at in form[later].reads for later in {*place, *onward})
    )


def _evidence(match: Match, excerpts: Excerpts) -> str | None:
    fault, names = match.fault, [step.name for step in (*match.steps, *match.between)]
    named = ", ".join(f"`{step.name}`" for step in match.steps)
    evidence = BY_FORM
    # A write gives no result, so no cut can show it.
    if fault.outputs and len(names) < len(excerpts.steps):
        if not _shows(fault, excerpts.run(names, [match.steps[at] for at in fault.outputs])):
            return None
        evidence = f"The job has its form in {named}, and that part fails in its way by itself."
    # With no message or odd argument to tell it by, this could be a fault of one of the steps.
    plain = not any(part.traits for part in essence(fault.form, ["16a8w"]))
    if match.steps[1:] and plain and "says" not in fault.job.labels:
        if excerpts.run_apart(match.steps).result.verdict != "pass":
            return None
        evidence += " Run apart, the same steps are right."
    return evidence


def _shows(fault: Fault, probe: Probe) -> bool:
    return probe.symptom is not None and fault.shows_as(probe.symptom, probe.result.message)
