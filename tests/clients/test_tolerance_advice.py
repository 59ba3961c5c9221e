"""A tolerance is offered only where it would hide no fault and no measured loss."""

import pytest

from oprig import CheckFailed
from oprig.reports.tolerances import find_tolerance
from oprig_service.api.views.changes import suggestions
from tests.clients.results import OUTPUT, from_format_3, record

WRONG = OUTPUT | {"passed": False, "least_atol": 0.12345}
POOR = OUTPUT | {"quantization": {"frobenius": 0.4321, "cosine": 0.95, "passed": False}}


def offered(job):
    return find_tolerance(job.result, job.job)


def samples(**figures):
    return {"count": 100, "failed": 0, "worst": 0} | figures


@pytest.mark.parametrize("kind", ["rewrite", "last_layer", "output"])
def test_a_wrong_output_gets_the_least_atol_for_all_outputs(kind):
    outputs = [WRONG, OUTPUT | {"index": 1, "least_atol": 0.2001}]
    assert offered(record(f"mismatch/{kind}", outputs=outputs)) == {"atol": 0.201}


def test_a_bias_gets_an_atol_though_every_output_passed():
    job = record("mismatch/bias", outputs=[OUTPUT | {"least_atol": 0.0301}])
    assert offered(job) == {"atol": 0.0301}


@pytest.mark.parametrize(
    ("found", "why"),
    [
        ("mismatch/layer", "an inner layer is wrong"),
        ("mismatch/back_end", "the device differs from the TOSA graph"),
        ("mismatch/cross_check", "two runners disagree"),
        ("quantization/shape", "quantizing changes an output's shape"),
        ("quantization/channel", "an output channel is lost in quantizing"),
        ("quantization/accuracy", "the accuracy misses its gate"),
        ("quantization/collapse", "a rescale collapses a tensor"),
        ("quantization/clipping", "the inputs clip"),
        ("internal/out_of_time", "the job ran out of time, so there may be larger errors"),
    ],
)
def test_one_finding_that_is_not_tolerable_withholds_it(found, why):
    job = record("mismatch/output", found, outputs=[WRONG])
    assert f"no tolerance is offered: {why}" in str(CheckFailed(job))
    assert "would pass" not in str(CheckFailed(job))
    assert "tolerance" not in suggestions(job)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("figures", "loss"),
    [
        ({"accuracy": {"float": 0.91, "device": 0.1}}, "drops from 91.00% to 10.00%"),
        ({"accuracy": {"float": 0.91, "device": 0.9}}, "drops from 91.00% to 90.00%"),
        ({"accuracy": {"quantized": 0.91, "device": 0.5}}, "drops from 91.00% to 50.00%"),
        ({"accuracy": {"float": 0.91, "device": 0.91}, "agreement": 0.9}, None),
        ({"agreement": 0.94}, "only 94.00% of the samples agree"),
        ({"agreement": 0.95}, None),
    ],
)
def test_none_is_offered_that_would_hide_a_measured_loss(figures, loss, old):
    job = record("quantization/frobenius", outputs=[POOR], samples=samples(**figures))
    found = offered(from_format_3(job) if old else job)
    if loss:
        assert found.startswith("no tolerance is offered")
        assert loss in found
    else:
        assert found == {"frobenius": 0.433}


def test_it_keeps_each_key_of_the_jobs_and_adds_only_what_must_change():
    given = {"qtol": 1, "cosine": 0.9, "rtol": 0.5}
    found = "mismatch/output", "quantization/frobenius"
    job = record(*found, job={"tolerance": given}, outputs=[POOR | WRONG])
    wanted = given | {"atol": 0.124, "frobenius": 0.433}
    assert suggestions(job)["tolerance"].fields == {"tolerance": wanted}
    assert "qtol: 1" in str(CheckFailed(job))
    turned = OUTPUT | {"quantization": {"frobenius": 0.1, "cosine": 0.8765, "passed": False}}
    assert offered(record("quantization/frobenius", outputs=[turned])) == {"cosine": 0.876}


def test_a_result_without_kinds_is_judged_by_its_outputs():
    assert offered(from_format_3(record("mismatch", outputs=[WRONG]))) == {"atol": 0.124}
    both = from_format_3(record("quantization", "quantization", outputs=[POOR]))
    assert offered(both) == "no tolerance would pass by itself: the job also fails by its accuracy"


@pytest.mark.parametrize(
    "found", [["timeout"], ["internal/out_of_time"], ["mismatch/output", "internal/out_of_time"]]
)
def test_a_job_that_ran_out_of_time_is_offered_more_than_it_had(found):
    assert suggestions(record(*found, job={"timeout_s": 6}))["longer"].fields == {"timeout_s": 24}
    assert suggestions(record(*found, timings={"total": 3000}))["longer"].fields == {
        "timeout_s": 12_000
    }
    assert "longer" not in suggestions(record("internal"))


@pytest.mark.parametrize(
    ("output", "found"),
    [
        ({"dtype": "int8", "scale": 1, "least_atol": 161}, "63% of the range of output 0"),
        ({"dtype": "int8", "scale": 1, "least_atol": 3}, {"atol": 3}),
        ({"dtype": "int16", "scale": 1, "span": 900, "least_atol": 300}, "33% of the range"),
        ({"span": 2, "least_atol": 0.5}, "25% of the range"),
        ({"span": 2, "least_atol": 0.125}, {"atol": 0.125}),
        ({"span": 2, "least_atol": 0.125, "explained_by": "layout"}, "it would hide the cause"),
    ],
)
def test_none_is_offered_that_is_much_of_the_range_or_hides_a_known_cause(output, found):
    said = offered(record("mismatch/output", outputs=[WRONG | output], compared="expected"))
    assert said == found if isinstance(found, dict) else found in said
