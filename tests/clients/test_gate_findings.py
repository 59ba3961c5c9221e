"""What the CI gate makes of a result's findings and checks."""

import pytest

from oprig.cli.ci import regression_exit_code
from oprig.cli.report import comparison_lines
from oprig.reports.markdown import markdown_summary
from oprig.rules.comparison import compare_runs
from oprig.rules.upgrade import upgrades
from tests.clients.results import from_format_3, record, run_of

SLOW = "internal/out_of_time"


def compare(before, after):
    return compare_runs(run_of(after), run_of(before))


@pytest.mark.parametrize(
    ("before", "after", "status", "new"),
    [
        (["mismatch/output"], ["mismatch/output"], 0, []),
        (["mismatch/output"], ["mismatch/output", "mismatch/back_end"], 1, ["mismatch/back_end"]),
        (["mismatch/output", "mismatch/layer"], ["mismatch/output"], 0, []),
        (["quantization/frobenius"], ["quantization/accuracy"], 1, ["quantization/accuracy"]),
        (["budget"], ["budget", "budget/cycles"], 1, ["budget/cycles"]),
        (["budget/cycles"], ["budget", "budget/cycles"], 1, ["budget"]),
        (["budget"], ["budget", "mismatch/layer"], 1, ["mismatch"]),
        (["mismatch/layer", "quantization/frobenius"], ["quantization/channel"], 0, []),
    ],
)
def test_a_new_kind_of_a_known_cause_is_worse(before, after, status, new):
    comparison = compare(record(*before), record(*after))
    assert regression_exit_code(comparison) == status
    assert [fault for change in comparison.new_failures for fault in change.new_faults] == new


@pytest.mark.parametrize("found", [["mismatch/layer", "mismatch/bias"], ["budget/cycles"]])
def test_a_baseline_without_kinds_is_held_to_its_causes(found):
    old = from_format_3(record("delegation", *found))
    assert compare(old, record("delegation", *found)).passed
    assert compare(old, record("delegation", *found, "run")).regressed


def test_a_note_is_no_finding():
    assert compare(record("budget"), record("budget", notes=["Also mismatch: a user's"])).passed


@pytest.mark.parametrize(
    ("before", "after", "listed", "status"),
    [
        (["timeout"], ["timeout"], "repeated_errors", 3),
        (["timeout"], ["timeout", "mismatch/output"], "new_failures", 1),
        ([], ["timeout"], "new_failures", 1),
        (["budget"], ["budget", "timeout"], "new_errors", 3),
        (["mismatch/output"], ["timeout"], "new_errors", 3),
        (["mismatch/output"], ["timeout", "quantization/collapse"], "new_failures", 1),
        (["timeout", "mismatch/output"], ["timeout", "mismatch/output"], "repeated_errors", 3),
        ([], [SLOW], "new_errors", 3),
        ([SLOW], [SLOW], "repeated_errors", 3),
        ([SLOW], ["timeout"], "repeated_errors", 3),
        ([SLOW], [SLOW, "mismatch/output"], "new_failures", 1),
        (["mismatch/output"], [SLOW, "mismatch/output"], "new_errors", 3),
        (["mismatch/output"], [SLOW, "mismatch/layer"], "new_failures", 1),
        ([SLOW, "mismatch/output"], [SLOW, "mismatch/output"], "repeated_errors", 3),
        (["timeout"], [], "mended", 0),
    ],
)
def test_a_case_that_ran_out_of_time_is_never_no_regression(before, after, listed, status):
    comparison = compare(record(*before), record(*after))
    names = ("new_failures", "new_errors", "repeated_errors", "mended")
    assert [name for name in names if getattr(comparison, name)] == [listed]
    assert regression_exit_code(comparison) == status


def test_a_known_timeout_after_the_numbers_were_judged_has_its_verdict():
    late = record("timeout", completed={"numbers"})
    assert compare(late, late).passed


def test_a_check_that_is_no_longer_made_is_shown():
    before = record(completed={"numbers", "accuracy", "fit"})
    comparison = compare(before, after := record(completed={"numbers", "speed"}))
    assert comparison.passed
    words = "pass (not checked: accuracy, fit)"
    *_, ((title, _style), rest) = comparison_lines(comparison)
    assert (title.strip(), rest.endswith(words)) == ("no longer checked", True)
    assert words in markdown_summary(run_of(after), comparison)
    assert compare(before, record("compile")).no_longer_checked == []


@pytest.mark.parametrize(
    ("before", "after", "listed"),
    [
        (["mismatch/output"], ["mismatch/output", "mismatch/back_end"], "newly_wrong"),
        (["mismatch/output", "mismatch/back_end"], ["mismatch/output"], "partly_mended"),
        (["timeout"], ["timeout"], "no_verdict"),
        (["mismatch/output"], ["timeout"], "no_verdict"),
        ([], ["timeout"], "newly_wrong"),
        (["timeout"], [], "mended"),
    ],
)
def test_another_toolchain_is_held_to_the_same_rules(before, after, listed):
    (upgrade,) = upgrades([record(*before), record(*after).model_copy(update={"toolchain": "b"})])
    names = ("newly_wrong", "partly_mended", "mended", "no_verdict")
    assert [name for name in names if getattr(upgrade, name)] == [listed]
