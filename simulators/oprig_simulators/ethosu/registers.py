"""Holds the register file."""

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.commands import Command
from oprig_simulators.ethosu.integers import sign_extend

_ADDRESS_BITS = 40


class Registers:
    """Keeps the latest command of each name. The field may be left out if there is only one."""

    def __init__(self) -> None:
        self.latest: dict[str, Command] = {}

    def number(self, register: str, field: str | None = None) -> int:
        numbers = self._read(register).numbers
        return numbers[field or next(iter(numbers))]

    def choice(self, register: str, field: str | None = None) -> str:
        choices = self._read(register).choices
        return choices[field or next(iter(choices))]

    def size(self, register: str) -> int:
        """`register`_M1 holds this size less one."""
        return self.number(f"{register}_M1") + 1

    def stride(self, register: str) -> int:
        return sign_extend(self.number(register), _ADDRESS_BITS)

    def require(self, register: str, field: str, *modelled: str) -> str:
        """Returns the field's value, which must be one of those that the caller models."""
        value = self.choice(register, field)
        if value not in modelled:
            raise Unsupported(f"{register} with {field} {value}")
        return value

    def _read(self, register: str) -> Command:
        # On silicon it would hold whatever the previous program left there.
        if register not in self.latest:
            raise Fault(f"reads register {register}, which nothing set")
        return self.latest[register]
