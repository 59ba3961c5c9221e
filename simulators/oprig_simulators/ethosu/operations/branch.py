"""Executes OP_BRANCH, and stops a loop that would never end."""

from collections.abc import Container

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.machine import Machine

MAX_ITERATIONS = 1 << 16


class Branches:
    def __init__(self, machine: Machine, command_offsets: Container[int]) -> None:
        self._machine = machine
        self._command_offsets = command_offsets
        self._iterations = 0
        self._states: set[bytes] = set()

    def follow(self, following: int) -> int:
        """Returns the next command's offset, given that of the command after the branch."""
        registers = self._machine.registers
        if registers.choice("OP_BRANCH", "branch_cond") == "RF_TRUE":
            if self._machine.result_flag is None:
                raise Unsupported("a condition that is not the last OFM, a single boolean")
            if not self._machine.result_flag:
                return following
        target = registers.number("OP_BRANCH", "branch_target")
        if target not in self._command_offsets:
            raise Fault(f"no command starts at its target, byte {target}")
        if target < following:
            self._count_iteration()
        return target

    def _count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > MAX_ITERATIONS:
            raise Unsupported(f"more than {MAX_ITERATIONS} loop iterations")
        # Looking only at powers of two costs next to nothing, and still finds short cycles.
        if self._iterations.bit_count() == 1:
            state = self._machine.fingerprint()
            if state in self._states:
                raise Fault("the loop never ends: it has returned to an earlier state")
            self._states.add(state)
