"""The warm process between jobs."""

import gc
import os
import traceback
import warnings
from contextlib import chdir, suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from oprig.job.schema import Job
from oprig.protocol.assignment import Registration
from oprig.protocol.memory import IDLE_TOOLCHAIN_MIB
from oprig.rules.verdict import Finding
from oprig_workers import transcript
from oprig_workers.cache import Cache
from oprig_workers.draft import Draft, Order, Stage, Stop
from oprig_workers.execute import execute
from oprig_workers.explaining.explain import explain
from oprig_workers.folder import JobFolder
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchain import shortcuts
from oprig_workers.toolchain.files import Files
from oprig_workers.toolchain.versions import versions
from oprig_workers.work import Work

MOST_RESIDENT_BYTES = IDLE_TOOLCHAIN_MIB * 2**20
# A small job ends before the first collection; a large one still frees as it goes.
ALLOCATIONS_PER_COLLECTION = 500_000
# What outlives a job is mostly the toolchain's caches, which take longer to walk than its garbage.
JOBS_PER_FULL_COLLECTION = 50


def serve_jobs(pipe: Connection, worker_folder: Path, files: Files) -> None:
    # They concern the toolchain's authors, not the job's.
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    shortcuts.apply()
    runners = find_runners()
    cache = Cache.from_environment(f"{files.digest} {shortcuts.wanted()}")
    registration = Registration(pid=os.getpid(), offers=runners.offers, versions=versions())
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    pipe.send_bytes(registration.model_dump_json().encode())

    def publish(draft: Draft) -> None:
        transcript.flush()
        pipe.send_bytes(draft.model_dump_json().encode())

    folder, compiled = JobFolder.of_worker(worker_folder), count(1)
    with suppress(EOFError):
        while True:
            order = Order.model_validate_json(pipe.recv_bytes())
            if files.edited():
                publish(Draft(stale=True, finished=True, spent=True))
                return
            transcript.send_to(folder.log)
            offered = replace(runners, offers=order.offers)
            work = Work(Job.parse(order.job), order.limits, folder, offered, cache, publish)
            # Vela cannot take a path with a space in it, so it is given relative ones.
            with chdir(folder.root):
                publish(finish(work))
            if not work.draft.cached:
                _tidy(thoroughly=next(compiled) % JOBS_PER_FULL_COLLECTION == 0)


def _tidy(*, thoroughly: bool) -> None:
    shortcuts.forget(everything=thoroughly)
    gc.collect(2 if thoroughly else 0)


def explain_error(error: Exception, stage: Stage) -> Finding:
    if isinstance(error, MemoryError):
        # It would ask for as much again, so this is not the lab's fault, which is retried.
        message = f"the job is too large: the stage {stage} was refused the memory that it needs"
        return Finding("invalid_job", f"{message}: {error}" if str(error) else message)
    message = f"{type(error).__name__} in the stage {stage}: {error}"
    return Finding("lab" if isinstance(error, OSError) else "internal", message)


def finish(work: Work) -> Draft:
    """Execute a job. Whatever it raises becomes a finding."""
    draft = work.draft
    try:
        try:
            execute(work)
        except Stop as stop:
            if stop.__cause__:
                traceback.print_exception(stop.__cause__)
            draft.findings.append(stop.finding)
        if work.job.explain:
            with work.stage("second_opinion"):
                draft.explanation = explain(work)
    except Exception as error:
        traceback.print_exc()
        draft.cut_short(explain_error(error, draft.stage))
        draft.spent = True
    draft.finished = True
    draft.spent |= psutil.Process(os.getpid()).memory_info().rss > MOST_RESIDENT_BYTES
    return draft
