"""The warm process between jobs."""

import gc
import importlib
import os
import time
import traceback
import warnings
from contextlib import chdir, suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from oprig.hosting.memory import IDLE_TOOLCHAIN_MIB
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig_workers.internals import shortcuts
from oprig_workers.messages import transcript
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.loaded import Loaded
from oprig_workers.messages.progress import Order, Progress, Stage
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.cache import Cache
from oprig_workers.pipeline.execute import execute
from oprig_workers.pipeline.front_ends import load_front_ends
from oprig_workers.pipeline.journal import Journal
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchain.files import Files
from oprig_workers.toolchain.versions import versions

MOST_RESIDENT_BYTES = IDLE_TOOLCHAIN_MIB * 2**20
# A small job ends before the first collection; a large one still frees as it goes.
ALLOCATIONS_PER_COLLECTION = 500_000
# What outlives a job is mostly the toolchain's caches, which take longer to walk than its garbage.
JOBS_PER_FULL_COLLECTION = 50


def serve_jobs(pipe: Connection, worker_folder: Path, files: Files) -> None:
    # They concern the toolchain's authors, not the job's.
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    missing = load_front_ends()
    if "pte" not in missing:
        importlib.import_module("oprig_workers.explaining.afterwards")
    shortcuts.apply()
    runners = find_runners(missing)
    cache = Cache.from_environment(f"{files.digest} {shortcuts.wanted()}")
    loaded = Loaded(offers=runners.offers, versions=versions(), shortcuts=shortcuts.wanted())
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    pipe.send_bytes(loaded.model_dump_json().encode())

    def publish(progress: Progress) -> None:
        transcript.flush()
        pipe.send_bytes(progress.model_dump_json().encode())

    folder, compiled = JobFolder.of_worker(worker_folder), count(1)
    with suppress(EOFError):
        while True:
            order = Order.model_validate_json(pipe.recv_bytes())
            if files.edited(before=order.submitted_at):
                publish(Progress(stale=True, finished=True, spent=True))
                return
            transcript.send_to(folder.log)
            offered = replace(runners, offers=order.offers)
            job = Job.parse(order.job)
            own = {"xfail": job.xfail_on(loaded.versions), "timeout_s": order.limits.time_for(job)}
            job = job.model_copy(update=own)
            bench = Bench(order.limits, folder, offered, cache, time.monotonic() + job.timeout_s)
            # Vela cannot take a path with a space in it, so it is given relative ones.
            with chdir(folder.root):
                publish(last := finish(job, bench, Journal(publish)))
            if not last.facts.cached:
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


def finish(job: Job, bench: Bench, journal: Journal) -> Progress:
    """Execute a job. Whatever it raises becomes a finding."""
    try:
        try:
            if job.draw or job.measure_coverage:
                # Not at the top, as only a hunt needs it, and it needs torch.
                from oprig_workers.drawing.tasks import do_for_hunt

                do_for_hunt(job, bench, journal)
            else:
                execute(job, bench, journal)
        except Stop as stop:
            if stop.__cause__:
                traceback.print_exception(stop.__cause__)
            journal.add(Facts(findings=[stop.finding]))
        if not job.is_tflite:
            # Not at the top: a worker for TFLite has no torch.
            from oprig_workers.explaining.afterwards import look_into

            look_into(job, bench, journal)
    except Exception as error:
        traceback.print_exc()
        facts = journal.progress.cut_short(explain_error(error, journal.progress.stage))
        return Progress(facts=facts, finished=True, spent=True)
    large = psutil.Process(os.getpid()).memory_info().rss > MOST_RESIDENT_BYTES
    return Progress(facts=journal.facts, finished=True, spent=large)
