"""How a hunt sorts what comes back, and steers by it."""

import pytest

from oprig import Job, Result
from oprig.hunting.findings import Group, HuntFinding, HuntOutcome, group_for, merged
from oprig.hunting.hunt import HuntResult
from oprig.hunting.report import write_folder
from oprig.hunting.settings import HuntSettings
from oprig.hunting.steering import Coverage, steer
from oprig.hunting.triage import WriteUp
from oprig.job.draw import PatternNode
from oprig.protocol.result import Delegation, HostOp, Output
from oprig.rules.symptom import Symptom, wording
from tests.jobs import NEG_OF_RELU

WRONG = Symptom(cause="mismatch", blame="lowering")


def chain(*steps):
    """Each step is an op and its traits, as in `add, broadcast`, and reads the one before."""
    rows = (text.split(", ") for text in steps)
    return [
        PatternNode(ops=[op], traits=traits, reads=[at - 1] if at else [])
        for at, (op, *traits) in enumerate(rows)
    ]


def finding(number, *steps, symptom=WRONG, **more):
    return HuntFinding(
        number=number, job={}, pattern=chain(*steps), symptom=symptom, message="", **more
    )


def numbers(*findings):
    return [group.numbers for group in merged(Group(one, [one.number]) for one in findings)]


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
    assert (HuntOutcome.of(result, [], delegating=True).symptom is not None) == is_finding


def test_findings_are_grouped_by_the_kins_of_their_steps():
    found = finding(0, "conv2d", "relu", "cat"), finding(1, "relu", "neg")
    assert numbers(*found, finding(2, "hardtanh", "stack")) == [[1], [0, 2]]


def test_two_faults_of_one_op_are_told_apart_by_their_traits():
    found = finding(0, "add, alpha<0"), finding(1, "add, self is bool")
    assert numbers(*found, finding(2, "add, alpha<0, broadcast")) == [[0, 2], [1]]


def test_a_fault_that_only_one_toolchain_has_is_kept_apart():
    both, one = (
        finding(0, "neg", toolchain_names=["a", "b"]),
        finding(1, "neg", toolchain_names=["a"]),
    )
    assert numbers(both, one) == [[0], [1]]


def test_a_job_with_the_form_of_a_group_is_not_cut_again():
    groups = [Group(finding(0, "relu", "neg"), [0])]
    assert group_for(finding(1, "tanh", "clamp", "reshape", "neg"), groups) is groups[0]
    assert group_for(finding(2, "relu", "tanh", "neg"), groups) is None
    after_vela = Symptom(cause="mismatch", blame="after_lowering")
    assert group_for(finding(3, "relu", "neg", symptom=after_vela), groups) is None


def test_only_a_few_jobs_are_cut_for_one_message():
    crash = Symptom(cause="compile", wording="no scale")
    groups = [Group(finding(n, op, symptom=crash), [n]) for n, op in enumerate(["sum", "pad"])]
    assert group_for(finding(2, "flip", symptom=crash), groups[:1]) is None
    assert group_for(finding(2, "flip", symptom=crash), groups) is groups[0]


def test_a_crash_reads_the_same_from_any_graph():
    one = wording("KeyError in fuse.py: no scale for aten_add_tensor_1 of shape [1, 2]")
    assert one == wording("KeyError in fuse.py: no scale for aten_mul_tensor of shape [8]")
    assert one != wording("KeyError in fold.py: no scale for aten_add_tensor_1 of shape [1, 2]")


def test_a_form_is_avoided_only_once_most_of_its_jobs_have_failed():
    wrong, right = HuntOutcome(kind="wrong number", symptom=WRONG), HuntOutcome(kind="right")
    history = [(chain("neg"), wrong)] * 2 + [(chain("abs"), wrong)]
    history += [(chain("sum"), outcome) for outcome in [wrong] * 2 + [right] * 3]
    avoid = steer(history, Coverage(), [chain("neg"), chain("abs"), chain("sum")])["avoid"]
    assert [pattern[0]["ops"] for pattern in avoid] == [["neg"]]


def test_steering_knows_what_was_taken_tried_and_left_on_the_cpu():
    left = Delegation(count=1, host_ops=[HostOp(op="sort.default", reason="")])
    result = Result(verdict="pass", executed="command_stream", delegation=left)
    pattern, coverage = chain("relu, batched", "sort"), Coverage({"fuse": 6})
    outcome = HuntOutcome.of(result, pattern, delegating=True)
    for taken, new in [([0, 3], {"fuse": [0, 3]}), ([3], {})]:
        outcome.new_branches = coverage.new_in({"fuse": {"of": 6, "taken": taken}})
        assert outcome.new_branches == new
        coverage.add(outcome)
    assert steer([(pattern, outcome)], coverage, []) == {
        "untaken": {"fuse": 4},
        "tried": ["a clamp > sort", "relu batched"],
        "barren": {"sort": 1},
        "avoid": [],
    }


def test_the_report_says_where_two_toolchains_differ(tmp_path):
    settings = HuntSettings(target="ethos-u55", seed=0, toolchains=["old", "new"])
    wrong, right = HuntOutcome(kind="wrong number", symptom=WRONG), HuntOutcome(kind="right")
    outcomes = {(0, "old"): wrong, (0, "new"): right, (1, "old"): right, (1, "new"): right}
    core = finding(0, "relu", "neg", toolchain_names=["old"]).model_copy(
        update={"job": NEG_OF_RELU}
    )
    done = WriteUp(explanation=None, outcomes={"old": "fail/mismatch", "new": "pass"}, files={})
    hunted = HuntResult(2, outcomes, [(Group(core, [0]), done)], Coverage(), set(), {})
    report = write_folder(tmp_path, settings, hunted).read_text()
    assert "| 01-mismatch-relu-neg | fail/mismatch | pass |" in report
    assert "| wrong number | right | 1 | 0 |" in report


def test_the_first_toolchain_draws():
    settings = HuntSettings(target="ethos-u85", seed=0, toolchains=["old", "new"])
    assert Job.parse(settings.drawing(0, 5, {})).toolchain == "old"
