"""Finds the one useful line in a failure of the compiler."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oprig.hosting.exits import describe_exit
from oprig.protocol.findings import Finding
from oprig_workers.messages import transcript
from oprig_workers.messages.progress import CRASH_CAUSES, Stage
from oprig_workers.messages.stop import Stop

# These come from outside, as when memory runs out, and say nothing of the job.
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
MOST_COMPLAINTS = 3
OUR_PACKAGES = ("oprig", "oprig_workers", "oprig_simulators")
# What one of these raises is the doing of whoever called it.
LIBRARIES = {*sys.stdlib_module_names, "numpy", "pydantic", "ml_dtypes"}


@contextmanager
def compiler_failures() -> Iterator[None]:
    start = transcript.mark()
    try:
        yield
    # Vela's command line exits, where a library would raise.
    except (Exception, SystemExit) as error:
        root = _root(error)
        if isinstance(root, Stop) or _is_the_machines(root) or _is_ours(root):
            raise root from root.__cause__
        printed = transcript.complaints(transcript.since(start))[:MOST_COMPLAINTS]
        place = Path(traceback.extract_tb(root.__traceback__ or error.__traceback__)[-1].filename)
        raised = f"{type(root).__name__} in {place.name}: {getattr(root, 'data', None) or root}"
        # Vela prints its reason and writes nothing; ExecuTorch then misses the file.
        said = printed if printed and isinstance(root, OSError | SystemExit) else [raised, *printed]
        raise Stop("compile", "; ".join(line.partition("\n\n")[0] for line in said)) from error


def _root(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, Stop):
        error = error.__cause__
    return error


def _is_the_machines(error: BaseException) -> bool:
    return isinstance(error, MemoryError | OSError) and not isinstance(error, FileNotFoundError)


def _is_ours(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in reversed(frames))
    return next((name for name in packages if name not in LIBRARIES), None) in OUR_PACKAGES


def explain_death(status: int, stage: Stage, log: str) -> Finding:
    message = f"the toolchain {describe_exit(status)} in the stage {stage}"
    if -status in OUTSIDE_SIGNALS:
        return Finding("lab", f"{message}; the machine may be short of memory")
    last_words = [line for line in transcript.complaints(log) if "Fatal Python" not in line][-1:]
    return Finding(CRASH_CAUSES[stage], ": ".join([message, *last_words]))
