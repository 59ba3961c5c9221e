"""Runs firmware to its end. QEMU runs the CPU, and stops it wherever we have something to do."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from oprig_simulators.emulator import accesses, faults, qemu, semihosting_sites
from oprig_simulators.emulator.accesses import Device
from oprig_simulators.emulator.cpu import PC, SP, THUMB, XPSR, Cpu, Trap
from oprig_simulators.emulator.devices import (
    AroundJob,
    CycleCounter,
    NpuRegisters,
    PmuControl,
    Transmitter,
)
from oprig_simulators.emulator.elf import Elf, check_place
from oprig_simulators.emulator.platforms import PLATFORMS, QEMU_UART, aliases
from oprig_simulators.emulator.semihosting import Semihosting
from oprig_simulators.emulator.uart import Shutdown, Uart
from oprig_simulators.errors import Fault, SimulatorError, TimedOut, Unsupported
from oprig_simulators.ethosu.npu import NpuConfig

# The handler of a fault that firmware has enabled gets this long to recover from it.
RECOVERY_S = 1.0
# One that is back at its start after this few instructions never will.
_SHORT_LOOP = 4
_VTOR, _DWT_CYCCNT, _PMU_CCNTR, _PMU_CTRL = 0xE000_ED08, 0xE000_1004, 0xE000_307C, 0xE000_3E04
_UART_CONTROL, _TRANSMIT = 8, 1
_WATCHED = re.compile(r"watch:([0-9a-f]+)")
_CONTINUE, _STEP = "c", "s"

Handler = Callable[[list[int]], str]
"""A handler takes the registers at a trap. It returns the CPU's next event, if it has one."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    firmware: Path
    npu: NpuConfig
    uart: Uart
    console: Callable[[bytes], None]
    """This takes what the firmware prints through semihosting."""
    folder: Path
    """Semihosting sees this folder."""
    time_limit_s: float
    """This may be infinite."""
    command_line: str = ""
    data: Sequence[tuple[Path, int]] = ()
    """Each file is loaded at its address."""
    vector_table: int | None = None
    counts_to_shutdown: bool = False
    """The CPU waits for each byte that it sends, so that a `Shutdown` has an exact count."""
    around_npu_job: AroundJob = nullcontext
    """If this suppresses a job's error, the firmware sees an NPU that stopped short of the end."""
    on_start: Callable[[qemu.Qemu], None] = lambda machine: None
    """This is given the machine before its CPU runs, and may then use its memory from a `Uart`."""


@dataclass(frozen=True)
class Ending:
    status: int
    instructions: int | None
    """The CPU ran these from reset to the end. None means that the count would not be exact."""
    npu_jobs: int


def emulate(setup: Setup) -> Ending:
    """Raises `Fault` if the firmware or its command stream is wrong, and `TimedOut` at a hang."""
    elf, platform = Elf(setup.firmware), PLATFORMS[setup.npu.family]
    vector_table = elf.check_fit(platform, setup.vector_table)
    for path, address in setup.data:
        check_place(platform, path, address, path.stat().st_size)
    try:
        with (
            qemu.started(setup.firmware, setup.command_line or elf.path.name, setup.data) as own,
            closing(Semihosting(own, platform, setup.folder, setup.console)) as host,
        ):
            setup.on_start(own)
            return _Emulation(setup, elf, own, host).run(vector_table)
    except qemu.Died as died:
        raise faults.lockup(died.last_words, elf) or died from None


class _Emulation:
    def __init__(self, setup: Setup, elf: Elf, machine: qemu.Qemu, host: Semihosting) -> None:
        self._setup, self._elf, self._qemu, self._host = setup, elf, machine, host
        self._platform = PLATFORMS[setup.npu.family]
        self._deadline = time.monotonic() + setup.time_limit_s
        self._cpu = Cpu(machine, setup.uart)
        self._npu = NpuRegisters(
            setup.npu, machine, self._platform, self._deadline, setup.around_npu_job
        )
        self._watches: dict[int, Handler] = {}
        self._fault_handlers: set[int] = set()
        self._sites: set[int] = set()
        self._vectors = range(0)
        self._fault: SimulatorError | None = None
        """This is the fault that the firmware's own handler is dealing with."""
        self._recovery_ends = self._deadline
        self._faulted_at = 0
        self._counted: int | None = None

    def run(self, vector_table: int) -> Ending:
        self._reset(vector_table)
        self._set_traps()
        try:
            event = self._resume(_CONTINUE)
            while not event.startswith("W"):
                event = self._handle(event) or self._resume(_CONTINUE)
            status = int(event[1:3], 16)
        except Shutdown:
            status = 0
            if self._fault:
                self._note_recovery(self._cpu.registers())
        if self._fault:
            raise self._fault
        return Ending(status, self._counted, self._npu.jobs)

    def _reset(self, vector_table: int) -> None:
        cpu = self._cpu
        # The FVP's UART transmits even if it is not enabled.
        cpu.store(aliases(QEMU_UART)[1] + _UART_CONTROL, _TRANSMIT)
        cpu.store(_VTOR, vector_table)
        registers, entry = cpu.registers(), cpu.word(vector_table + 4)
        registers[SP], registers[PC] = cpu.word(vector_table), entry & ~1
        registers[XPSR] = registers[XPSR] & ~THUMB | THUMB * (entry & 1)
        cpu.set_registers(registers)

    def _set_traps(self) -> None:
        platform, counter = self._platform, CycleCounter(self._cpu.instructions)
        self._map(self._npu, platform.npu.start, len(platform.npu))
        self._map(counter, _PMU_CCNTR, 4)
        self._map(PmuControl(counter), _PMU_CTRL, 4)
        self._map(CycleCounter(self._cpu.instructions), _DWT_CYCCNT, 4)
        transmitter = Transmitter(self._setup.uart)
        if platform.uart != QEMU_UART:
            self._map(transmitter, platform.uart, 0x1000)
        if self._setup.counts_to_shutdown:
            self._map(transmitter, QEMU_UART, 4, Trap.WRITE)
        for control in aliases(QEMU_UART + _UART_CONTROL):
            self._after_write(range(control, control + 4), partial(self._keep_sending, control))
        for memory in platform.memories:
            for end in aliases(memory.start + memory.size) if memory.surplus else ():
                self._watch(
                    Trap.ACCESS, range(end, end + memory.surplus), partial(self._stray, end)
                )
        self._after_write(range(_VTOR, _VTOR + 4), self._follow_vectors)
        self._follow_vectors()
        found = self._elf.find_code(semihosting_sites.CALL)
        self._sites = set(islice(found, semihosting_sites.MOST))
        for site in self._sites:
            self._cpu.set_trap(Trap.CODE, range(site, site + 2))

    def _resume(self, packet: str) -> str:
        return self._cpu.resume(packet, min(self._deadline, self._recovery_ends))

    def _handle(self, event: str) -> str:
        """Returns the next event, or nothing if the CPU is to go on from where it stands."""
        if event.startswith("F"):
            if time.monotonic() >= self._deadline:
                raise self._fault or self._hang(self._cpu.registers())
            return self._resume(self._host.answer(event))
        registers = self._cpu.registers()
        self._note_recovery(registers)
        if time.monotonic() >= min(self._deadline, self._recovery_ends):
            raise self._fault or self._hang(registers)
        if watched := _WATCHED.search(event):
            return self._watches[int(watched[1], 16)](registers)
        if registers[PC] in self._fault_handlers:
            return self._at_fault_handler(registers)
        if registers[PC] in self._sites:
            return self._at_semihosting_call(registers)
        return ""

    def _note_recovery(self, registers: list[int]) -> None:
        if faults.exception_number(registers) not in faults.FAULTS:
            self._fault, self._recovery_ends = None, self._deadline

    def _hang(self, registers: list[int]) -> TimedOut:
        return TimedOut(
            f"the firmware was still running at the time limit of {self._setup.time_limit_s:g} s; "
            f"the PC is {faults.whereabouts(registers, self._elf)}"
        )

    def _watch(self, kind: Trap, where: range, handler: Handler) -> None:
        self._watches[where.start] = handler
        self._cpu.set_trap(kind, where)

    def _map(self, device: Device, base: int, size: int, kind: Trap = Trap.ACCESS) -> None:
        for start in aliases(base):
            self._watch(kind, range(start, start + size), partial(self._access, device, start))

    def _access(self, device: Device, base: int, registers: list[int]) -> str:
        code = self._cpu.read(registers[PC], 4)
        if not (access := accesses.decode(code)):
            where = self._elf.place(registers[PC])
            raise Unsupported(f"the instruction at {where} as an access to a device's registers")
        try:
            access.perform(registers, device, access.address(registers) - base)
        except Shutdown:
            self._counted = self._cpu.instructions() + 1
            raise
        except (Fault, Unsupported, TimedOut) as error:
            if device is not self._npu:
                raise
            raise type(error)(f"in NPU job {self._npu.jobs + 1}, {error}") from None
        self._cpu.skip(registers, access.size)
        return ""

    def _stray(self, start: int, registers: list[int]) -> str:
        access = accesses.decode(self._cpu.read(registers[PC], 4))
        address = max(start, access.address(registers)) if access else start
        raise Fault(
            f"an access {'at' if access else 'at or above'} address {address:#010x}, "
            f"{self._platform.describe(address)}; the PC is {self._elf.place(registers[PC])}"
        )

    def _after_write(self, where: range, react: Callable[[], None]) -> None:
        def handle(registers: list[int]) -> str:
            self._cpu.clear_trap(Trap.WRITE, where)
            event = self._resume(_STEP)
            self._cpu.set_trap(Trap.WRITE, where)
            react()
            return event

        self._watch(Trap.WRITE, where, handle)

    def _keep_sending(self, control: int) -> None:
        if not (value := self._cpu.word(control)) & _TRANSMIT:
            self._cpu.clear_trap(Trap.WRITE, range(control, control + 4))
            self._cpu.store(control, value | _TRANSMIT)
            self._cpu.set_trap(Trap.WRITE, range(control, control + 4))

    def _follow_vectors(self) -> None:
        """Keeps a trap on each fault's handler, though firmware may move or change the table."""
        cpu, table = self._cpu, self._cpu.word(_VTOR)
        vectors = range(table + 4 * min(faults.FAULTS), table + 4 * max(faults.FAULTS) + 4)
        if vectors != self._vectors:
            if self._vectors:
                cpu.clear_trap(Trap.WRITE, self._vectors)
            self._vectors = vectors
            self._after_write(vectors, self._follow_vectors)
        handlers = {cpu.word(vector) & ~1 for vector in vectors[::4]}
        for address in handlers ^ self._fault_handlers:
            change = cpu.set_trap if address in handlers else cpu.clear_trap
            change(Trap.CODE, range(address, address + 2))
        self._fault_handlers = handlers

    def _at_fault_handler(self, registers: list[int]) -> str:
        cpu, number = self._cpu, faults.exception_number(registers)
        vector = cpu.word(cpu.word(_VTOR) + 4 * number)
        # One handler may call another.
        if number in faults.FAULTS and registers[PC] == vector & ~1:
            before, self._faulted_at = self._faulted_at, cpu.instructions()
            is_stuck = self._faulted_at - before <= _SHORT_LOOP and number != faults.HARD_FAULT
            if self._fault and is_stuck:
                raise self._fault
            self._fault = faults.diagnose(cpu, self._elf, self._platform)
            if number == faults.HARD_FAULT:
                raise self._fault
            self._recovery_ends = time.monotonic() + RECOVERY_S
        elif number and cpu.read(registers[PC], 2) == faults.BRANCH_TO_ITSELF:
            # Start-up code gives one such handler to all that the firmware does not handle.
            where = faults.whereabouts(registers, self._elf)
            raise Fault(f"an exception that the firmware does not expect; the PC is {where}")
        return self._resume(_STEP)

    def _at_semihosting_call(self, registers: list[int]) -> str:
        """QEMU does the call. We step in where it would do harm, or would end without a count."""
        cpu, site, operation = self._cpu, registers[PC], registers[0]
        if operation == semihosting_sites.HEAPINFO:
            # QEMU would put the stack in DDR, below its limit. Zeros mean: as it was linked.
            self._qemu.write(cpu.word(registers[1]), bytes(16))
            cpu.skip(registers, len(semihosting_sites.CALL))
            return ""
        if operation in semihosting_sites.EXITS:
            self._counted = cpu.instructions() + 1
        elif semihosting_sites.has_one_purpose(cpu, site, operation):
            self._sites.remove(site)
            cpu.clear_trap(Trap.CODE, range(site, site + 2))
            return ""
        return self._resume(_STEP)
