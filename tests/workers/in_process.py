"""Jobs in the test's own process, where a test can tamper with the toolchain."""

import math
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path

from oprig import Job
from oprig.job.limits import Limits
from oprig_workers.internals import shortcuts
from oprig_workers.messages.folder import JobFolder
from oprig_workers.pipeline.cache import Cache
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchains.child.loop import run_job

runners = cache(find_runners)


def result_of(fields, blobs=None, board=None, cache_folder=None):
    # A fault that a test has planted has no workaround worth the time.
    job = Job.parse({"diagnose": False} | fields)
    with (
        tempfile.TemporaryDirectory() as scratch,
        JobFolder(Path(scratch, "job")).in_use() as folder,
        chdir(folder.root),
        shortcuts.apply(),
    ):
        for digest, data in (blobs or {}).items():
            (folder.blobs / digest).write_bytes(data)
        offers = [
            one.model_copy(update={"reason": None}) if board and one.runner == "board" else one
            for one in runners().offers
        ]
        offered, deadline = runners().for_job(offers, board), math.inf
        if board:
            deadline = time.monotonic() + job.timeout_s
        kept = Cache(cache_folder or Path(scratch), 2**30 if cache_folder else 0, "")
        context = JobContext(Limits(), folder, offered, kept, deadline)
        return run_job(job, context, ResultBuilder()).found.conclude(job, {})
