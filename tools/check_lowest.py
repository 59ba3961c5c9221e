"""Test the client, the pytest plugin and the service on the lowest versions that oprig declares.

They go into an environment of their own, which has no torch. A worker from this environment
runs the jobs that need one.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.requirements import Requirement

from oprig import Client
from tools.lab.processes import ROOT, clean_environment, until

# The plugin loads into the user's own pytest, so only the manual declares this one.
OLDEST_PYTEST = "pytest==7.0.0"
TEST_TOOLS = ["pytest-timeout", "trustme"]
TESTS = [
    "tests/clients/test_connection.py",
    "tests/clients/test_expansion.py",
    "tests/clients/test_job.py",
    "tests/clients/test_suite.py",
    "tests/clients/test_verdict.py",
    "tests/service/test_access.py",
    "tests/service/test_admin.py",
    "tests/service/test_api.py",
    "tests/service/test_faults.py",
    "tests/service/test_poison.py",
    "tests/service/test_store.py",
]


def lowest_versions() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = []
    for text in [*project["dependencies"], *project["optional-dependencies"]["service"]]:
        requirement = Requirement(text)
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        pins.append(f"{requirement.name}=={floor}")
    return pins


def run(*command: str | Path, **settings: str) -> None:
    print("+", *command, flush=True)
    if status := subprocess.run(command, cwd=ROOT, env=clean_environment(**settings)).returncode:
        sys.exit(status)


@contextmanager
def running(*command: str | Path, **settings: str) -> Iterator["subprocess.Popen[str]"]:
    environment = clean_environment(**settings)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_real_jobs(programs: Path, data: Path) -> None:
    oprig, store = programs / "oprig", f"--data-dir={data}"

    def token(role: str) -> str:
        command = [str(oprig), "token", "create", role, f"--role={role}", store]
        return subprocess.check_output(command, env=clean_environment(), text=True).strip()

    for_worker, for_client = token("worker"), token("submit")
    flags = ["--port=0", "--workers=0", "--log-level=warning", store]
    with running(oprig, "serve", *flags) as service:
        assert service.stdout is not None
        if not (url := re.search(r"http://\S+", service.stdout.readline())):
            sys.exit("the service did not start")
        join = [sys.executable, "-m", "oprig", "worker", f"--server={url[0]}"]
        with (
            running(*join, OPRIG_TOKEN=for_worker) as worker,
            Client(url[0], token=for_client) as client,
        ):
            # Jobs would wait for ever.
            until(lambda: worker.poll() is not None or client.workers(), "the worker")
            if worker.poll() is not None:
                sys.exit("the worker could not join the service")
            settings = {"OPRIG_SERVER": url[0], "OPRIG_TOKEN": for_client}
            run(oprig, "run", "examples/first.yaml", **settings)
            run(programs / "pytest", "-q", "examples/pytest/activations.oprig.yaml", **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environment here")
    parser.add_argument("tests", nargs="*", default=TESTS, help="in place of the usual ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch, "venv")).resolve()
        venv.create(folder, with_pip=True)
        programs = folder / "bin"
        install = ["install", "--quiet", "--only-binary=:all:", "--editable", ".[service]"]
        run(programs / "pip", *install, *lowest_versions(), OLDEST_PYTEST, *TEST_TOOLS)
        run_real_jobs(programs, Path(scratch, "data"))
        run(programs / "pytest", "-q", "-m", "not toolchain", *arguments.tests)


if __name__ == "__main__":
    main()
