"""The real agent, built for the host under sanitizers, behind a line that a test can spoil."""

import os
import select
import socket
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oprig_simulators import SimulatorError, ethosu
from oprig_workers.hardware.connection import Connection
from oprig_workers.hardware.description import Address, KnownBoard
from oprig_workers.hardware.sources import AGENT

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror")
CYCLES = 1000
DONE, BUS_FAULT = 0x20, 0x04


def build(folder):
    program, sanitizers = (
        folder / "agent",
        ["-fsanitize=address,undefined", "-fno-sanitize-recover"],
    )
    command = ["gcc", "-std=c99", "-g", *STRICT, *sanitizers, "-DETHOSU55", "-o", program]
    command += [f"-I{AGENT}", f"-I{AGENT / 'emulator'}", AGENT / "oprig_agent.c"]
    done = subprocess.run([*command, Path(__file__).with_name("host_port.c")], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return program


def simulate(payload, weights, scratch, fast_scratch):
    """Returns the NPU's status, and its scratch afterwards."""
    region = ethosu.Region.blank("scratch", len(scratch))
    region.write_bytes(0, scratch, "the board")
    try:
        npu, commands = ethosu.read_driver_payload(payload)
        ethosu.Stream(npu, commands, weights, region, fast_scratch_size=len(fast_scratch)).run()
    except SimulatorError:
        return BUS_FAULT, scratch
    return DONE, region.data.tobytes()


@dataclass
class Noise:
    """Loses, flips or doubles each byte with this chance, and now and then prints a boot text."""

    seed: int
    chance: float
    spoiled: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def __call__(self, data):
        spoilt = bytearray(data)
        for at in np.flatnonzero(self.rng.random(len(data)) < self.chance)[::-1]:
            byte = data[at : at + 1]
            flipped = bytes([byte[0] ^ 1 << self.rng.integers(8)])
            ways = b"", flipped, byte * 2, b"\r\nBooting\xc0..." + self.rng.bytes(8) + byte
            spoilt[at : at + 1] = ways[self.rng.integers(len(ways))]
            self.spoiled += 1
        return bytes(spoilt)


@dataclass
class Bench:
    """A test may change any of these while the board runs."""

    program: Path
    arena: int = 2**18
    constants: int = 2**18
    silicon: bool = True
    cycles: int = CYCLES
    npu: object = simulate
    """It returns None to hang."""
    line: object = bytes
    """All bytes pass through this, in both directions."""
    reset_at: list = field(default_factory=list)
    """The board restarts once it has received each of these numbers of bytes."""
    received: int = 0
    runs: int = 0
    boots: int = 0

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._clients, self._ended, self._process = [], False, None
        self._log = tempfile.TemporaryFile()
        self._boot()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended = True
        self._thread.join()
        self._power_off()
        for each in (self._listener, *self._clients):
            each.close()
        with self._log:
            self._log.seek(0)
            assert self._log.read().decode() == ""

    def address(self, reset=None):
        return Address(url=self.url, baud=10**8, reset=reset)

    @contextmanager
    def connected(self, reset=None, within_s=120):
        with closing(Connection(self.address(reset), time.monotonic() + within_s)) as connection:
            yield connection

    def known(self, reset=None):
        with self.connected() as connection:
            return KnownBoard(address=self.address(reset), identity=connection.open().identity)

    def _power_off(self):
        with self._process, self._npu:
            self._process.kill()

    def _boot(self):
        if self._process:
            self._power_off()
        self._npu, theirs = socket.socketpair()
        self._unanswered = 0
        with theirs:
            words = theirs.fileno(), self.arena, self.constants, int(self.silicon)
            self._process = subprocess.Popen(
                [self.program, *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                pass_fds=[theirs.fileno()],
                env={"ASAN_OPTIONS": "detect_leaks=0"},
            )
        self.boots += 1

    def _serve(self):
        while not self._ended:
            printing = self._process.stdout
            sources = [self._npu, printing, self._listener, *self._clients]
            for source in select.select(sources, [], [], 0.02)[0][:1]:
                if source is self._listener:
                    self._clients.append(source.accept()[0])
                    self._clients[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                elif source is self._npu:
                    self._run_npu()
                elif source is printing:
                    data = self.line(os.read(printing.fileno(), 2**16))
                    for client in self._clients:
                        with suppress(OSError):
                            client.sendall(data)
                else:
                    self._pass_on(source)

    def _pass_on(self, client):
        data = b""
        with suppress(OSError):
            data = client.recv(2**12)
        if not data:
            self._clients.remove(client)
            client.close()
        self.received += len(data)
        if self.reset_at and self.received >= self.reset_at[0]:
            del self.reset_at[0]
            self._boot()
        self._process.stdin.write(self.line(data))

    def _run_npu(self):
        def part():
            size = int.from_bytes(self._npu.recv(4, socket.MSG_WAITALL), "little")
            return self._npu.recv(size, socket.MSG_WAITALL) if size else b""

        parts = [part() for _ in range(4)]
        self.runs += 1
        # The line is served meanwhile, as on a board.
        threading.Thread(target=self._answer, args=[self._npu, parts], daemon=True).start()

    def _answer(self, npu, parts):
        if (result := self.npu(*parts)) is None:
            self._unanswered += 1
            return
        status, scratch = result
        late, self._unanswered = bytes(12 * self._unanswered), 0
        with suppress(OSError):
            npu.sendall(late + struct.pack("<III", status, self.cycles, len(scratch)) + scratch)
