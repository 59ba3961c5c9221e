"""A plug-in runner that does what a job's label `do` says, in the toolchain's real process."""

import ctypes
import os
import subprocess
from pathlib import Path

from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.runners.simulated import NUMPY


def hang(launch):
    company = subprocess.Popen(["sleep", "3600"], process_group=0)
    Path(launch.job.labels["pids"]).write_text(f"{os.getpid()} {company.pid}")
    # Holds the GIL, as native code does, so no Python thread or signal handler can step in.
    ctypes.PyDLL(None).sleep(3600)


ACTS = {
    "segfault": lambda launch: ctypes.string_at(0),
    "exit": lambda launch: ctypes.CDLL(None).exit(0),
    "hang": hang,
}


class Misbehaving:
    executes = NUMPY.executes

    def missing(self, family):
        return None

    def objection(self, launch):
        return None

    def run(self, launch):
        act = ACTS.get(launch.job.labels.get("do"))
        if act and not Path(launch.job.labels.get("unless", "/nonexistent")).exists():
            act(launch)
        return run_from_reset(NUMPY.open(launch), launch.inputs)
