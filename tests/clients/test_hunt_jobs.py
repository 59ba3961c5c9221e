"""What a hunt generates, and how it sorts what comes back."""

from pathlib import Path

import numpy as np
import pytest

from oprig import Job, Result
from oprig.hunting.brief import Brief
from oprig.hunting.findings import Finding, Outcome, grouped
from oprig.hunting.generate import generate
from oprig.job.limits import Limits
from oprig.protocol.result import Output
from oprig.rules.symptom import Symptom, wording
from oprig_workers.cases.case import build_case
from oprig_workers.pytorch.model import ask_pytorch
from tests.jobs import step


def test_pytorch_takes_every_job_and_they_span_eighty_ops():
    ops = set()
    for number in range(400):
        job = Job.parse(Brief(target="ethos-u85", seed=7).job(number))
        _, outputs = ask_pytorch(job.plan, build_case(job, Path()), Limits())
        assert all(np.isfinite(output).all() for output in outputs), job.name
        ops |= {call.overload.op for call in job.plan.calls.values()}
    assert len(ops) >= 80


def test_a_job_follows_from_its_seed_and_number():
    assert generate(3, 5) == generate(3, 5)
    assert len({str(generate(seed, number)) for seed in range(5) for number in range(5)}) == 25


@pytest.mark.parametrize(
    ("target", "schemes"),
    [
        ("tosa", {"int8", "float"}),
        ("u55", {"int8"}),
        ("portable", {"float"}),
        ("vgf", {"int8", "float"}),
    ],
)
def test_a_target_gets_the_schemes_that_it_takes(target, schemes):
    assert {Job.parse(Brief(target=target, seed=0).job(n)).scheme for n in range(4)} == schemes


def mismatch(beyond_noise, executed="command_stream"):
    output = Output(index=0, shape=[1], dtype="float32", passed=False, beyond_noise=beyond_noise)
    return Result(verdict="fail", cause="mismatch", executed=executed, outputs=[output])


@pytest.mark.parametrize(
    ("result", "is_finding"),
    [
        (mismatch(3), True),
        (mismatch(None), True),
        (Result(verdict="fail", cause="compile"), True),
        (Result(verdict="fail", cause="run", executed="tosa"), True),
        (mismatch(0), False),
        (mismatch(3, "kernels"), False),
        (Result(verdict="fail", cause="timeout"), False),
        (Result(verdict="error", cause="unsupported"), False),
        (Result(verdict="pass"), False),
    ],
)
def test_what_counts_as_a_finding(result, is_finding):
    assert (Outcome.of(result, delegating=True).symptom is not None) == is_finding


def test_findings_are_grouped_by_the_families_of_their_last_steps():
    def finding(number, *ops):
        job = {"graph": [step("s", op) for op in ops], "quantize": "int8"}
        return Finding(number=number, job=job, symptom=Symptom(cause="mismatch"), message="")

    found = [
        finding(0, "conv2d", "relu", "cat"),
        finding(1, "relu", "neg"),
        finding(2, "hardtanh", "stack"),
    ]
    assert [[each.number for each in group] for group in grouped(found)] == [[1], [2, 0]]


def test_faults_at_run_time_are_grouped_by_what_they_say():
    def finding(number, op, message):
        job = {"graph": [step("s", op)], "quantize": "int8"}
        symptom = Symptom(cause="run", wording=wording(message))
        return Finding(number=number, job=job, symptom=symptom, message=message)

    found = [
        finding(0, "relu", "output 0 has 1 bytes"),
        finding(1, "relu", "nothing wrote byte 16"),
        finding(2, "cat", "output 1 has 8 bytes"),
    ]
    assert [[each.number for each in group] for group in grouped(found)] == [[0, 2], [1]]


def test_a_crash_reads_the_same_from_any_graph():
    one = wording("KeyError in fuse.py: no scale for aten_add_tensor_1 of shape [1, 2]")
    assert one == wording("KeyError in fuse.py: no scale for aten_mul_tensor of shape [8]")
    assert one != wording("KeyError in fold.py: no scale for aten_add_tensor_1 of shape [1, 2]")
