from typing import get_args

import pytest

from oprig import Job, Xfail
from oprig.protocol.findings import ErrorCause, Finding
from oprig.rules.verdict import conclude, decide
from tests.jobs import COSH


@pytest.mark.parametrize(
    ("cause", "xfail", "verdict"),
    [
        (None, None, "pass"),
        ("mismatch", None, "fail"),
        ("mismatch", Xfail(), "xfail"),
        ("mismatch", Xfail(cause="mismatch"), "xfail"),
        ("compile", Xfail(cause="mismatch"), "fail"),
        ("compile", Xfail(cause="no_runner"), "fail"),
        (None, Xfail(), "xpass"),
        ("no_runner", Xfail(cause="no_runner"), "xfail"),
        ("lab", Xfail(cause="no_runner"), "error"),
    ],
)
def test_verdicts(cause, xfail, verdict):
    assert decide(cause, xfail) == verdict


@pytest.mark.parametrize("cause", get_args(ErrorCause))
def test_an_error_never_becomes_an_xfail(cause):
    assert decide(cause, Xfail()) == "error"


def test_the_first_cause_in_the_contracts_order_stands_and_the_rest_are_noted():
    findings = [
        Finding("unsupported", "a"),
        Finding("mismatch", "b"),
        Finding("delegation", "c\nd"),
    ]
    result = conclude(Job.parse(COSH), findings)
    assert (result.verdict, result.cause, result.message) == ("fail", "delegation", "c d")
    assert result.notes == ["Also unsupported: a", "Also mismatch: b"]


@pytest.mark.parametrize(
    ("covered", "causes", "ending"),
    [
        ("delegation", ["delegation", "mismatch"], ("fail", "mismatch")),
        ("budget", ["budget", "quantization", "run"], ("fail", "run")),
        ("mismatch", ["delegation", "mismatch"], ("fail", "delegation")),
        ("delegation", ["delegation", "unsupported"], ("error", "unsupported")),
        ("delegation", ["delegation", "delegation"], ("xfail", "delegation")),
        (None, ["mismatch", "quantization"], ("xfail", "mismatch")),
        (None, ["delegation", "internal"], ("error", "internal")),
    ],
)
def test_an_xfail_covers_only_its_cause(covered, causes, ending):
    job = Job.parse(COSH | {"xfail": {"cause": covered}})
    result = conclude(job, [Finding(cause, cause) for cause in causes])
    assert (result.verdict, result.cause) == ending
