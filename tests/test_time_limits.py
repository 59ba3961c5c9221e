"""No test can hang the suite, however it is started."""

import subprocess
import sys

from tests.serving import PATIENCE_S, ROOT, clean_environment

TESTS = """
import os, signal, subprocess, sys
import pytest

READ, WRITE = os.pipe()
# It lasts as long as pytest does.
CHILD = [sys.executable, "-c", "print(flush=True); input()"]

@pytest.mark.timeout(0.5)
def test_that_hangs():
    with subprocess.Popen(CHILD, stdin=READ, stdout=subprocess.PIPE) as child:
        child.stdout.read()

def test_of_ctrl_c(pytestconfig):
    assert float(pytestconfig.getini("timeout")) > 0
    with subprocess.Popen(CHILD, stdin=READ, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
    assert child.returncode == -signal.SIGINT
"""


def test_in_the_background_ctrl_c_works_and_a_hung_test_fails_alone(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    pytest = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "tests.conftest"]
    pytest += ["-p", "pytest_timeout", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    done = subprocess.run(
        ["sh", "-c", '"$@" & wait $!', "sh", *pytest, tmp_path],
        cwd=ROOT,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert "test_that_hangs - Failed: Timeout" in done.stdout, done.stdout + done.stderr
    assert "1 failed, 1 passed" in done.stdout
