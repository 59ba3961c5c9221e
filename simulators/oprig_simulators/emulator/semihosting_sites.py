"""Tells the places where firmware calls the host apart.

A trap on such a place costs QEMU all the code that it has translated, at each call. So a place
keeps its trap only if it might yet be the one from which the firmware exits.
"""

import struct

from oprig_simulators.emulator.cpu import Cpu

# This is `bkpt 0xab`.
CALL = bytes.fromhex("abbe")
# Each trap slows QEMU down, and a C library has about twenty such places.
MOST = 256
HEAPINFO = 0x16
EXITS = (0x18, 0x20)
_LOOK_BACK = 96


def has_one_purpose(cpu: Cpu, site: int, operation: int) -> bool:
    """Says whether the function sets the operation's number itself, and takes it from no caller."""
    for (code,) in reversed(
        list(struct.iter_unpack("<H", cpu.read(site - _LOOK_BACK, _LOOK_BACK)))
    ):
        is_push, is_return = (
            code >> 9 == 0x5A or code == 0xE92D,
            code >> 8 == 0xBD or code == 0x4770,
        )
        if is_push or is_return:
            break
        # This is `movs rN, #operation`.
        if code & 0xF8FF == 0x2000 | operation:
            return True
    return False
