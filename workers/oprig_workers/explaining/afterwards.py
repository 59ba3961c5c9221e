"""What is looked into once a job of ExecuTorch's has its verdict."""

from oprig.job.schema import Job
from oprig_workers.explaining.advice import advise, wants_advice
from oprig_workers.explaining.diagnosis import add_diagnosis
from oprig_workers.explaining.explain import explain
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Journal


def look_into(job: Job, bench: Bench, journal: Journal) -> None:
    if wants_advice(job, journal.facts):
        with journal.stage("second_opinion"):
            journal.add(Facts(notes=advise(job, journal.facts, bench)))
    if job.explain:
        with journal.stage("second_opinion"):
            journal.add(Facts(explanation=explain(job, journal.facts, bench)))
    add_diagnosis(job, bench, journal)
