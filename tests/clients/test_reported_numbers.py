"""What reports and baselines make of a result's samples and layers."""

import io

import pytest

from oprig import CheckFailed, RunRecord
from oprig.cli.report import print_report
from oprig.cli.text import Terminal
from oprig.reports.junit import junit_xml
from oprig.reports.markdown import markdown_summary
from oprig.rules.comparison import compare_runs
from oprig_pytest.outcomes import _line
from oprig_pytest.summary import summarize

WHEN = {"created_at": "2026-01-01T00:00:00Z", "labels": {}, "state": "done"}


def run_of(asked=None, **result):
    job = {"id": "job-1", "name": "net", "target": "ethos-u55-128", "scheme": "int8", **WHEN}
    job |= {"job": asked or {}, "result": {"verdict": "pass", "compared": "followed"} | result}
    counts = {"total": 1, "counts": {}, "states": {}}
    return RunRecord.model_validate({"id": "run-1", "name": "r", "jobs": [job], **counts, **WHEN})


def samples(device, count=1000, failed=0):
    accuracy = {"float": 0.99, "quantized": 0.985, "device": device}
    return {
        "count": count,
        "failed": failed,
        "worst": 7,
        "worst_samples": [7, 3],
        "accuracy": accuracy,
    }


def reports(run):
    print_report(run, Terminal(printed := io.StringIO()))
    return [printed.getvalue(), markdown_summary(run), junit_xml(run).decode()]


def test_every_report_has_the_accuracy_and_the_weak_output_of_a_pass():
    weak = {"index": 0, "shape": [1], "dtype": "float32", "passed": True, "weak": True}
    run = run_of(samples=samples(0.98), outputs=[weak])
    test = type("Report", (), {"nodeid": "test_a", "oprig_jobs": [_line(run.jobs[0])]})
    for text in (*reports(run), "\n".join(summarize({"passed": [test]}, hooked=False))):
        assert "99.00% float, 98.50% quantized, 98.00% device" in text
        assert "1,000 run, 0 failed; worst: 7, 3" in text
        assert "zeros would pass too, for output 0" in text
        assert "followed" in text


@pytest.mark.parametrize("asked", [False, True])
def test_the_first_wrong_layer_is_marked_however_deep_it_is(asked):
    layers = [
        {"name": f"block{n}.conv", "op": "conv2d", "step": "c", "passed": n not in (70, 72)}
        for n in range(100)
    ]
    layers[70]["snr_db"], layers[71]["snr_db"] = 3.0, "inf"
    run = run_of({"layers": asked}, verdict="fail", cause="mismatch", layers=layers)
    for text in (*reports(run), str(CheckFailed(run.jobs[0]))):
        (marked,) = (line for line in text.split("\n") if "first wrong" in line)
        assert "block70.conv" in marked
    assert ("block0.conv" in reports(run)[0]) == asked


@pytest.mark.parametrize(
    ("before", "after", "allowed", "regressed"),
    [
        (0.98, 0.98, 0, False),
        (0.98, 0.99, 0.05, False),
        (0.98, 0.979, 0.05, False),
        (0.98, 0.978, 0.05, True),
        (0.98, 0.979, 0, True),
        (1, 0.999, 0.05, True),
        (1, 0.999, 1, False),
        (0.1, 0.09, 0.05, True),
    ],
)
def test_the_wrong_answers_may_grow_as_any_figure_may(before, after, allowed, regressed):
    comparison = compare_runs(*(run_of(samples=samples(a)) for a in (after, before)), allowed)
    found = [(growth.figure, growth.before, growth.after) for growth in comparison.growth]
    assert found == [("accuracy", before, after)] * regressed
    assert comparison.regressed == regressed


def test_a_known_failure_regresses_if_more_samples_fail():
    now, then = (
        run_of(verdict="fail", cause="mismatch", samples=samples(0.9, failed=n)) for n in (9, 2)
    )
    assert [growth.figure for growth in compare_runs(now, then).growth] == ["failed_samples"]
