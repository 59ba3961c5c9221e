"""A job that runs out of time keeps what it has found, and oprig's slowness is not the model's."""

import pytest

from oprig import Job
from oprig.job.limits import Limits
from oprig_workers.messages.progress import Progress
from tests.jobs import NEG_OF_RELU, normal, step
from tests.serving import run_all

WRONG = NEG_OF_RELU | {"diagnose": False}
RIGHT = WRONG | {"graph": [step("r", "relu", "$0"), step("y", "abs", "$r")]}


def test_the_findings_so_far_are_kept(client):
    many = {"samples": {"inputs": [normal(100_000, 4)]}, "timeout_s": 8}
    records = run_all(client, {"wrong": WRONG | many, "right": RIGHT | many})
    wrong, right = records["wrong"].result, records["right"].result
    assert (right.verdict, right.cause, right.checks.numbers) == ("error", "internal", None)
    assert [finding.kind for finding in right.findings] == ["out_of_time"]
    assert {finding.cause for finding in wrong.findings} == {"mismatch", "internal"}
    assert wrong.checks.numbers is False
    assert 0 < wrong.samples.failed <= wrong.samples.count < 100_000


@pytest.mark.parametrize(
    ("stage", "done", "silent_s", "cause"),
    [
        ("compile", None, 9, "timeout"),
        ("run", 0, 9, "timeout"),
        ("run", 64, 9, "timeout"),
        ("run", 64, 0.1, "internal"),
        ("judge", 0, 9, "internal"),
    ],
)
def test_only_a_slow_compile_or_one_slow_run_is_the_models_fault(stage, done, silent_s, cause):
    assert Progress(stage=stage, samples_done=done).timed_out(silent_s, 10).cause == cause


def test_the_default_limit_grows_with_a_data_set():
    def limit(count, **fields):
        samples = {"samples": {"inputs": [normal(count, 4)]}} if count else {}
        return Limits().time_for(Job.parse(RIGHT | samples | fields))

    assert [limit(count) for count in (0, 1000, 100_000)] == [600, 1100, Limits().max_timeout_s]
    assert limit(1000, timeout_s=600) == 600
