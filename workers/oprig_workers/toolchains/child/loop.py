"""The warm process waits here for jobs, and runs each one."""

import ctypes
import gc
import importlib
import time
import traceback
import warnings
from contextlib import chdir, nullcontext, suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from oprig.hosting.memory import IDLE_TOOLCHAIN_MIB
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig_workers.diagnosis.diagnose import diagnose
from oprig_workers.diagnosis.locating import locate
from oprig_workers.frontends.registry import load_front_ends
from oprig_workers.internals import shortcuts
from oprig_workers.messages import transcript
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import JobRequest, Progress, Stage
from oprig_workers.messages.stop import Stop
from oprig_workers.messages.toolchain_info import ToolchainInfo
from oprig_workers.pipeline.cache import Cache
from oprig_workers.pipeline.calls import LoadedPrograms
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.execute import JudgedRun, execute
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.pipeline.shares import LoadedShare
from oprig_workers.runners.registry import find_runners
from oprig_workers.targets.vela_guard import guarding_vela
from oprig_workers.toolchains.child.files import Files
from oprig_workers.toolchains.child.versions import versions

MOST_RESIDENT_BYTES = IDLE_TOOLCHAIN_MIB * 2**20
# A small job ends before the first collection; a large one still frees as it goes.
ALLOCATIONS_PER_COLLECTION = 500_000
# What outlives a job is mostly the toolchain's caches, which take longer to walk than its garbage.
JOBS_PER_FULL_COLLECTION = 50
# These are imported late, and are loaded ahead so that no job waits for them.
NEED_TORCH = ("pipeline.kernel_job", "diagnosis.explain", "diagnosis.known_faults", "search.advice")
SCREENED = "screened in PyTorch; nothing was compiled or checked"

_called, _shared = LoadedPrograms(), LoadedShare()


def serve_jobs(pipe: Connection, worker_folder: Path, files: Files, *, without_torch: bool) -> None:
    # They concern the toolchain's authors, not the job's.
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    missing = load_front_ends(["tflite"] if without_torch else ["pte", "tflite"])
    taken = []
    if not (without_torch or "pte" in missing):
        for name in NEED_TORCH:
            importlib.import_module(f"oprig_workers.{name}")
        shortcuts.apply(taken := shortcuts.wanted())
    runners = find_runners(missing, without_torch=without_torch)
    cache = Cache.from_environment(f"{files.digest} {taken}")
    loaded = ToolchainInfo(offers=runners.offers, versions=versions(), shortcuts=taken)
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
            request = JobRequest.model_validate_json(pipe.recv_bytes())
            # A call compiles nothing, so an edit of the toolchain does not concern it.
            if "call" not in request.job and files.edited(before=request.submitted_at):
                publish(Progress(stale=True, finished=True, spent=True))
                return
            transcript.send_to(folder.log)
            offered = runners.for_job(request.offers, request.board)
            job = Job.parse(request.job)
            own = {
                "xfail": job.xfail_on(loaded.versions),
                "timeout_s": request.limits.time_for(job),
            }
            job = job.model_copy(update=own)
            context = JobContext(
                request.limits,
                folder,
                offered,
                cache,
                time.monotonic() + job.timeout_s,
                shares=folder.shares,
            )
            # Vela cannot take a path with a space in it, so it is given relative ones.
            guard = guarding_vela() if request.guarded or job.explain else nullcontext()
            with chdir(folder.root), guard:
                last = run_job(job, context, ResultBuilder(publish))
                # A job that is loaded for its shares is meant to take up memory.
                spent = last.spent or (not job.share and stays_above(MOST_RESIDENT_BYTES))
                publish(last.model_copy(update={"spent": spent}))
            if not last.found.cached:
                _tidy(thoroughly=next(compiled) % JOBS_PER_FULL_COLLECTION == 0)


def _tidy(*, thoroughly: bool) -> None:
    shortcuts.forget(everything=thoroughly)
    gc.collect(2 if thoroughly else 0)


def stays_above(resident_bytes: int) -> bool:
    """A new process takes seconds to start, so this one first gives back what it can."""
    process = psutil.Process()
    if process.memory_info().rss <= resident_bytes:
        return False
    _tidy(thoroughly=True)
    # Only glibc has this. It keeps freed memory until it is asked.
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return process.memory_info().rss > resident_bytes


def explain_error(error: Exception, stage: Stage) -> Finding:
    if isinstance(error, MemoryError):
        # It would ask for as much again, so this is not the lab's fault, which is retried.
        message = f"the job is too large: the stage {stage} was refused the memory that it needs"
        return Finding("invalid_job", f"{message}: {error}" if str(error) else message)
    message = f"{type(error).__name__} in the stage {stage}: {error}"
    return Finding("lab" if isinstance(error, OSError) else "internal", message)


def run_job(job: Job, context: JobContext, builder: ResultBuilder) -> Progress:
    """Executes and diagnoses a job. Whatever that raises becomes a finding."""
    try:
        run = _execute_to_its_end(job, context, builder)
        # Diagnosing a graph compiles it again, so the first program is freed before that.
        run = run if job.is_tflite else None
        if not job.is_unlisted:
            diagnose(job, run, replace(context, on_try=builder.count_try, shares=None), builder)
    except Exception as error:
        traceback.print_exc()
        found = builder.progress.cut_short(explain_error(error, builder.progress.stage))
        return Progress(found=found, finished=True, spent=True)
    return Progress(found=builder.found, finished=True)


def _execute_to_its_end(job: Job, context: JobContext, builder: ResultBuilder) -> JudgedRun | None:
    try:
        if job.share:
            _shared.answer(job, context, builder)
            return None
        _shared.forget()
        if job.call:
            _called.answer(job, context, builder)
            return None
        if job.screen:
            from oprig_workers.search.screening import screen

            with builder.stage("quantize"):
                builder.add(PartialResult(screening=screen(job, context), success=SCREENED))
            return None
        if not (job.draw or job.measure_coverage):
            return execute(job, context, builder)
        # Only a hunt needs this, and it needs torch.
        from oprig_workers.fuzzing.tasks import do_for_hunt

        do_for_hunt(job, context, builder)
    except Stop as stop:
        if stop.__cause__:
            traceback.print_exception(stop.__cause__)
        builder.add(PartialResult(findings=[stop.finding]))
        locate(job, stop, builder)
    return None
