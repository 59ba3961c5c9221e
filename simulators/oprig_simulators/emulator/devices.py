"""Models the registers that QEMU lacks: the NPU's, the CPU's cycle counters, and a UART's."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from oprig_simulators.emulator.platforms import Platform
from oprig_simulators.emulator.qemu import Qemu
from oprig_simulators.emulator.uart import Uart
from oprig_simulators.errors import Fault
from oprig_simulators.ethosu.guest import Bank, GuestNpu
from oprig_simulators.ethosu.npu import NPUS, NpuConfig

_ID, _STATUS, _CMD, _RESET, _QBASE, _QREAD = 0x00, 0x04, 0x08, 0x0C, 0x10, 0x18
_QSIZE, _PROT, _CONFIG, _BASEP = 0x20, 0x24, 0x28, 0x80
_IDS = {"u55": 0x1010_4201, "u65": 0x1006_6001, "u85": 0x2000_7001}
# The bits of CMD, and those of STATUS.
_START, _CLEAR_IRQ, _CLOCK_AND_POWER = 0x01, 0x02, 0x0C
_IRQ_RAISED, _END_REACHED = 0x02, 0x20

AroundJob = Callable[[], AbstractContextManager[object]]


class NpuMemory:
    """Shows QEMU's memory as the NPU's bus does."""

    def __init__(self, qemu: Qemu, platform: Platform) -> None:
        self._platform, self.read, self.write = platform, qemu.read, qemu.write

    def locate(self, address: int) -> tuple[Bank, int]:
        if not (found := self._platform.find(address)):
            raise Fault(self._platform.describe(address))
        memory, offset = found
        if not memory.npu_reaches:
            raise Fault(f"in {memory.name}, which the NPU cannot reach")
        return Bank(memory.name, memory.start, memory.size, memory.writable), offset


class NpuRegisters:
    """A job runs while the CPU stands still, so firmware never sees the NPU busy."""

    def __init__(
        self, npu: NpuConfig, qemu: Qemu, platform: Platform, deadline: float, around: AroundJob
    ) -> None:
        self._npu, self._around = GuestNpu(npu, NpuMemory(qemu, platform)), around
        self._qemu, self._interrupt, self._deadline = qemu, platform.npu_interrupt, deadline
        config = next(key for key, known in NPUS.items() if known == npu)
        self._fixed = {_ID: _IDS[npu.family], _CONFIG: config}
        self._has_32_bits = npu.family == "u55"
        self._words: dict[int, int] = {}
        self.jobs = 0

    def read(self, offset: int) -> int:
        return self._fixed.get(offset, self._words.get(offset, 0))

    def write(self, offset: int, value: int) -> None:
        if offset == _RESET:
            self._words = {_PROT: value & 3}
            self._set_status(0)
        elif offset == _CMD:
            self._words[_CMD] = value & _CLOCK_AND_POWER
            if value & _CLEAR_IRQ:
                self._set_status(self.read(_STATUS) & ~_IRQ_RAISED)
            if value & _START:
                self._run()
        elif offset not in (_STATUS, _PROT):
            self._words[offset] = value

    def _run(self) -> None:
        bases = [self._address(_BASEP + 8 * index) for index in range(8)]
        status, self._words[_QREAD] = _IRQ_RAISED, 0
        with self._around():
            self._npu.run(self._address(_QBASE), self.read(_QSIZE), bases, self._deadline)
            status, self._words[_QREAD] = status | _END_REACHED, self.read(_QSIZE)
        self._set_status(status)
        self.jobs += 1

    def _address(self, offset: int) -> int:
        return self.read(offset) | (0 if self._has_32_bits else self.read(offset + 4) << 32)

    def _set_status(self, status: int) -> None:
        self._words[_STATUS] = status
        self._qemu.set_interrupt(self._interrupt, raised=bool(status & _IRQ_RAISED))


@dataclass
class CycleCounter:
    """QEMU has no cycles, so the counters of the PMU and the DWT count instructions."""

    instructions: Callable[[], int]
    _origin: int = 0

    def read(self, offset: int) -> int:
        return self.instructions() - self._origin

    def write(self, offset: int, value: int) -> None:
        self._origin = self.instructions() - value


@dataclass
class PmuControl:
    counter: CycleCounter
    _RESET_CYCLES = 4

    def read(self, offset: int) -> int:
        return 0

    def write(self, offset: int, value: int) -> None:
        if value & self._RESET_CYCLES:
            self.counter.write(0, 0)


@dataclass
class Transmitter:
    """This is a UART that is always ready to send, and receives nothing."""

    uart: Uart

    def read(self, offset: int) -> int:
        return 0

    def write(self, offset: int, value: int) -> None:
        if offset == 0:
            self.uart.write(bytes([value & 0xFF]))
