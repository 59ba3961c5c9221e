"""Estimates the CPU's cycles for each call, from a table of instructions."""

from typing import NamedTuple

from oprig.job.boards import Cpu
from oprig_workers.programs.program import CpuCall

CYCLES_PER_INSTRUCTION: dict[Cpu, float] = {"cortex-m55": 1.5, "cortex-m85": 1, "cortex-a55": 1}


class Instructions(NamedTuple):
    per_element: float
    per_step: float = 0


def cycles_of(call: CpuCall, cpu: Cpu) -> float:
    # These are rough figures for any kernel.
    row = Instructions(0.5) if call.is_delegate else Instructions(30, 30 if call.is_float else 1)
    count = 1000 + row.per_element * call.elements + row.per_step * call.steps
    return count * CYCLES_PER_INSTRUCTION[cpu]
