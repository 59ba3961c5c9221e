import json
from datetime import UTC, datetime
from xml.etree import ElementTree

import httpx
import pytest
from markdown_it import MarkdownIt

from oprig import JobRecord, Result, RunRecord
from oprig.ci.comparison import compare_runs
from oprig.ci.junit import junit_xml
from oprig.ci.labels import ci_labels
from oprig.ci.markdown import markdown_summary
from tests.jobs import FILL
from tests.serving import oprig

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOSTILE = "<img src=x> ]]> `a`` | \\| [b](http://c) @d \x00\x1b\uffff\n# e"
GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SHA": "abc",
    "GITHUB_HEAD_REF": "",
    "GITHUB_REF_NAME": "release/1",
    "GITHUB_SERVER_URL": "https://example.com",
    "GITHUB_REPOSITORY": "o/r",
    "GITHUB_RUN_ID": "7",
}


def record(name, outcome, job=None, error=0.0, cycles=100, source="estimated", **details):
    verdict, _, cause = outcome.partition("/")
    result = outcome != "cancelled" and Result(
        verdict=verdict,
        cause=cause or None,
        message=f"about {name}",
        outputs=[{"index": 0, "shape": [], "dtype": "float32", "max_abs_error": error}],
        performance={"cycles": {"value": cycles, "source": source}},
        **details,
    )
    return JobRecord(
        id="job-1",
        name=name,
        labels={},
        state="done" if result else "cancelled",
        target="ethos-u55-128",
        scheme="int8",
        created_at=NOW,
        job=job or {},
        result=result or None,
    )


def run_of(*jobs, name="suite"):
    summary = {"id": "run-1", "labels": {}, "state": "done", "counts": {}, "states": {}}
    return RunRecord(**summary, name=name, created_at=NOW, total=len(jobs), jobs=jobs)


def test_labels_come_from_the_ci_system():
    build = "https://example.com/o/r/actions/runs/7"
    assert ci_labels(GITHUB) == {"commit": "abc", "branch": "release/1", "build": build}
    assert ci_labels(GITHUB | {"GITHUB_HEAD_REF": "topic"})["branch"] == "topic"
    gitlab = {
        "GITLAB_CI": "true",
        "CI_COMMIT_SHA": "a",
        "CI_COMMIT_REF_NAME": "b",
        "CI_JOB_URL": "c",
    }
    assert ci_labels(gitlab) == {"commit": "a", "branch": "b", "build": "c"}
    assert ci_labels({"CI_COMMIT_SHA": "a"}) == {}


def test_junit_tells_failure_error_and_skipped_apart():
    run = run_of(
        record("a", "pass"),
        record("b", "fail/mismatch"),
        record("c", "xfail/compile"),
        record("d", "xpass", {"xfail": {"strict": True}}),
        record("e", "xpass", {"xfail": {"strict": False}}),
        record("f", "error/no_runner"),
        record("g", "cancelled"),
    )
    suite = ElementTree.fromstring(junit_xml(run)).find("testsuite")
    kinds = [[part.tag for part in case][1:] for case in suite.iter("testcase")]
    assert kinds == [[], ["failure"], ["skipped"], ["failure"], [], ["error"], ["error"]]
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == list("7221")


def test_names_stay_text_in_xml():
    root = ElementTree.fromstring(junit_xml(run_of(record(HOSTILE, "fail/run"), name=HOSTILE)))
    assert root.find(".//testcase").get("name").startswith("<img src=x> ]]>")
    assert "\\x00\\x1b\\uffff\\n" in root.find(".//failure").text


def test_names_stay_text_in_markdown():
    run = run_of(record(HOSTILE, "fail/run"), name=HOSTILE)
    summary = markdown_summary(run, compare_runs(run, run_of()))
    html = MarkdownIt("commonmark").enable("table").render(summary)
    assert html.count("<td>") == 10
    assert html.count("<code>&lt;img src=x&gt; ]]&gt; `a`` | \\| [b](http://c) @d") == 2
    assert not any(markup in html for markup in ("<img", "<a ", "<h1", "\x00", "\x1b"))


def test_a_summary_of_many_failures_fits_a_comment():
    run = run_of(*(record(f"{n}" * 300, "fail/run") for n in range(500)))
    assert len(markdown_summary(run, compare_runs(run, run_of()))) < 65_536


@pytest.mark.parametrize(
    ("before", "after", "listed"),
    [
        ("pass", "pass", None),
        ("pass", "fail/mismatch", "new_failures"),
        (None, "fail/mismatch", "new_failures"),
        ("error/lab", "fail/mismatch", "new_failures"),
        ("fail/mismatch", "fail/mismatch", None),
        ("fail/mismatch", "pass", "mended"),
        ("fail/mismatch", "xfail/mismatch", None),
        ("error/lab", "pass", None),
        ("pass", "error/no_runner", "new_errors"),
        ("fail/mismatch", "error/no_runner", "new_errors"),
        ("error/no_runner", "error/no_runner", None),
        ("cancelled", "cancelled", "new_errors"),
    ],
)
def test_changes_of_verdict(before, after, listed):
    base = run_of(*([record("a", before)] if before else []))
    comparison = compare_runs(run_of(record("a", after)), base)
    lists = [name for name in ("new_failures", "new_errors", "mended") if getattr(comparison, name)]
    assert lists == ([listed] if listed else [])
    assert comparison.regressed == (listed == "new_failures")


@pytest.mark.parametrize(
    ("now", "grown"),
    [
        ({"cycles": 105}, []),
        ({"cycles": 106}, ["cycles"]),
        ({"cycles": 900, "source": "measured"}, []),
        ({"error": 1e-4}, []),
        ({"error": 0.02}, ["max_abs_error"]),
    ],
)
def test_growth(now, grown):
    comparison = compare_runs(run_of(record("a", "pass", **now)), run_of(record("a", "pass")))
    assert [growth.figure for growth in comparison.growth] == grown
    assert comparison.regressed == bool(grown)


@pytest.mark.parametrize(
    ("now", "flaky"),
    [
        ({}, True),
        ({"job": {"labels": {"commit": "b"}}}, True),
        ({"job": {"seed": 1}}, False),
        ({"versions": {"executorch": "2"}}, False),
        ({"runner": "fvp"}, False),
    ],
)
def test_a_change_with_the_same_job_and_toolchain_is_flaky(now, flaky):
    run = run_of(record("a", "fail/mismatch", **{"runner": "numpy"} | now))
    comparison = compare_runs(run, run_of(record("a", "pass", runner="numpy")))
    assert (comparison.new_failures[0].flaky, len(comparison.flaky)) == (flaky, flaky)


def test_a_build_fails_on_regressions_only(service, tmp_path):
    broken = FILL | {"expect": {"outputs": [{"data": [0, 0]}]}}

    def build(second, *flags):
        jobs = [broken | {"name": "known"}, second | {"name": "second"}]
        (tmp_path / "gate.json").write_text(json.dumps(jobs))
        return oprig("run", "gate.json", *flags, cwd=tmp_path, OPRIG_SERVER=service.url, **GITHUB)

    gate = ("--regressions-only", "--label", "branch=topic", "--baseline")
    unknown = build(FILL, *gate, "branch=release/1")
    assert unknown.returncode == 2
    assert "no finished run has the label 'branch=release/1'" in unknown.stderr
    base = build(FILL, "--json")
    assert base.returncode == 1
    (tmp_path / "base.json").write_text(base.stdout)
    assert build(FILL, *gate, "base.json").returncode == 0
    worse = build(broken, *gate, "branch=release/1", "--junit=out/j.xml", "--markdown=out/s.md")
    assert worse.returncode == 1
    assert "new failure  second  portable float: pass -> fail/mismatch" in worse.stdout
    assert "### New failures (1)" in (tmp_path / "out/s.md").read_text()

    newest = service.client.runs({"commit": "abc", "branch": "topic"})[0].id
    url = f"{service.url}/v1/runs/{newest}"
    assert httpx.get(f"{url}/junit.xml").content == (tmp_path / "out/j.xml").read_bytes()
    for name in ("branch=release/1", json.loads(base.stdout)["id"]):
        comparison = service.client.compare(newest, name)
        assert [change.name for change in comparison.new_failures] == ["second"]
    assert httpx.get(f"{url}/compare/branch=none").status_code == 404
