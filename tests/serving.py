"""Real services for tests."""

import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from oprig import Client
from tests.quick import needs
from tools.lab.processes import PATIENCE_S, ROOT, clean_environment, until

__all__ = ["OPRIG", "PATIENCE_S", "ROOT", "clean_environment", "until"]

OPRIG = [sys.executable, "-m", "oprig"]


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    client: Client


@contextmanager
def serving(data_dir, *flags, workers=0, port=0, **settings):
    """Run `oprig serve`. Keywords in capitals are environment variables."""
    if workers:
        needs("the toolchain")
    command = [*OPRIG, "serve", f"--port={port}", f"--data-dir={data_dir}", f"--workers={workers}"]
    command.append("--log-level=warning")
    with subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, text=True, env=clean_environment(**settings)
    ) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with Client(url) as client:
                yield Served(url, process, client)
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                process.kill()
                raise


def oprig(*arguments, cwd=ROOT, **settings):
    """Run the command line to its end."""
    return subprocess.run(
        [*OPRIG, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=clean_environment(**settings),
        timeout=3 * PATIENCE_S,
    )


def outcome(record):
    return record.outcome


def run_all(client, jobs):
    """Run jobs, given by name, side by side. Gives their records by name."""
    run = client.submit_run([job | {"name": name} for name, job in jobs.items()])
    return {record.name: record for record in client.wait(run, timeout_s=3 * PATIENCE_S).jobs}
