"""A runner for a lab's own Ethos-U55 board.

The lab has a script, `acme-run PROGRAM INPUT...`, that loads a program on the board, prints its
console, and leaves `out-0.bin` and so on in the working directory. It exits with 3 if the program
faults. Put your own way of reaching your board in its place.
"""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from oprig_workers.plugin import (
    Executed,
    Execution,
    Family,
    Fault,
    Launch,
    Stop,
    from_raw,
    raw_inputs,
)

SCRIPT = "acme-run"
NPU = "ethos-u55-128"
FAULTED = 3


class Devkit:
    executes: Mapping[Family, Executed] = {"ethos-u": "firmware"}

    def missing(self, family: Family) -> str | None:
        return None if shutil.which(SCRIPT) else f"{SCRIPT} is not on PATH"

    def objection(self, launch: Launch) -> str | None:
        target = launch.job.canonical_target.name
        return None if target == NPU else f"the board has an {NPU}, not an {target}"

    def run(self, launch: Launch) -> Execution:
        files = {"program.pte": launch.program.data}
        files |= {f"in-{index}.bin": data for index, data in enumerate(raw_inputs(launch))}
        with TemporaryDirectory() as name, (launch.artifacts / "console.txt").open("w") as console:
            folder = Path(name)
            for file, data in files.items():
                (folder / file).write_bytes(data)
            # On a timeout or a cancel, oprig ends this process for us.
            done = subprocess.run([SCRIPT, *files], cwd=folder, stdout=console, stderr=console)
            if done.returncode == FAULTED:
                raise Fault("the program faulted on the board; see console.txt")
            if done.returncode:
                # Not the program's fault: the job is tried again, and never fails for this.
                raise Stop("lab", f"{SCRIPT} exited with status {done.returncode}")
            count = len(launch.program.outputs)
            outputs = [(folder / f"out-{index}.bin").read_bytes() for index in range(count)]
        return Execution(from_raw(launch, outputs))
