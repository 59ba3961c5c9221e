"""Loads the toolchain once, then does one job after another: `… DESCRIPTOR PARENT FOLDER`."""

import ctypes
import faulthandler
import gc
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from oprig.settings import WITHOUT_TORCH
from oprig_workers.toolchains.child.files import Files

PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """Native code that hangs never looks at its pipe, so the kernel has to end it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()


def main(descriptor: str, parent: str, folder: str) -> None:
    die_with(int(parent))
    os.set_inheritable(int(descriptor), False)
    # A crash is an everyday result. Its Python stack goes to the job's log, and no core to disk.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # When memory runs out, the kernel should end a job, and not the service or a database.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")

    # Imports make objects that last, so collecting among them is wasted.
    gc.disable()
    without_torch = WITHOUT_TORCH in os.environ
    files = Files(without_torch=without_torch)
    from oprig_workers.toolchains.child.loop import serve_jobs

    serve_jobs(Connection(int(descriptor)), Path(folder), files, without_torch=without_torch)


if __name__ == "__main__":
    main(*sys.argv[1:])
