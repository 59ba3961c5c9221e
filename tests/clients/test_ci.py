import io
import json
import uuid
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest
from markdown_it import MarkdownIt

from oprig import Job, JobRecord, Result, RunRecord
from oprig.cli.report import print_report
from oprig.cli.text import Terminal
from oprig.client.gate import find_baseline
from oprig.client.labels import ci_labels
from oprig.protocol.findings import Finding
from oprig.protocol.result import Performance
from oprig.reports.costs import ESTIMATES
from oprig.reports.junit import junit_xml
from oprig.reports.markdown import markdown_summary
from oprig.rules.comparison import compare_runs
from oprig.rules.verdict import conclude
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
    output = {"index": 0, "shape": [], "dtype": "float32"}
    result = outcome != "cancelled" and Result(
        verdict=verdict,
        cause=cause or None,
        message=f"about {name}",
        outputs=[output | {"max_abs_error": error, "passed": cause != "mismatch"}],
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
    wanted = {"repository": "o/r", "commit": "abc", "branch": "release/1", "build": build}
    assert ci_labels(GITHUB) == wanted
    assert ci_labels(GITHUB | {"GITHUB_HEAD_REF": "topic"})["branch"] == "topic"
    gitlab = {
        "GITLAB_CI": "true",
        "CI_COMMIT_SHA": "a",
        "CI_COMMIT_REF_NAME": "b",
        "CI_JOB_URL": "c",
    }
    assert ci_labels(gitlab) == {"commit": "a", "branch": "b", "build": "c"}
    assert ci_labels({"CI_COMMIT_SHA": "a"}) == {}


def pull_request(repository):
    return {"pull_request": {"number": 12, "head": {"repo": repository, "sha": "def"}}}


def started_by(repository):
    head = {"head_branch": "main", "head_sha": "def", "head_repository": {"full_name": repository}}
    return {"workflow_run": head}


@pytest.mark.parametrize(
    ("name", "event", "branch", "commit"),
    [
        ("pull_request", pull_request({"full_name": "o/r"}), "main", "abc"),
        ("pull_request", pull_request({"full_name": "them/r"}), "them/r:main", "abc"),
        ("pull_request", pull_request(None), "fork:main", "abc"),
        ("pull_request", None, "fork:main", "abc"),
        ("pull_request_target", pull_request({"full_name": "them/r"}), "them/r:main", "def"),
        ("workflow_run", started_by("them/r"), "them/r:main", "def"),
        ("workflow_run", started_by("o/r"), "main", "def"),
    ],
)
def test_a_forks_main_is_not_ours_on_github(tmp_path, name, event, branch, commit):
    if event:
        (tmp_path / "event.json").write_text(json.dumps(event))
    given = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    labels = ci_labels(GITHUB | given | {"GITHUB_HEAD_REF": "main", "GITHUB_BASE_REF": "main"})
    assert (labels["branch"], labels["commit"]) == (branch, commit)
    assert ("pull_request" in labels) == name.startswith("pull_request")


@pytest.mark.parametrize("runs_in", ["o/r", "them/r"])
@pytest.mark.parametrize(("source", "branch"), [("o/r", "main"), ("them/r", "them/r:main")])
def test_a_forks_main_is_not_ours_on_gitlab(runs_in, source, branch):
    merge_request = {
        "GITLAB_CI": "true",
        "CI_PROJECT_PATH": runs_in,
        "CI_MERGE_REQUEST_IID": "12",
        "CI_MERGE_REQUEST_PROJECT_PATH": "o/r",
        "CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": source,
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "main",
    }
    assert ci_labels(merge_request) == {"repository": "o/r", "branch": branch, "pull_request": "12"}


def test_no_two_cases_share_gitlabs_key():
    names = ["a", "a", "a #2", "a", "a #2", "b\n", "b\\n"]
    suite = ElementTree.fromstring(junit_xml(run_of(*(record(n, "pass") for n in names))))[0]
    cases = list(suite.iter("testcase"))
    keys = {f"{suite.get('name')}_{case.get('classname')}_{case.get('name')}" for case in cases}
    assert len(keys) == len(names)
    assert [case.get("name") for case in cases[:4]] == ["a", "a #3", "a #2", "a #4"]


def on_cpu(*ops):
    return {"delegation": {"count": 1, "host_ops": [{"op": op, "reason": "no"} for op in ops]}}


def terminal_report(run):
    print_report(run, Terminal(text := io.StringIO()))
    return text.getvalue()


@pytest.mark.parametrize("report", [terminal_report, markdown_summary, junit_xml])
@pytest.mark.parametrize("source", ["estimated", "measured"])
def test_a_pass_shows_its_ops_on_the_cpu_and_what_its_cycles_are(report, source):
    job = record("a", "pass", cycles=1234, source=source, **on_cpu("sort", "erf", "sort"))
    text = str(report(run_of(job)))
    assert "sort (2 times), erf" in text
    assert f"1,234 {source}" in text
    assert (ESTIMATES in text) == (source == "estimated")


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
    assert html.count("<td>") == 14
    assert html.count("<code>&lt;img src=x&gt; ]]&gt; `a`` | \\| [b](http://c) @d") == 3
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
        ("error/no_runner", "error/no_runner", "repeated_errors"),
        (None, "error/no_runner", "new_errors"),
        ("fail/budget", "fail/mismatch", "new_failures"),
        ("fail/delegation", "fail/compile", "new_failures"),
        ("fail/quantization", "fail/run", "new_failures"),
        ("fail/mismatch", "fail/compile", "new_failures"),
        ("fail/compile", "fail/mismatch", "new_failures"),
        ("fail/budget", "fail/delegation", "new_failures"),
        ("fail/mismatch", "fail/budget", None),
        ("fail/compile", "fail/quantization", None),
        ("cancelled", "cancelled", "new_errors"),
    ],
)
def test_changes_of_verdict(before, after, listed):
    base = run_of(*([record("a", before)] if before else []))
    comparison = compare_runs(run_of(record("a", after)), base)
    names = ("new_failures", "new_errors", "repeated_errors", "mended")
    assert [name for name in names if getattr(comparison, name)] == ([listed] if listed else [])
    assert comparison.passed == (listed in (None, "mended"))
    assert comparison.regressed == (listed == "new_failures")


@pytest.mark.parametrize(
    ("now", "grown"),
    [
        ({"cycles": 105}, []),
        ({"cycles": 106}, ["cycles"]),
        ({"cycles": 900, "source": "measured"}, []),
        ({"error": 1e-4}, []),
        ({"error": 0.02}, []),
    ],
)
def test_growth(now, grown):
    comparison = compare_runs(run_of(record("a", "pass", **now)), run_of(record("a", "pass")))
    assert [growth.figure for growth in comparison.growth] == grown
    assert comparison.regressed == bool(grown)


def timed(latency, cycles=100, vela=100, source="estimated"):
    job = record("a", "pass")
    figures = {"cycles": {"value": cycles, "source": source}}
    figures["vela_cycles"] = {"value": vela, "source": "estimated"}
    job.result.performance = Performance(latency_ms=latency, **figures)
    return job


@pytest.mark.parametrize(
    ("before", "now", "grown"),
    [
        (timed(2.0), timed(2.1), []),
        (timed(2.0), timed(2.2, cycles=50), ["latency_ms"]),
        (timed(2.0), timed(9.0, cycles=900, source="measured"), []),
        # A baseline with no latency has Vela's cycles.
        (record("a", "pass"), timed(2.0, cycles=120), []),
        (record("a", "pass"), timed(2.0, vela=120), ["cycles"]),
    ],
)
def test_a_baseline_tracks_the_latency(before, now, grown):
    comparison = compare_runs(run_of(now), run_of(before))
    assert [growth.figure for growth in comparison.growth] == grown


@pytest.mark.parametrize("verdict", ["fail/mismatch", "xfail/mismatch"])
@pytest.mark.parametrize(("error", "grown"), [(1.04, False), (2, True), (float("inf"), True)])
def test_an_error_past_its_tolerance_may_not_grow(verdict, error, grown):
    run, base = (run_of(record("a", verdict, error=each)) for each in (error, 1))
    assert compare_runs(run, base).regressed == grown


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        (["delegation"], ["delegation", "mismatch"], ["mismatch"]),
        (["budget"], ["budget", "unsupported"], ["unsupported"]),
        (["mismatch"], ["delegation", "mismatch"], ["delegation"]),
        (["delegation", "mismatch"], ["mismatch"], None),
        (["delegation", "mismatch"], ["delegation", "mismatch"], None),
    ],
)
def test_a_known_cause_hides_no_new_one(before, after, new):
    def failing(causes):
        result = conclude(Job.parse(FILL), [Finding(cause, "so") for cause in causes])
        return run_of(record("a", "pass").model_copy(update={"result": result}))

    changes = compare_runs(failing(after), failing(before)).new_failures
    assert [change.new_faults for change in changes] == ([new] if new else [])


@pytest.mark.parametrize("was", ["pass", "fail/mismatch"])
@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        ([], ["conv"], ["conv"]),
        (["sort"], ["conv"], ["conv"]),
        (["conv"], ["conv", "conv"], ["conv"]),
        (["conv", "sort"], ["sort"], []),
    ],
)
def test_an_op_that_leaves_the_npu_is_a_regression(was, before, after, left):
    run = run_of(record("a", "pass", cycles=1, **on_cpu(*after)))
    comparison = compare_runs(run, run_of(record("a", was, **on_cpu(*before))))
    assert ([growth.op for growth in comparison.growth], comparison.regressed) == (left, bool(left))


def test_namesakes_are_paired_by_their_jobs_before_their_order():
    base = run_of(record("a", "fail/run", {"seed": 1}), record("a", "pass", {"seed": 2}))
    assert compare_runs(run_of(*reversed(base.jobs)), base).passed
    comparison = compare_runs(run_of(record("a", "fail/run", {"seed": 2})), base)
    assert ([c.before for c in comparison.new_failures], comparison.removed) == (["pass"], 1)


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

    def build(second, *flags, commit="def"):
        jobs = [broken | {"name": "known"}, second | {"name": "second"}]
        (tmp_path / "gate.json").write_text(json.dumps(jobs))
        settings = GITHUB | {"GITHUB_SHA": commit, "OPRIG_SERVER": service.url}
        return oprig("run", "gate.json", *flags, cwd=tmp_path, **settings)

    gate = ("--regressions-only", "--label", "branch=topic", "--baseline")
    unknown = build(FILL, *gate, "branch=release/1")
    assert unknown.returncode == 2
    assert "no finished run has the label 'branch=release/1'" in unknown.stderr
    base = build(FILL, "--json", commit="abc")
    assert base.returncode == 1
    (tmp_path / "base.json").write_text(base.stdout)
    assert build(FILL, *gate, "base.json").returncode == 0
    worse = build(broken, *gate, "branch=release/1", "--junit=out/j.xml", "--markdown=out/s.md")
    assert worse.returncode == 1
    assert "new failure  second  portable float: pass -> fail/mismatch" in worse.stdout
    assert "### New failures (1)" in (tmp_path / "out/s.md").read_text()

    newest = service.client.runs({"commit": "def", "branch": "topic"})[0].id
    url = f"{service.url}/v1/runs/{newest}"
    assert httpx.get(f"{url}/junit.xml").content == (tmp_path / "out/j.xml").read_bytes()
    for name in ("branch=release/1", json.loads(base.stdout)["id"]):
        comparison = service.client.compare(newest, name)
        assert [change.name for change in comparison.new_failures] == ["second"]
    assert httpx.get(f"{url}/compare/branch=none").status_code == 404


def test_a_red_commit_stays_red_when_it_is_tried_again(service, tmp_path):
    branch = uuid.uuid4().hex
    gate = ("--baseline", f"branch={branch}", "--regressions-only")

    def build(commit, job, *flags):
        (tmp_path / "gate.json").write_text(json.dumps([job | {"name": "case"}]))
        settings = GITHUB | {"GITHUB_SHA": commit, "GITHUB_REF_NAME": branch}
        return oprig("run", "gate.json", *flags, cwd=tmp_path, OPRIG_SERVER=service.url, **settings)

    broken = FILL | {"expect": {"outputs": [{"data": [0, 0]}]}}
    unrunnable = FILL | {"expect": {"executed": "firmware"}}
    assert build("1", FILL).returncode == 0
    assert [build(commit, broken, *gate).returncode for commit in "2232"] == [1, 1, 0, 1]
    (tmp_path / "error.json").write_text(build("4", unrunnable, "--json").stdout)
    twice = build("5", unrunnable, "--baseline=error.json", "--regressions-only")
    assert (twice.returncode, "still no verdict  case" in twice.stdout) == (3, True)


def test_a_baseline_file_of_version_0_1_opens():
    saved = Path(__file__).with_name("baseline-0.1.json")
    base = find_baseline(None, str(saved), None, {}, "--baseline")
    assert [job.verdict for job in base.jobs] == ["pass", "fail"]
    assert compare_runs(base, base).passed


@pytest.mark.parametrize(
    ("event", "branch"),
    [
        ({"issue": {"number": 7, "pull_request": {}}}, "pull:7"),
        ({"client_payload": {"pull_request": {"number": 7}}}, "pull:7"),
        ({"issue": {"number": 7}}, "main"),
    ],
)
def test_a_run_that_a_comment_on_a_pull_request_started_is_not_of_main(tmp_path, event, branch):
    (path := tmp_path / "event.json").write_text(json.dumps(event))
    given = {"GITHUB_ACTIONS": "true", "GITHUB_REF_NAME": "main", "GITHUB_SHA": "abc"}
    labels = ci_labels(given | {"GITHUB_REPOSITORY": "o/r", "GITHUB_EVENT_PATH": str(path)})
    assert (labels["branch"], "commit" in labels) == (branch, branch == "main")
