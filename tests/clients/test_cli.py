import json
import re
import signal
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from tests.jobs import COSH, FILL, NEG_OF_RELU, normal, op
from tests.serving import OPRIG, PATIENCE_S, clean_environment, oprig, outcome, until

INVALID = op("mm", normal(2, 3), normal(2, 3))


@pytest.fixture
def suite(tmp_path):
    def write(*jobs):
        path = tmp_path / "suite.json"
        path.write_text(json.dumps(jobs))
        return path

    return write


@pytest.mark.parametrize(
    ("jobs", "status"),
    [
        ([FILL], 0),
        ([FILL | {"xfail": {"strict": False}}], 0),
        ([FILL | {"xfail": "strict by default"}], 1),
        ([FILL, INVALID], 3),
        ([INVALID, FILL | {"expect": {"refusal": True}}], 1),
    ],
)
def test_exit_status(service, suite, jobs, status):
    done = oprig("run", suite(*jobs), "--json", OPRIG_SERVER=service.url)
    assert (done.returncode, done.stderr) == (status, "")
    assert len(json.loads(done.stdout)["jobs"]) == len(jobs)


def test_the_tolerance_that_a_failure_suggests_does_pass(service, suite, tmp_path):
    job = NEG_OF_RELU | {"name": "[bold]\x1b[2J"}
    done = oprig("run", suite(job), "--server", service.url, "--artifacts", tmp_path / "kept")
    assert done.returncode == 1
    assert re.search(
        r"\[bold\]\\x1b\[2J +ethos-u55-128 +int8 +fail/mismatch +command_", done.stdout
    )
    assert "worst at [3]" in done.stdout
    assert len(list(tmp_path.glob("kept/*/program.pte"))) == 1
    atol = float(re.search(r"would pass with tolerance: \{atol: (\S+)\}", done.stdout)[1])
    assert outcome(service.client.run(job | {"tolerance": {"atol": atol}})) == "pass"


def test_a_bad_file_is_usage_and_starts_nothing(suite):
    done = oprig("run", suite(COSH | {"op": "cosine"}))
    assert (done.returncode, done.stdout) == (2, "")
    assert "suite.json: job 1 ('cosine'): op: unknown op" in done.stderr


def test_an_unreachable_server_is_named(suite):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = oprig("run", suite(COSH), "--server", url)
    assert done.returncode == 3
    assert f"no answer from {url}" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run(idle_service, suite, stop):
    command = [*OPRIG, "run", suite(COSH), "--server", idle_service.url, "--label", f"by={stop}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=clean_environment()) as cli:
        assert "no worker is live" in cli.stderr.readline()
        cli.send_signal(stop)
        assert "1 cancelled" in cli.stdout.read()
    assert cli.returncode == 3
    (run,) = until(lambda: idle_service.client.runs({"by": str(stop)}))
    assert run.state == "cancelled"


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 3), (signal.SIGKILL, -9)])
def test_a_stop_while_the_service_is_frozen_leaves_a_red_report(
    idle_service, suite, tmp_path, stop, status
):
    report = tmp_path / "junit.xml"
    command = [*OPRIG, "run", suite(COSH), "--server", idle_service.url, "--junit", report]
    cli = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=clean_environment())
    try:
        assert "no worker is live" in cli.stderr.readline()
        idle_service.process.send_signal(signal.SIGSTOP)
        cli.send_signal(stop)
        said = cli.communicate(timeout=PATIENCE_S)[1]
    finally:
        idle_service.process.send_signal(signal.SIGCONT)
        cli.kill()
    assert cli.returncode == status
    assert ElementTree.parse(report).getroot().get("errors") == "1"
    for text in (said, report.read_text()):
        assert ("may still be running" in text) == (stop == signal.SIGTERM)


@pytest.mark.toolchain
def test_without_a_server_it_starts_a_private_one_and_leaves_nothing(suite, tmp_path):
    (tmp_path / "tmp").mkdir()
    # A user's own module of this name must not be what a worker imports.
    (tmp_path / "torch.py").write_text("raise SystemExit")
    done = oprig("run", suite(COSH), cwd=tmp_path, TMPDIR=str(tmp_path / "tmp"))
    assert done.returncode == 0, done.stdout
    assert "1 pass" in done.stdout
    assert "Warning" not in done.stderr
    assert not list(tmp_path.glob("tmp/oprig*"))
