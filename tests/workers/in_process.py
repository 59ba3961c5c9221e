"""Jobs in the test's own process, where a test can tamper with the toolchain."""

import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

from oprig import Job
from oprig.job.limits import Limits
from oprig_workers.cache import Cache
from oprig_workers.folder import JobFolder
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchain.loop import finish
from oprig_workers.work import Work

runners = cache(find_runners)


def result_of(fields):
    job = Job.parse(fields)
    with tempfile.TemporaryDirectory() as scratch:
        with JobFolder(Path(scratch, "job")).in_use() as folder, chdir(folder.root):
            no_cache = Cache(Path(scratch), 0, "")
            draft = finish(Work(job, Limits(), folder, runners(), no_cache, lambda draft: None))
        return draft.conclude(job, {}, {})
