"""Starts QEMU, and talks to it. Its channels are socket pairs and pipes, so it opens no port."""

import base64
import fcntl
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from oprig_simulators.errors import Broken

PROGRAM = "qemu-system-arm"
MACHINE = "mps3-an547"
NOT_HERE = f"{PROGRAM} is not on PATH; on Debian or Ubuntu, run `apt install {PROGRAM}`"
_NVIC = "/machine/iotkit/cluster0/armv7m0"
# QEMU scans an unfinished line of qtest again for each piece that arrives.
_WRITE_BYTES = 2**14
_READ_BYTES = 2**20
_ANSWER_S = 60
# It ends its process group when its input closes, which the kernel does however we die.
_GUARD = ("/bin/sh", "-c", "read line; kill -KILL 0")
# QEMU aborts when the CPU locks up.
_WITHOUT_CORE_DUMP = ("/bin/sh", "-c", 'ulimit -c 0; exec "$@"', "sh")


class Gone(Exception):
    """QEMU has closed its channels."""


class Qemu:
    def __init__(self, channels: Mapping[str, socket.socket], uart: tuple[int, int]) -> None:
        self.gdb = channels["gdb"]
        self.uart_in, self.uart_out = uart
        self._qtest, self._qmp = channels["qtest"], channels["qmp"]
        self._replies = {one: one.makefile("rb") for one in (self._qtest, self._qmp)}

    def read(self, address: int, size: int) -> bytes:
        starts = range(address, address + size, _READ_BYTES)
        requests = (f"b64read {at} {min(_READ_BYTES, address + size - at)}" for at in starts)
        return b"".join(base64.b64decode(self._ask_qtest(request)) for request in requests)

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), _WRITE_BYTES):
            part = data[at : at + _WRITE_BYTES]
            encoded = base64.b64encode(part).decode()
            self._ask_qtest(f"b64write {address + at} {len(part)} {encoded}")

    def set_interrupt(self, number: int, *, raised: bool) -> None:
        self._ask_qtest(f"set_irq_in {_NVIC} unnamed-gpio-in {number} {raised:d}")

    def instructions(self) -> int:
        return int(self.ask_qmp("query-replay")["icount"])

    def ask_qmp(self, command: str) -> Any:
        self._qmp.sendall(json.dumps({"execute": command}).encode())
        while "return" not in (reply := json.loads(self._line(self._qmp))):
            if "error" in reply:
                raise Broken(f"QEMU refuses {command}: {reply['error']}")
        return reply["return"]

    def _ask_qtest(self, request: str) -> bytes:
        self._qtest.sendall(f"{request}\n".encode())
        if not (reply := self._line(self._qtest)).startswith(b"OK"):
            raise Broken(f"QEMU refuses {request[:40]}: {reply.decode(errors='replace').strip()}")
        return reply[2:]

    def _line(self, channel: socket.socket) -> bytes:
        if not (line := self._replies[channel].readline()):
            raise Gone
        return line

    def close(self) -> None:
        for replies in self._replies.values():
            replies.close()


class Died(Broken):
    def __init__(self, last_words: str) -> None:
        said = last_words.strip().rpartition("\n")[2]
        super().__init__(f"QEMU ended: {said or 'it did not say why'}")
        self.last_words = last_words


@contextmanager
def started(firmware: Path, command_line: str, data: Sequence[tuple[Path, int]]) -> Iterator[Qemu]:
    """Gives a QEMU whose CPU has not run yet. `data` has files to load, with their addresses."""
    if not (program := shutil.which(PROGRAM)):
        raise Broken(NOT_HERE)
    with ExitStack() as stack:
        log = stack.enter_context(TemporaryFile())
        try:
            # A pipe has no name once both ends are open, so nothing is left if we are killed.
            with TemporaryDirectory(prefix="oprig-uart-") as folder:
                uart = Path(folder, "uart")
                pipes = (_pipe(stack, uart.with_suffix(end)) for end in (".in", ".out"))
                ends = next(pipes), next(pipes)
                command = [program, *_options(firmware, command_line, data, uart)]
                qemu = Qemu(_spawn(stack, command, log), ends)
                stack.callback(qemu.close)
                qemu.ask_qmp("qmp_capabilities")
            yield qemu
        except (Gone, ConnectionResetError):
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            raise Died(log.read().decode(errors="replace")) from None
        except TimeoutError:
            raise Broken(f"QEMU has not answered for {_ANSWER_S} s") from None


def _pipe(stack: ExitStack, path: Path) -> int:
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, descriptor)
    # Firmware that finds the UART busy runs more instructions, so it should seldom be full.
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
    return descriptor


def _spawn(stack: ExitStack, command: list[str], log: IO[bytes]) -> dict[str, socket.socket]:
    guard = stack.enter_context(
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
    )
    pairs = {name: socket.socketpair() for name in ("gdb", "qtest", "qmp")}
    with ExitStack() as handed_over:
        for name, (ours, theirs) in pairs.items():
            stack.enter_context(ours).settimeout(_ANSWER_S)
            command += ["-chardev", f"socket,id={name},fd={theirs.fileno()}"]
            handed_over.enter_context(theirs)
        process = subprocess.Popen(
            [*_WITHOUT_CORE_DUMP, *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno() for _, theirs in pairs.values()],
            process_group=guard.pid,
        )
    stack.enter_context(process)
    stack.callback(process.kill)
    return {name: ours for name, (ours, _) in pairs.items()}


def _options(
    firmware: Path, command_line: str, data: Sequence[tuple[Path, int]], uart: Path
) -> list[str]:
    options = [
        ("-M", MACHINE),
        ("-accel", "tcg,tb-size=64"),
        # An instruction takes 32 ns of the guest's time, and waiting takes none of ours.
        ("-icount", "shift=5,sleep=off"),
        ("-kernel", str(firmware.absolute())),
        *(
            ("-device", f"loader,file={_quoted(path.absolute())},addr={address},force-raw=on")
            for path, address in data
        ),
        ("-display", "none"),
        ("-nic", "none"),
        ("-chardev", f"pipe,id=uart,path={_quoted(uart)}"),
        ("-serial", "chardev:uart"),
        ("-mon", "qmp,mode=control"),
        ("-gdb", "chardev:gdb"),
        ("-object", "qtest,id=bus,chardev=qtest,log=none"),
        # With any other target, QEMU would give the firmware this machine's files and its shell.
        ("-semihosting-config", f"enable=on,target=gdb,userspace=on,arg={_quoted(command_line)}"),
    ]
    return ["-S", "-no-user-config", *(word for option in options for word in option)]


def _quoted(value: object) -> str:
    return str(value).replace(",", ",,")
