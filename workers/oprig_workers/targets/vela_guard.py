"""Runs Vela in a forked process, so that the toolchain outlives its crash and can look into it."""

import faulthandler
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

from ethosu.vela import vela

from oprig_workers.messages import transcript
from oprig_workers.messages.failures import explain_death
from oprig_workers.messages.stop import Stop


def guarding_vela() -> AbstractContextManager[Any]:
    """A fork costs more than most compiles do, so this is only for where a crash is likely."""
    real = vela.main.args[0] if isinstance(vela.main, partial) else vela.main
    return mock.patch.object(vela, "main", partial(_in_a_child, real))


def _in_a_child(main: Callable[[list[str]], int], arguments: list[str]) -> int:
    start = transcript.mark()
    if (child := os.fork()) == 0:
        status = 1
        try:
            faulthandler.disable()
            status = 1 if main(arguments) else 0
            transcript.flush()
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        death = explain_death(status, "compile", transcript.since(start))
        raise Stop(death.cause, death.message)
    # It gave up without a crash, so it is safe to have it raise its error here.
    return main(arguments) if status else 0
