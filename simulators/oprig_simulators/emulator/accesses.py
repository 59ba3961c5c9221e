"""Decodes a load or a store, and does it on a device that QEMU does not have."""

from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import capstone
from capstone import arm_const as arm

from oprig_simulators.emulator.cpu import LR, PC, SP, WORD
from oprig_simulators.errors import Unsupported


class Device(Protocol):
    """A device has registers of 32 bits, at offsets from its base."""

    def read(self, offset: int) -> int: ...

    def write(self, offset: int, value: int) -> None: ...


# The bytes that each instruction moves for a register. They are negative if it extends the sign.
_WIDTHS = {
    name: width
    for width, names in {
        4: "ldr ldrt lda ldrd ldm ldmdb str strt stl strd stm stmdb",
        2: "ldrh ldrht ldah strh strht stlh",
        1: "ldrb ldrbt ldab strb strbt stlb",
        -2: "ldrsh ldrsht",
        -1: "ldrsb ldrsbt",
    }.items()
    for name in names.split()
}
_NUMBERS = {arm.ARM_REG_R0 + n: n for n in range(13)} | {arm.ARM_REG_SP: SP, arm.ARM_REG_LR: LR}


class Access(NamedTuple):
    size: int
    """The instruction has this many bytes."""
    loads: bool
    width: int
    registers: tuple[int, ...]
    base: int
    offset: int = 0
    indexed_by: int | None = None
    shift: int = 0
    step: int = 0
    """This is added to the base register afterwards."""

    def address(self, registers: list[int]) -> int:
        indexed = 0 if self.indexed_by is None else registers[self.indexed_by] << self.shift
        return (registers[self.base] + self.offset + indexed) & WORD

    def perform(self, registers: list[int], device: Device, offset: int) -> None:
        """Changes the registers as the instruction would, but for the PC."""
        stored, bits = list(registers), 8 * abs(self.width)
        registers[self.base] += self.step
        for count, number in enumerate(self.registers):
            word, byte = divmod(offset + 4 * count, 4)
            if 8 * byte + bits > 32:
                raise Unsupported("an access to a device that is not aligned")
            mask = (1 << bits) - 1 << 8 * byte
            if self.loads:
                value = (device.read(4 * word) & mask) >> 8 * byte
                is_negative = self.width < 0 and value >> bits - 1
                registers[number] = value - (1 << bits) if is_negative else value
            else:
                kept = device.read(4 * word) & ~mask if bits < 32 else 0
                device.write(4 * word, kept | stored[number] << 8 * byte & mask)


@cache
def _disassembler() -> Any:
    mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
    disassembler = capstone.Cs(capstone.CS_ARCH_ARM, mode)
    disassembler.detail = True
    return disassembler


@lru_cache(4096)
def decode(code: bytes) -> Access | None:
    """Returns None for what no driver does to a register, such as a vector load."""
    instruction = next(_disassembler().disasm(code, 0, count=1), None)
    if instruction is None or (name := instruction.insn_name()) not in _WIDTHS:
        return None
    named = [one.reg for one in instruction.operands if one.type == arm.ARM_OP_REG]
    registers = tuple(_NUMBERS.get(one, PC) for one in named)
    common = instruction.size, name.startswith("ld"), _WIDTHS[name]
    if name.startswith(("ldm", "stm")):
        span = 4 * (len(registers) - 1) * (-1 if name.endswith("db") else 1)
        step = span if "!" in instruction.op_str else 0
        access = Access(*common, registers[1:], registers[0], min(span, 0), step=step)
    else:
        operand, *after = instruction.operands[len(registers) :]
        memory = operand.mem
        access = Access(
            *common,
            registers,
            base=_NUMBERS.get(memory.base, PC),
            offset=0 if after else memory.disp,
            indexed_by=_NUMBERS.get(memory.index),
            shift=operand.shift.value,
            step=after[0].imm if after else memory.disp * ("!" in instruction.op_str),
        )
    return None if PC in (*access.registers, access.base) else access
