"""A pytest session is a run, and is held against a baseline as `oprig run` is."""

import json
import re
import uuid

import pytest

from oprig.reports.costs import ESTIMATES
from tests.clients.pytest_runs import run_pytest
from tests.jobs import FILL, normal, step

WRONG = FILL | {"expect": {"outputs": [{"data": [0, 0]}]}}
UNRUNNABLE = FILL | {"expect": {"executed": "firmware"}}
XDIST = ("-p", "xdist", "-n2")


@pytest.fixture
def branch():
    return uuid.uuid4().hex


@pytest.fixture
def gate(branch):
    return f"--oprig-baseline=branch={branch}", "--oprig-regressions-only"


@pytest.fixture
def build(service, tmp_path, branch):
    def run(commit, second, *flags, **files):
        jobs = [WRONG | {"name": "known"}, second | {"name": "second"}]
        files = {f"{name}.py": text for name, text in files.items()}
        labels = f"--oprig-label=branch={branch}", f"--oprig-label=commit={commit}"
        files["a.oprig.json"] = json.dumps(jobs)
        return run_pytest(tmp_path, *labels, *flags, files=files, OPRIG_SERVER=service.url)

    return run


def test_only_a_regression_fails_and_a_retry_does_too(build, gate, branch, client):
    first = build(1, FILL, *XDIST)
    (run,) = client.runs({"branch": branch})
    assert (first.code, run.name, run.state, run.total) == (1, "pytest", "done", 2)
    assert f"/#/runs/{run.id}" in first.output
    assert build(2, FILL, *gate, *XDIST).code == 0
    for how in ((), XDIST):
        worse = build(3, WRONG, *gate, *how)
        assert worse.code == 1
        assert "new failure  second  portable float: pass -> fail/mismatch" in worse.output


def test_a_part_of_the_tests_is_no_baseline_for_all(build, gate, branch, client):
    assert build(0, FILL, *gate).code == pytest.ExitCode.USAGE_ERROR
    build(1, FILL)
    build(2, FILL, "-k", "second")
    stopped = build(3, FILL, "-x", *gate)
    assert (stopped.code, "some tests did not run" in stopped.output) == (1, True)
    leaving = "import pytest\ndef test_it(): pytest.exit('enough', returncode=1)"
    assert build(3, FILL, *gate, test_leave=leaving).code == 1
    assert [run.name for run in client.runs({"branch": branch})] == ["pytest -k second", "pytest"]
    assert build(4, FILL, *gate, test_leave="").code == 0


def test_a_file_is_a_baseline_that_excuses_only_failing_jobs(build, tmp_path):
    gate = "--oprig-baseline=base.json", "--oprig-regressions-only"
    build(1, UNRUNNABLE, "--oprig-json=base.json")
    assert build(2, UNRUNNABLE, *gate, "--oprig-markdown=summary.md").code == 3
    assert "some cases have no verdict" in (tmp_path / "summary.md").read_text()
    expecting = """
        import pytest

        def pytest_collection_modifyitems(items):
            items[1].add_marker(pytest.mark.xfail)
    """
    assert build(3, WRONG, *gate, conftest=expecting).code == 0
    assert build(4, FILL, *gate, conftest="", test_other="def test_it(): assert 0").code == 1


def test_a_pass_shows_its_ops_on_the_cpu_and_what_its_cycles_leave_out(build):
    graph = [step("t", "tanh", "$0"), step("y", "atan2", "$t", "$t")]
    job = {"graph": graph, "inputs": [normal(4)], "target": "ethos-u55"}
    done = build(1, job | {"expect": {"delegates": "any"}}, "-k", "second")
    assert done.code == 0
    assert re.search(r"on the CPU: \S*atan2\S*, in a.oprig.json::second", done.output)
    assert re.search(r"cycles: [\d,]+ estimated", done.output)
    assert ESTIMATES in done.output
    (case,) = done.cases.values()
    assert "atan2" in case.find("properties/property[@name='oprig_host_ops']").get("value")
