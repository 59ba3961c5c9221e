"""Real services for tests."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oprig import Client

ROOT = Path(__file__).parent.parent
OPRIG = [sys.executable, "-m", "oprig"]
PATIENCE_S = 300


def clean_environment(**settings):
    """The developer's own OPRIG_ settings must not reach what is under test."""
    return {k: v for k, v in os.environ.items() if not k.startswith("OPRIG_")} | settings


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return answer


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    client: Client


@contextmanager
def serving(data_dir, *flags, workers=0, port=0, **settings):
    """Run `oprig serve`. Keywords in capitals are environment variables."""
    command = [*OPRIG, "serve", f"--port={port}", f"--data-dir={data_dir}", f"--workers={workers}"]
    with subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, text=True, env=clean_environment(**settings)
    ) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with Client(url) as client:
                yield Served(url, process, client)
        finally:
            process.terminate()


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
    """Such as `pass` or `fail/mismatch`."""
    result = record.result
    return "/".join(filter(None, [result.verdict, result.cause])) if result else record.state


def run_all(client, jobs):
    """Run jobs, given by name, side by side. Gives their records by name."""
    run = client.submit_run([job | {"name": name} for name, job in jobs.items()])
    return {record.name: record for record in client.wait(run, timeout_s=3 * PATIENCE_S).jobs}
