"""Takes the toolchain's place under a real worker, and checks no number.

It loads in a fraction of a second, where the toolchain takes ten, so workers can be killed by the
hundred. A job's labels tell it what to do: `sleep` (seconds), `until` (a file to wait for),
`begun` (a file to make), `hoard` (MiB), `env` (log the environment), `find` (a cause), `babble`
(send what is no progress), `stage` and `samples_done` (to tell of), and `kill` (the worker).
"""

import os
import secrets
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import cast

from oprig.job.schema import Job
from oprig.protocol.findings import Cause, Finding
from oprig.protocol.records import Offer
from oprig.rules.need import Need
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import JobRequest, Progress
from oprig_workers.messages.toolchain_info import ToolchainInfo
from oprig_workers.toolchains.child.__main__ import die_with


def offers() -> list[Offer]:
    """STAND_IN_BOARD, a configuration, adds the runner `fvp` for it."""
    board = os.environ.get("STAND_IN_BOARD")
    return [
        Offer(family="portable", runner="executorch", executes="nothing"),
        Offer(family="ethos-u", runner="numpy", executes="nothing"),
        Offer(
            family="ethos-u",
            runner="fvp",
            executes="nothing",
            reason=None if board else "there is no board here",
            configurations=[board] if board else None,
        ),
    ]


def act(order: JobRequest, folder: JobFolder) -> Progress:
    job = Job.parse(order.job)
    if "begun" in job.labels:
        Path(job.labels["begun"]).touch()
    time.sleep(float(job.labels.get("sleep", 0)))
    hoard = b"x" * (int(job.labels.get("hoard", 0)) * 2**20)
    while "until" in job.labels and not Path(job.labels["until"]).exists():
        time.sleep(0.02)
    del hoard
    if "kill" in job.labels:
        os.kill(os.getppid(), signal.SIGKILL)
    nonce = secrets.token_hex(8)
    folder.log.write_text(
        "\n".join([nonce, *os.environ.values()]) if "env" in job.labels else nonce
    )
    runner = Need.of(job).best_runner(order.offers)
    findings = []
    # While the file STAND_IN_BROKEN exists, the board gives wrong numbers.
    if runner == "fvp" and Path(os.environ.get("STAND_IN_BROKEN", "/nonexistent")).exists():
        findings.append(Finding("mismatch", "the board gives only zeros"))
    if "find" in job.labels:
        findings.append(Finding(cast(Cause, job.labels["find"]), "as it was told to"))
    found = PartialResult(runner=runner, findings=findings, success=f"stand-in {nonce}")
    return Progress(found=found, finished=True)


def main(descriptor: str, parent: str, folder: str) -> None:
    die_with(int(parent))
    pipe = Connection(int(descriptor))
    ready = ToolchainInfo(
        offers=offers(), versions={"stand-in": os.environ.get("STAND_IN_VERSION", "1")}
    )
    pipe.send_bytes(ready.model_dump_json().encode())
    while True:
        order = JobRequest.model_validate_json(pipe.recv_bytes())
        if "babble" in order.job.get("labels", ()):
            pipe.send_bytes(b"?")
        if "stage" in (labels := order.job.get("labels", {})):
            progress = Progress(stage=labels["stage"], samples_done=labels.get("samples_done"))
            pipe.send_bytes(progress.model_dump_json().encode())
        pipe.send_bytes(act(order, JobFolder.of_worker(Path(folder))).model_dump_json().encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
