"""TFLite Micro may abort where it cannot go on, so what might fail is tried in a child process."""

import faulthandler
import os
from collections.abc import Callable
from typing import IO, Any

from oprig_workers.messages import transcript

REFUSED = 1


def trial(work: Callable[[], object], stderr: IO[Any] | None = None) -> int:
    """Returns the exit status, which is 0 if the work was done."""
    transcript.flush()
    if (child := os.fork()) == 0:
        status = REFUSED
        try:
            faulthandler.disable()
            if stderr:
                os.dup2(stderr.fileno(), 2)
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
