"""Describes the Corstone platforms, as far as QEMU's machine `mps3-an547` can stand in for them."""

from dataclasses import dataclass
from typing import NamedTuple

KIB, MIB = 2**10, 2**20
# Below the DDR, this bit of an address picks the secure alias of the same memory or device.
SECURE = 0x1000_0000
_DDR = 0x6000_0000


class Memory(NamedTuple):
    name: str
    start: int
    size: int
    npu_reaches: bool = True
    writable: bool = True
    surplus: int = 0
    """QEMU has this many bytes more, which the FVP does not."""


def aliases(address: int) -> tuple[int, ...]:
    return (address & ~SECURE, address | SECURE) if address < _DDR else (address,)


@dataclass(frozen=True)
class Platform:
    name: str
    memories: tuple[Memory, ...]
    npu: range
    npu_interrupt: int
    uart: int
    boot_addresses: tuple[int, ...]
    """The vector table is at the first of these that the firmware fills."""
    beyond_qemu: range = range(0)
    """The FVP has memory here, and QEMU has none."""

    def find(self, address: int) -> tuple[Memory, int] | None:
        """Returns the memory that holds an address, and the offset in it."""
        offsets = ((memory, aliases(address)[0] - memory.start) for memory in self.memories)
        return next(((one, offset) for one, offset in offsets if 0 <= offset < one.size), None)

    def describe(self, address: int) -> str:
        if found := self.find(address):
            return f"in {found[0].name}"
        for memory in self.memories:
            if 0 <= aliases(address)[0] - memory.start - memory.size < memory.surplus:
                return f"past the {memory.size // MIB} MiB of {memory.name} of the {self.name}"
        if self.is_beyond_qemu(address):
            return f"where the {self.name} has memory and QEMU has none"
        return f"where the {self.name} has no memory"

    def is_beyond_qemu(self, address: int) -> bool:
        return aliases(address)[0] in self.beyond_qemu


_EVERYWHERE = (
    Memory("ITCM", 0x0000_0000, 512 * KIB, npu_reaches=False),
    Memory("DTCM", 0x2000_0000, 512 * KIB, npu_reaches=False),
    Memory("QSPI flash", 0x2800_0000, 8 * MIB, writable=False),
    Memory("DDR", _DDR, 2048 * MIB),
)
QEMU_UART = 0x4930_3000

CORSTONE_300 = Platform(
    name="Corstone-300",
    memories=(
        *_EVERYWHERE,
        Memory("BRAM", 0x0100_0000, 1 * MIB, surplus=1 * MIB),
        Memory("SRAM", 0x2100_0000, 2 * MIB, surplus=2 * MIB),
    ),
    npu=range(0x4810_2000, 0x4810_3000),
    npu_interrupt=56,
    uart=QEMU_UART,
    boot_addresses=(0x1000_0000,),
)
# QEMU's BRAM lies where this platform boots. Firmware that is linked to stay in it can run.
CORSTONE_320 = Platform(
    name="Corstone-320",
    memories=(
        *_EVERYWHERE,
        Memory("BRAM", 0x0100_0000, 2 * MIB),
        Memory("SRAM", 0x2100_0000, 4 * MIB),
    ),
    # With its timing adapters.
    npu=range(0x4000_4000, 0x4000_7000),
    npu_interrupt=16,
    uart=0x4820_3000,
    boot_addresses=(0x1000_0000, 0x1100_0000),
    beyond_qemu=range(0x0200_0000, 0x0220_0000),
)
PLATFORMS = {"u55": CORSTONE_300, "u65": CORSTONE_300, "u85": CORSTONE_320}
