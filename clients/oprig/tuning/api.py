"""`oprig.tune` searches for a model's settings in one call."""

from typing import Any

from oprig.capture import capture
from oprig.client.blocking import Client
from oprig.client.checking import client_for
from oprig.tuning.outcome import Tuned
from oprig.tuning.session import TIME_LIMIT_S, check_tunable, tune_job


def tune(
    module: Any,
    inputs: Any = None,
    *,
    time_limit_s: float = TIME_LIMIT_S,
    client: Client | None = None,
    server: str | None = None,
    **job_fields: Any,
) -> Tuned:
    """Finds the fastest settings with which `module` passes its gates. It takes what `check` does.

    At the time limit or on Ctrl-C, it returns what it has. `best` is None if nothing has passed.
    """
    __tracebackhide__ = True
    job, blobs = capture(module, inputs, **job_fields)
    check_tunable(job, blobs)
    return tune_job(client_for(client, server), job, blobs, time_limit_s)
