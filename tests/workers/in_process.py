"""Jobs in the test's own process, where a test can tamper with the toolchain."""

import math
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

from oprig import Job
from oprig.job.limits import Limits
from oprig_workers.messages.folder import JobFolder
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.cache import Cache
from oprig_workers.pipeline.journal import Journal
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchain.loop import finish

runners = cache(find_runners)


def result_of(fields, blobs=None):
    # A fault that a test has planted has no way out worth the time.
    job = Job.parse({"diagnose": False} | fields)
    with (
        tempfile.TemporaryDirectory() as scratch,
        JobFolder(Path(scratch, "job")).in_use() as folder,
        chdir(folder.root),
    ):
        for digest, data in (blobs or {}).items():
            (folder.blobs / digest).write_bytes(data)
        bench = Bench(Limits(), folder, runners(), Cache(Path(scratch), 0, ""), math.inf)
        return finish(job, bench, Journal()).facts.conclude(job, {})
