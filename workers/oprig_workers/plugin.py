"""A runner from another package imports only this. `docs/runners.md` says how to write one."""

from oprig.job.targets import Executed, Family
from oprig_simulators import Fault, Unsupported
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import Port, Program
from oprig_workers.runners.external import from_raw, raw_inputs
from oprig_workers.runners.protocol import Execution, Launch, Runner, RunnerSession

__all__ = [
    "Executed",
    "Execution",
    "Family",
    "Fault",
    "Launch",
    "Port",
    "Program",
    "Runner",
    "RunnerSession",
    "Stop",
    "Unsupported",
    "from_raw",
    "raw_inputs",
]
