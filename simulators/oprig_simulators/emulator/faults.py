"""Explains why the CPU has taken a fault, from the registers that Armv8-M keeps for it."""

import re
import struct

from oprig_simulators.emulator.cpu import LR, MSPLIM, PC, PSP, PSPLIM, SP, XPSR, Cpu
from oprig_simulators.emulator.elf import Elf
from oprig_simulators.emulator.platforms import Platform
from oprig_simulators.errors import Fault, SimulatorError, Unsupported

HARD_FAULT = 3
BRANCH_TO_ITSELF = bytes.fromhex("fee7")
FAULTS = {
    HARD_FAULT: "hard fault",
    4: "memory management fault",
    5: "bus fault",
    6: "usage fault",
    7: "secure fault",
}
_CFSR, _HFSR, _MMFAR, _BFAR, _SFSR = (0xE000_ED00 + at for at in (0x28, 0x2C, 0x34, 0x38, 0xE4))
# By their bits in CFSR, with the names that Arm's manual gives them.
_CAUSES = {
    0: "a jump to memory that may not be executed (IACCVIOL)",
    1: "an access that the MPU forbids (DACCVIOL)",
    3: "the MPU forbids the stack at a return from an exception (MUNSTKERR)",
    4: "the MPU forbids the stack (MSTKERR)",
    5: "the MPU forbids the stack for the FPU's state (MLSPERR)",
    8: "a jump to where there is no memory (IBUSERR)",
    9: "a bus error (PRECISERR)",
    10: "a bus error some instructions earlier (IMPRECISERR)",
    11: "a bus error on the stack at a return from an exception (UNSTKERR)",
    12: "a bus error on the stack (STKERR)",
    13: "a bus error on the stack for the FPU's state (LSPERR)",
    16: "an undefined instruction (UNDEFINSTR)",
    17: "a jump to an address without the Thumb bit, such as a null pointer (INVSTATE)",
    18: "an invalid return from an exception (INVPC)",
    19: "a floating-point or Helium instruction while CPACR has the FPU off (NOCP)",
    20: "a stack overflow (STKOF)",
    24: "an unaligned access (UNALIGNED)",
    25: "a division by zero (DIVBYZERO)",
}
# By their bits in HFSR.
_HARD_CAUSES = {
    1: "the vector table cannot be read (VECTTBL)",
    31: "a breakpoint instruction (DEBUGEVT)",
}
# The bit in CFSR that says that each address register is valid.
_ADDRESSES = {7: _MMFAR, 15: _BFAR}
_STACKING_FAILED, _OVERFLOW = 1 << 4 | 1 << 12, 1 << 20
_SEARCHED_BYTES = 1024
_ON_PROCESS_STACK = 4
_STACKED_LR, _STACKED_PC = 20, 24


def exception_number(registers: list[int]) -> int:
    return registers[XPSR] & 0x1FF


def diagnose(cpu: Cpu, elf: Elf, platform: Platform) -> SimulatorError:
    """The CPU stands at the first instruction of a fault's handler."""
    registers, status, hard_status = cpu.registers(), cpu.word(_CFSR), cpu.word(_HFSR)
    causes = [cause for bit, cause in _CAUSES.items() if status >> bit & 1]
    causes += [cause for bit, cause in _HARD_CAUSES.items() if hard_status >> bit & 1]
    if security := cpu.word(_SFSR):
        causes.append(f"a violation of security (SFSR {security:#x})")
    said = " and ".join(causes) or "an exception that could not be taken (FORCED)"
    addresses = [cpu.word(at) for bit, at in _ADDRESSES.items() if status >> bit & 1]
    said += "".join(f" at address {one:#010x}, {platform.describe(one)}" for one in addresses)
    in_thread = registers[LR] & _ON_PROCESS_STACK
    stack = cpu.special(PSP) if in_thread else registers[SP]
    is_full = status & _OVERFLOW and stack == cpu.special(PSPLIM if in_thread else MSPLIM)
    if is_full or status & _STACKING_FAILED:
        said += f"; the stack pointer is {stack:#010x}, and the PC was not saved"
        words = (word for (word,) in struct.iter_unpack("<I", cpu.read(stack, _SEARCHED_BYTES)))
        if caller := next((word for word in words if word & 1 and elf.is_code(word)), None):
            said += f"; the last address of code on the stack is {elf.place(caller)}"
    else:
        addresses.append(pc := cpu.word(stack + _STACKED_PC))
        said += f"; the PC is {elf.place(pc)}, and LR {elf.place(cpu.word(stack + _STACKED_LR))}"
    kind = Unsupported if any(map(platform.is_beyond_qemu, addresses)) else Fault
    return kind(f"{FAULTS[exception_number(registers)]}: {said}")


def lockup(last_words: str, elf: Elf) -> Fault | None:
    """QEMU ends when the CPU locks up, and prints the registers."""
    if not (found := re.search(r"(?s)Lockup: .*R15=([0-9a-f]{8})", last_words)):
        return None
    where = elf.place(int(found[1], 16))
    return Fault(f"lockup: a fault that no handler could take; the PC is {where}")


def whereabouts(registers: list[int], elf: Elf) -> str:
    number = exception_number(registers)
    handler = f"interrupt {number - 16}" if number >= 16 else f"exception {number}"
    return elf.place(registers[PC]) + (f", in the handler of {handler}" if number else "")
