import pytest

from tests.serving import outcome

X = {"shape": [2, 3], "uniform": [-1, 1]}
JOB = {"op": "sub.Tensor", "inputs": [X, X], "target": "ethos-u55", "runner": "acme.devkit"}


def test_the_example_runs_a_job_on_the_labs_board(lab):
    record = lab.client.run(JOB | {"cross_check": True})
    result = record.result
    assert (result.verdict, result.runner, result.executed) == ("pass", "acme.devkit", "firmware")
    assert result.cross_check.agrees
    assert lab.client.artifact(record, "console.txt") == b"the devkit says hello\n"


@pytest.mark.parametrize(
    ("status", "once", "expected"), [(3, True, "fail/run"), (1, False, "error/lab")]
)
def test_it_tells_the_programs_faults_from_the_labs(lab, status, once, expected):
    with lab.board_exits_with(status, once=once):
        assert outcome(lab.client.run(JOB)) == expected


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"target": "ethos-u85"}, "the board has an ethos-u55-128"),
        ({"target": "tosa"}, "the runners for tosa targets are"),
        ({"runner": "acme.unfinished"}, "No module named 'acme_unfinished'"),
    ],
)
def test_a_job_that_it_cannot_take_is_told_why(lab, changes, reason):
    record = lab.client.run(JOB | changes)
    assert outcome(record) == "error/no_runner"
    assert reason in record.result.message


def test_a_plug_in_cannot_take_the_name_of_one_of_ours(lab):
    result = lab.client.run(JOB | {"runner": "numpy"}).result
    assert (result.verdict, result.executed) == ("pass", "command_stream")


def test_a_direct_call_on_the_host_is_not_credited_to_a_plug_in(lab):
    job = JOB | {"op": "sub.out", "out": X, "target": "portable", "runner": "acme.cpu"}
    record = lab.client.run(job)
    assert outcome(record) == "error/no_runner"
    assert "runs on the host" in record.result.message
