"""`oprig worker`, with the stand-in for its toolchain."""

import sys

from oprig.cli import main
from oprig_workers.toolchains import child_process

if __name__ == "__main__":
    child_process.MODULE = "tools.lab.stand_in"
    sys.exit(main(["worker", *sys.argv[1:]]))
