"""Builds the agent for the emulator, and puts its serial line on a port of this machine."""

import math
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oprig_simulators.emulator import installation
from oprig_simulators.emulator.emulation import Setup, emulate
from oprig_simulators.emulator.qemu import Qemu
from oprig_simulators.emulator.uart import Shutdown
from oprig_simulators.errors import Broken, Fault, Unsupported
from oprig_simulators.ethosu.npu import NPUS
from oprig_workers.hardware.frames import Kind, Outcome, Reply
from oprig_workers.hardware.sources import AGENT, CORE

COMPILER = "arm-none-eabi-gcc"
NO_COMPILER = (
    f"{COMPILER} is not on PATH; on Debian or Ubuntu, "
    "run `apt install gcc-arm-none-eabi libnewlib-arm-none-eabi`"
)
_FLAGS = "-mcpu=cortex-m55+nomve+nofp", "-std=c99", "-Os", "-nostartfiles", "--specs=nano.specs"
_STILL_WORKING = bytes(Reply(Kind.NONE, session=0, sequence=0, outcome=Outcome.WORKING))
_SAY_EVERY_S = 0.2
# As in `agent/emulator/port.c`.
_RING, _RING_BYTES = 0x7800_0000, 2**20


def missing() -> str | None:
    return installation.missing(os.environ) or (None if shutil.which(COMPILER) else NO_COMPILER)


def build(elf: Path, npu: str, *flags: str) -> Path:
    port, family = AGENT / "emulator", npu.split("-")[1].upper()
    files = [AGENT / CORE[0], port / "port.c", port / "driver.c"]
    command = [COMPILER, *_FLAGS, f"-DETHOS{family}", f"-I{AGENT}", f"-I{port}", *flags]
    command += ["-Wl,--nmagic", "-T", str(port / "memory.ld"), *map(str, files), "-o", str(elf)]
    if (done := subprocess.run(command, capture_output=True, errors="replace")).returncode:
        raise Broken(f"the agent does not build: {done.stderr.strip()}")
    return elf


class SimulatedBoard:
    """It is the emulator's `Uart`. Like a terminal server, it takes several connections."""

    def __init__(self, port: int, tell: Callable[[str], None]) -> None:
        self._listener, self._tell = socket.create_server(("127.0.0.1", port)), tell
        self.url = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._incoming, self._received = os.pipe()
        self._clients: set[socket.socket] = set()
        self._must_reset, self._ring_at = False, 0

    def reset(self) -> None:
        """A signal's handler may call this."""
        self._must_reset = True

    def run(self, firmware: Path, npu: str) -> None:
        """Never returns. A board whose firmware faults starts again, as under a watchdog."""
        threading.Thread(target=self._accept, daemon=True).start()
        setup = Setup(
            firmware=firmware,
            npu=next(config for config in NPUS.values() if config.name == npu),
            uart=self,
            console=lambda text: None,
            folder=firmware.parent,
            time_limit_s=math.inf,
            around_npu_job=self._npu_job,
            on_start=self._start,
        )
        while True:
            try:
                emulate(setup)
            except Fault as fault:
                self._tell(f"the firmware faults: {fault}")
            self._tell("the board was reset")

    def write(self, data: bytes) -> None:
        for client in list(self._clients):
            # A line loses what nobody reads, and does not wait.
            with suppress(OSError):
                client.send(data, socket.MSG_DONTWAIT)

    def fileno(self) -> int:
        # The emulator asks for this at least once a second.
        if self._must_reset:
            self._must_reset = False
            raise Shutdown
        return self._incoming

    def read(self) -> bytes:
        """QEMU's UART wakes a thread for each byte, so it carries only how many are in a ring."""
        data = os.read(self._incoming, min(2**16 - 1, _RING_BYTES - self._ring_at))
        self._machine.write(_RING + self._ring_at, data)
        self._ring_at = (self._ring_at + len(data)) % _RING_BYTES
        return len(data).to_bytes(2, "little")

    def _start(self, machine: Qemu) -> None:
        self._machine, self._ring_at = machine, 0

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._clients.add(client)
            threading.Thread(target=self._listen, args=[client], daemon=True).start()

    def _listen(self, client: socket.socket) -> None:
        with client:
            with suppress(OSError):
                while data := client.recv(2**16):
                    os.write(self._received, data)
            self._clients.discard(client)

    @contextmanager
    def _npu_job(self) -> Iterator[None]:
        """The CPU stands still while the NPU is simulated, so we say what the agent would."""
        done = threading.Event()

        def say_so() -> None:
            while not done.wait(_SAY_EVERY_S):
                self.write(_STILL_WORKING)

        (thread := threading.Thread(target=say_so, daemon=True)).start()
        try:
            yield
        except (Fault, Unsupported) as error:
            self._tell(f"the NPU stops: {error}")
        finally:
            done.set()
            thread.join()
