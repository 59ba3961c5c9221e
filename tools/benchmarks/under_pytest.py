"""Times ExecuTorch's own U55 tests of one op: alone, when they only compile, and with `--oprig`."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

from tools.benchmarks.measuring import command_seconds

PYTEST = ["pytest", "-p", "no:cacheprovider"]


def upstream_tests() -> str:
    spec = find_spec("executorch.backends.arm.test.ops.test_cosh")
    assert spec is not None
    return str(spec.origin)


def main() -> int:
    command = [*PYTEST, upstream_tests(), "-k", "u55"]
    with tempfile.TemporaryDirectory() as folder:
        for title, flags in (("upstream, compiled only", []), ("with --oprig", ["--oprig"])):
            seconds = command_seconds(*command, *flags, folder=Path(folder))
            print(f"{title}: {seconds:.1f} s", flush=True)
    return 0
