"""`oprig worker`, with the stand-in for its toolchain."""

import sys

from oprig.cli import main
from oprig_workers.supervision import child

if __name__ == "__main__":
    child.MODULE = "tools.lab.stand_in"
    sys.exit(main(["worker", *sys.argv[1:]]))
