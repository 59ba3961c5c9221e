"""Times oprig through each of its interfaces, beside a peer where there is one."""

import argparse
import os
import sys
import tempfile
from importlib import import_module

from oprig.settings import CACHE_DIR

# Each module has `main() -> int`. It is imported late, as some need a browser or the toolchain.
PARTS = {
    "http": "over_http",
    "python": "in_python",
    "data-sets": "data_sets",
    "cli": "command_line",
    "pytest": "under_pytest",
    "dashboard": "dashboard",
    "service": "service",
    "simulators": "simulators",
    "streams": "streams",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; or all")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.pop("OPRIG_SERVER", None)
    status = 0
    for name in chosen:
        print(f"\n# {name}", flush=True)
        with tempfile.TemporaryDirectory() as cache:
            os.environ[CACHE_DIR.variable] = cache
            status |= import_module(f"tools.benchmarks.{PARTS[name]}").main()
        sys.stdout.flush()
    return status


if __name__ == "__main__":
    sys.exit(main())
