"""Controls QEMU's CPU through gdb's remote protocol, and passes the UART on while it runs."""

import os
import re
import select
import struct
import time
from contextlib import suppress
from enum import IntEnum

from oprig_simulators.emulator.qemu import Gone, Qemu
from oprig_simulators.emulator.uart import Shutdown, Uart
from oprig_simulators.errors import Broken

SP, LR, PC, XPSR = 13, 14, 15, 16
PSP, MSPLIM, PSPLIM = 9, 10, 11
WORD = 0xFFFF_FFFF
THUMB = 1 << 24
_REGISTERS = struct.Struct("<17I")
_PACKET = re.compile(rb"\$([^#]*)#..")
_IT_BITS = 0x0600_FC00
_STR_R1_AT_R0 = bytes.fromhex("0160")
_MRS_R0 = 0x8000_F3EF


class Trap(IntEnum):
    """Each stops the CPU before the instruction. The numbers are the protocol's."""

    CODE = 0
    WRITE = 2
    ACCESS = 4


class Cpu:
    def __init__(self, qemu: Qemu, uart: Uart) -> None:
        self._qemu, self._uart = qemu, uart
        self._received = self._for_firmware = b""
        # We count the instructions that we skip, and leave out those that we slip in.
        self._adjustment = 0
        # Until it is asked for this, QEMU lays the registers out as for a much older CPU.
        self._ask("qXfer:features:read:target.xml:0,ffb")

    def instructions(self) -> int:
        return self._qemu.instructions() + self._adjustment

    def registers(self) -> list[int]:
        """Returns r0 to r15, and xPSR."""
        return list(_REGISTERS.unpack(bytes.fromhex(self._ask("g"))))

    def set_registers(self, registers: list[int]) -> None:
        self._order("G" + _REGISTERS.pack(*(value & WORD for value in registers)).hex())

    def read(self, address: int, size: int) -> bytes:
        """Reads as the CPU would, and so also its own registers. Gives nothing if it cannot."""
        reply = self._ask(f"m{address:x},{size:x}")
        return bytes.fromhex(reply) if len(reply) == 2 * size else b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def set_trap(self, kind: Trap, where: range) -> None:
        self._order(f"Z{kind:d},{where.start:x},{len(where):x}")

    def clear_trap(self, kind: Trap, where: range) -> None:
        self._order(f"z{kind:d},{where.start:x},{len(where):x}")

    def skip(self, registers: list[int], size: int) -> None:
        """Goes past an instruction that we have done in the CPU's place, also in an IT block."""
        status = registers[XPSR]
        state = (status >> 8 & 0xFC) | (status >> 25 & 3)
        state = (state & 0xE0) | (state << 1 & 0x1F) if state & 7 else 0
        registers[XPSR] = status & ~_IT_BITS | (state & 0xFC) << 8 | (state & 3) << 25
        registers[PC] += size
        self.set_registers(registers)
        self._adjustment += 1

    def store(self, address: int, value: int) -> None:
        """Writes to a device's register, which QEMU lets no debugger do."""
        self._slip_in(_STR_R1_AT_R0, address, value)

    def special(self, register: int) -> int:
        """Returns a register that `mrs` reads, which QEMU 7 shows to no debugger."""
        return self._slip_in((_MRS_R0 | register << 16).to_bytes(4, "little"), 0, 0)

    def _slip_in(self, code: bytes, r0: int, r1: int) -> int:
        """Runs one instruction in place of the next, puts all back, and returns its r0."""
        before, counted = self.registers(), self._qemu.instructions()
        at, own = before[PC], self.read(before[PC], len(code))
        self._ask(f"M{at:x},{len(code):x}:{code.hex()}")
        self.set_registers([r0, r1, *before[2:XPSR], before[XPSR] & ~_IT_BITS | THUMB])
        self._ask("s")
        result = self.registers()[0]
        self._ask(f"M{at:x},{len(own):x}:{own.hex()}")
        self.set_registers(before)
        self._adjustment -= self._qemu.instructions() - counted
        return result

    def resume(self, packet: str, until: float) -> str:
        """Sends a packet that lets the CPU run, and returns the one that says why it stopped.

        At the time `until`, or at a `Shutdown`, the CPU is stopped wherever it is.
        """
        self._send(packet)
        has_ended = False
        try:
            while not _PACKET.search(self._received):
                if (left := until - time.monotonic()) <= 0:
                    return self._interrupt()
                if self._wait(left):
                    self._receive()
            return self._reply()
        except Shutdown:
            has_ended = True
            with suppress(Gone, ConnectionError):
                self._interrupt()
            raise
        finally:
            # What was printed comes before whatever stopped the CPU.
            if not has_ended:
                self._pass_output_on()

    def _interrupt(self) -> str:
        self._qemu.gdb.sendall(b"\x03")
        return self._reply()

    def _wait(self, seconds: float) -> bool:
        """Serves the UART. Returns whether QEMU has something to say."""
        qemu, source = self._qemu, None if self._for_firmware else self._uart.fileno()
        readers = [qemu.gdb.fileno(), qemu.uart_out, *([] if source is None else [source])]
        writers = [qemu.uart_in] if self._for_firmware else []
        readable, writable, _ = select.select(readers, writers, [], min(seconds, 1))
        if qemu.uart_out in readable:
            self._pass_output_on()
        if source in readable:
            self._for_firmware = self._uart.read()
        if writable:
            self._for_firmware = self._for_firmware[os.write(qemu.uart_in, self._for_firmware) :]
        return qemu.gdb.fileno() in readable

    def _pass_output_on(self) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._qemu.uart_out, 2**20)
        if data:
            self._uart.write(data)

    def _order(self, packet: str) -> None:
        if (reply := self._ask(packet)) != "OK":
            raise Broken(f"QEMU answers {packet[:20]} with {reply!r}")

    def _ask(self, packet: str) -> str:
        self._send(packet)
        return self._reply()

    def _send(self, packet: str) -> None:
        # Any byte stops a running CPU, so the last reply is acknowledged only now.
        body = packet.encode()
        try:
            self._qemu.gdb.sendall(b"+$%s#%02x" % (body, sum(body) % 256))
        except BrokenPipeError:
            raise Gone from None

    def _reply(self) -> str:
        while not (packet := _PACKET.search(self._received)):
            self._receive()
        self._received = self._received[packet.end() :]
        return packet[1].decode("latin-1")

    def _receive(self) -> None:
        if not (data := self._qemu.gdb.recv(2**16)):
            raise Gone
        self._received += data
