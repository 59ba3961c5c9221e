"""For a job that has failed: the known fault that it has met, and a way out."""

import time
from collections.abc import Iterator
from importlib.metadata import version
from itertools import takewhile
from typing import NamedTuple

from oprig.diagnosis.requests import EXPLAINABLE
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules.symptom import changes_shape
from oprig_workers.explaining.excerpts import Excerpts
from oprig_workers.explaining.recognition import recognize
from oprig_workers.explaining.ways_out import changes, try_change
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Journal


class Effort(NamedTuple):
    excerpts: int
    ways_past_known: int
    ways_past_unknown: int


# Each way out costs as much as the job did, so a slow job tries fewer.
USUAL, SLOW, EXPLAINING = Effort(3, 3, 1), Effort(3, 1, 0), Effort(12, 12, 6)
SLOW_S = 60
TOOLS = ("executorch", "ethos-u-vela")


def add_diagnosis(job: Job, bench: Bench, journal: Journal) -> None:
    """The fault is told before a way out is tried, as a try can kill the process."""
    if _wants_diagnosis(job, journal.facts):
        found = _diagnose(job, journal.facts, bench)
        for _ in ("known_fault", "way_out"):
            with journal.stage("second_opinion"):
                journal.add(next(found, Facts()))


def _wants_diagnosis(job: Job, facts: Facts) -> bool:
    if not (job.diagnose and facts.findings and (job.op or job.graph)) or job.out:
        return False
    result = facts.conclude(job, {})
    # That is no compiler's fault, and has advice of its own.
    poor = result.cause == "quantization" and not changes_shape(result.cause, result.outputs)
    return result.verdict == "fail" and result.cause in EXPLAINABLE and not poor


def _diagnose(job: Job, facts: Facts, bench: Bench) -> Iterator[Facts]:
    versions = {tool: version(tool) for tool in TOOLS}
    result, took_s = facts.conclude(job, {}), sum(facts.timings.values())
    effort = EXPLAINING if job.explain else SLOW if took_s > SLOW_S else USUAL
    excerpts = Excerpts(job, facts, bench)
    planned = dict(zip((step.name for step in excerpts.steps), job.plan.calls, strict=True))
    suspects, hint, most = [[name] for name in _located(result)], None, effort.ways_past_unknown
    if recognized := recognize(excerpts, result, versions, effort.excerpts):
        match, known = recognized
        yield Facts(known_fault=known)
        suspects, hint, most = match.everywhere, match.fault.workaround, effort.ways_past_known
    elif not job.explain and not (suspects and excerpts.steps[1:]):
        return
    found = ([planned.get(name, name) for name in alike] for alike in suspects)
    steps = [alike for alike in found if set(alike) <= job.plan.calls.keys()]
    after_lowering = bool(job.explain and result.blame != "lowering") or hint == "size"
    ordered = sorted(
        changes(job, steps, after_lowering=after_lowering), key=lambda c: c.name != hint
    )
    for change in takewhile(
        lambda _: time.monotonic() + 2 * took_s < bench.deadline, ordered[:most]
    ):
        if way_out := try_change(job, change, bench):
            yield Facts(way_out=way_out)
            return


def _located(result: Result) -> list[str]:
    if (explanation := result.explanation) and explanation.step:
        return [*explanation.hidden_by, explanation.step]
    return [layer.step for layer in result.layers if layer.passed is False][:1]
