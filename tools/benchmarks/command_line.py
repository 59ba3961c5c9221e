"""Times the `oprig` command from a cold start, beside one case of ExecuTorch's own tests."""

import json
import tempfile
from pathlib import Path

from tools.benchmarks.measuring import command_seconds
from tools.benchmarks.mixed_jobs import mixed_jobs
from tools.benchmarks.under_pytest import PYTEST, upstream_tests


def main() -> int:
    commands = {
        "one upstream pytest case": [*PYTEST, f"{upstream_tests()}::test_cosh_tosa_INT[rand]"],
        "oprig run, one job": ["oprig", "run", "one.json"],
        "oprig --help": ["oprig", "--help"],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "one.json").write_text(json.dumps(mixed_jobs()[1] | {"cache": False}))
        for title, command in commands.items():
            print(f"{title}: {command_seconds(*command, folder=Path(folder)):.2f} s", flush=True)
    return 0
