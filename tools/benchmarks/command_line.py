"""Times the `oprig` command from a cold start, beside ExecuTorch's own test and Vela."""

import json
import tempfile
from pathlib import Path

from tools.benchmarks.measuring import command_seconds
from tools.benchmarks.mixed_jobs import mixed_jobs
from tools.benchmarks.streams import keyword_spotting
from tools.benchmarks.under_pytest import PYTEST, upstream_tests

TARGET = "ethos-u55-128"


def main() -> int:
    commands = {
        "one upstream pytest case": [*PYTEST, f"{upstream_tests()}::test_cosh_tosa_INT[rand]"],
        "oprig run, one job": ["oprig", "run", "one.json"],
        "Vela, a .tflite": ["ethosu.vela", "model.tflite", f"--accelerator-config={TARGET}"],
        "oprig run, that .tflite": [
            "oprig",
            "run",
            "model.tflite",
            f"--target={TARGET}",
            "--no-cache",
        ],
        "oprig --help": ["oprig", "--help"],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "one.json").write_text(json.dumps(mixed_jobs()[1] | {"cache": False}))
        Path(folder, "model.tflite").write_bytes(keyword_spotting())
        for title, command in commands.items():
            print(f"{title}: {command_seconds(*command, folder=Path(folder)):.2f} s", flush=True)
    return 0
