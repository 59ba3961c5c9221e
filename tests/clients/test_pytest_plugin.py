"""The pytest plugin: suite files, fixtures, outcomes, and the service behind them."""

import json
import shutil
import signal
import socket
import subprocess

import numpy as np
import psutil
import pytest

from tests.clients.pytest_runs import EXAMPLES, PYTEST, run_pytest, write
from tests.serving import PATIENCE_S, clean_environment

RIGHT = {"op": "abs", "inputs": [{"data": [-1, 2]}], "target": "portable"}
WRONG = RIGHT | {"expect": {"outputs": [{"data": [1, 3]}]}}
INVALID = RIGHT | {"op": "mm", "inputs": [{"data": [1, 2]}, {"data": [1]}]}
# Each job, and what JUnit XML should call it.
VERDICTS = {
    "pass": (RIGHT, "pass"),
    "fail": (WRONG, "failure"),
    "xfail": (WRONG | {"xfail": "two is not three"}, "xfail"),
    "other-cause": (WRONG | {"xfail": {"cause": "compile"}}, "failure"),
    "strict-xpass": (RIGHT | {"xfail": "surely"}, "failure"),
    "lenient-xpass": (RIGHT | {"xfail": {"reason": "perhaps", "strict": False}}, "pass"),
    "error": (INVALID, "error"),
    "error-under-xfail": (INVALID | {"xfail": "any failure"}, "error"),
    "file": (WRONG | {"inputs": [{"file": "x.npy"}]}, "pass"),
}
GITLAB = {"GITHUB_ACTIONS": "", "GITLAB_CI": "true", "CI_COMMIT_SHA": "abc123"}


def suite(*jobs, **fields):
    return json.dumps({"jobs": jobs, **fields})


@pytest.fixture(scope="module", params=[(), ("-p", "xdist", "-n2")], ids=["alone", "xdist"])
def verdicts(request, service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    np.save(folder / "x.npy", np.array([-1, -3], np.float32))
    jobs = [job | {"name": name} for name, (job, _) in VERDICTS.items()]
    files = {"verdicts.oprig.json": suite(*jobs, labels={"team": "npu"})}
    server = f"--oprig-server={service.url}"
    return run_pytest(folder, server, *request.param, files=files, **GITLAB)


def test_each_verdict_has_its_outcome(verdicts):
    wanted = {f"{name}[portable-float]": outcome for name, (_, outcome) in VERDICTS.items()}
    assert verdicts.outcomes == wanted
    assert "3 failed, 2 passed, 1 xfailed, 1 xpassed, 2 errors" in verdicts.output
    assert "XFAIL verdicts.oprig.json::xfail[portable-float] - two is not three" in verdicts.output
    assert verdicts.code == pytest.ExitCode.TESTS_FAILED


def test_failures_and_errors_are_explained(verdicts):
    assert "it would be 33% of the range" in verdicts.text("fail[portable-float]")
    assert "PyTorch rejects mm" in verdicts.text("error[portable-float]")


def test_the_summary_says_what_executed(verdicts):
    assert "7 jobs on portable: executed kernels" in verdicts.output
    assert "2 jobs on portable: executed nothing" in verdicts.output


def test_a_report_leads_to_its_labelled_job(verdicts, client):
    (job,) = verdicts.jobs("pass[portable-float]")
    labels = client.get(job).labels
    assert (labels["team"], labels["commit"]) == ("npu", "abc123")


CHECKS = """
    import pytest
    import torch

    X = torch.tensor([-1.0, 2.0])
    WRONG = {"target": "portable", "expect": {"outputs": X}}

    def test_result(oprig_check):
        assert oprig_check(torch.abs, X, target="portable").executed == "kernels"

    def test_fail(oprig_check):
        oprig_check(torch.abs, X, **WRONG)

    @pytest.mark.xfail
    def test_fail_under_a_mark(oprig_check):
        oprig_check(torch.abs, X, **WRONG)

    def test_fail_after_xfail(oprig_check):
        oprig_check(torch.abs, X, **WRONG, xfail="known")
        oprig_check(torch.abs, X, **WRONG)

    @pytest.mark.xfail
    def test_error_under_a_mark(oprig_check):
        oprig_check(torch.abs, X, target="portable", expect={"executed": "firmware"})

    def test_no_export(oprig_check):
        oprig_check(lambda x: x if x.sum() > 0 else -x, X, target="portable")

    def test_program_with_no_reference(oprig_check):
        oprig_check(b"....ET12", X, target="portable")
"""


@pytest.fixture(scope="module")
def checks(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    for example in ("test_modules.py", "activations.oprig.yaml"):
        shutil.copy(EXAMPLES / example, folder)
    files = {"test_checks.py": CHECKS}
    return run_pytest(folder, "--oprig-target=ethos-u85", files=files, OPRIG_SERVER=service.url)


def test_the_fixture_and_the_examples(checks):
    assert checks.outcomes == {
        "test_result": "pass",
        "test_fail": "failure",
        "test_fail_under_a_mark": "xfail",
        "test_fail_after_xfail": "failure",
        "test_error_under_a_mark": "error",
        "test_no_export": "error",
        "test_program_with_no_reference": "error",
        "test_block[ethos-u85]": "pass",
        "test_known_miscompile": "xfail",
        "sigmoid[ethos-u85-128-int8]": "pass",
        "tanh[ethos-u85-128-int8]": "pass",
    }
    assert "3 jobs on ethos-u85-128: executed command_stream" in checks.output


def test_jobs_are_named_for_their_test(checks, client):
    names = [client.get(job).name for job in checks.jobs("test_fail_after_xfail")]
    test = "test_checks.py::test_fail_after_xfail"
    assert names == [test, f"{test} #2"]


def collected(folder, *arguments, files):
    output = run_pytest(folder, "--collect-only", "-q", *arguments, files=files).output
    return [line for line in output.splitlines() if "::" in line]


FANNED = {
    "test_fan.py": """
        import pytest

        def test_each(oprig_target): ...

        @pytest.mark.parametrize("oprig_target, size", [("vgf", 1)])
        def test_pinned(oprig_target, size): ...
    """,
    "a.oprig.json": suite(RIGHT | {"name": "own"}, {"name": "any", "op": "ones", "inputs": [[2]]}),
}


@pytest.mark.parametrize(
    ("arguments", "typed", "canonical"),
    [
        ([], ["ethos-u55", "ethos-u85"], ["ethos-u55-128", "ethos-u85-128"]),
        (["-o", "oprig_targets=u65"], ["u65"], ["ethos-u65-256"]),
        (
            ["--oprig-target", "u85-256, u55", "--oprig-target=corstone-300"],
            ["u85-256", "u55"],
            ["ethos-u85-256", "ethos-u55-128"],
        ),
    ],
)
def test_fan_out_over_targets(tmp_path, arguments, typed, canonical):
    assert collected(tmp_path, *arguments, files=FANNED) == [
        "a.oprig.json::own[portable-float]",
        *(f"a.oprig.json::any[{target}-int8]" for target in canonical),
        *(f"test_fan.py::test_each[{target}]" for target in typed),
        "test_fan.py::test_pinned[vgf-1]",
    ]


@pytest.mark.parametrize(("target", "said"), [("ethos-u58", "ethos-u85"), (",", "names no target")])
def test_a_bad_target_is_a_usage_error(tmp_path, target, said):
    done = run_pytest(tmp_path, f"--oprig-target={target}", files=FANNED)
    assert done.code == pytest.ExitCode.USAGE_ERROR
    assert said in done.output


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ([], ["a.oprig.json"]),
        (["cases/b.json"], ["cases/b.json"]),
        (["-o", "oprig_suites=cases/*"], ["cases/b.json"]),
    ],
)
def test_which_files_are_suites(tmp_path, arguments, found):
    files = {"a.oprig.json": suite(RIGHT), "cases/b.json": suite(RIGHT), "package.json": "{}"}
    tests = collected(tmp_path, *arguments, files=files)
    assert [test.partition("::")[0] for test in tests] == found


def test_a_named_file_is_left_to_a_plugin_that_wants_it(tmp_path):
    conftest = """
        import pytest

        class Empty(pytest.File):
            def collect(self):
                return []

        def pytest_collect_file(file_path, parent):
            return Empty.from_parent(parent, path=file_path)
    """
    assert not collected(
        tmp_path, "b.json", files={"conftest.py": conftest, "b.json": suite(RIGHT)}
    )


def test_every_job_can_be_selected_by_its_id(tmp_path):
    files = {"a.oprig.json": suite(*[RIGHT | {"name": "aten::abs[0]\n"}] * 2)}
    tests = collected(tmp_path, files=files)
    assert len(set(tests)) == 2
    assert collected(tmp_path, tests[1], files=files) == tests[1:]


def test_a_mistake_in_a_suite_is_a_collection_error(tmp_path):
    done = run_pytest(tmp_path, files={"a.oprig.json": suite(RIGHT | {"tolerence": {}})})
    assert done.code == pytest.ExitCode.INTERRUPTED
    assert "did you mean 'tolerance'" in done.output
    assert "Traceback" not in done.output


def test_a_run_that_does_not_use_the_plugin_loads_nothing(tmp_path):
    conftest = """
        import sys

        def pytest_unconfigure(config):
            heavy = {"oprig", "pydantic", "httpx", "numpy", "torch"} & set(sys.modules)
            print("loaded:", sorted(heavy), config.pluginmanager.has_plugin("oprig"))
    """
    tests = "def test_passes(): ...\ndef test_fails(): assert False"
    done = run_pytest(tmp_path, files={"conftest.py": conftest, "test_a.py": tests, "a.json": "{}"})
    assert done.outcomes == {"test_passes": "pass", "test_fails": "failure"}
    assert "loaded: [] True" in done.output
    assert "= oprig =" not in done.output


def test_an_unreachable_server_is_an_error_for_every_test(tmp_path):
    tests = """
        import pytest

        @pytest.mark.xfail
        def test_client(oprig_client): ...
    """
    # Bound but not listening, so that the port is ours and refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = "http://{}:{}".format(*closed.getsockname())
        files = {"test_a.py": tests, "a.oprig.json": suite(RIGHT)}
        done = run_pytest(tmp_path, f"--oprig-server={url}", files=files)
    assert list(done.outcomes.values()) == ["error", "error"]
    assert all(f"no answer from {url}" in done.text(name) for name in done.cases)


def test_xdist_workers_share_one_private_service_that_ends_with_the_run(tmp_path):
    tests = """
        import os
        import psutil

        def test_service(oprig_client, worker_id):
            controller = psutil.Process(os.getppid())
            services = [p.pid for p in controller.children(True) if "--private" in p.cmdline()]
            job = {"op": "abs", "inputs": [{"data": [1]}], "target": "portable"}
            record = oprig_client.submit(job, idempotency_key="the same for both")
            with open(f"{worker_id}.txt", "w") as file:
                print(record.id, *services, file=file)
    """
    xdist = ["-p", "xdist", "-n2", "--dist=each"]
    done = run_pytest(tmp_path, *xdist, files={"test_a.py": tests}, OPRIG_WORKERS="0")
    assert done.code == 0, done.output
    first, second = (path.read_text().split() for path in tmp_path.glob("gw*.txt"))
    assert first == second
    _job, service = first
    assert not psutil.pid_exists(int(service))


def test_a_job_with_no_worker_says_so_and_ctrl_c_cancels_it(tmp_path, idle_service):
    impatient = "from oprig_pytest import lab\nlab.QUIET_S = 0.1"
    write(tmp_path, {"conftest.py": impatient, "a.oprig.json": suite(RIGHT)})
    environment = clean_environment(OPRIG_SERVER=idle_service.url)
    with subprocess.Popen(
        PYTEST, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        said = next(line for line in process.stderr if line.startswith("oprig: "))
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE_S)
    assert process.returncode == pytest.ExitCode.INTERRUPTED
    assert "still queued" in said
    assert "worker" in said
    assert idle_service.client.get(said.split()[1]).state == "cancelled"
