"""Says how a board is reached, and what it is by its own word."""

import struct
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from oprig.job.boards import MemoryKind
from oprig.job.targets import NAMED_TARGETS, Executed
from oprig.spelling import printable
from oprig_workers.hardware.errors import BoardError
from oprig_workers.hardware.frames import VERSION, Memory

NO_BOARD = "no board was given; start the service or a worker with `--board URL`"
_HELLO = struct.Struct("<B?BBIII" + "IB" * len(Memory))
HELLO_BYTES = _HELLO.size
_KINDS: tuple[MemoryKind, ...] = ("sram", "dram", "flash")


class Address(BaseModel):
    model_config = ConfigDict(frozen=True)

    url: str
    """This is a serial port, or any URL of pyserial's."""
    baud: int
    reset: str | None = None
    """This is `dtr`, `rts` or a shell command."""


class Bank(NamedTuple):
    size: int
    kind: MemoryKind


class Identity(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    npu: str
    silicon: bool
    npu_hz: int
    banks: tuple[Bank, ...]
    """Each `Memory` has one. It has the size 0 where the arena serves in its place."""

    @property
    def executes(self) -> Executed:
        return "silicon" if self.silicon else "emulated_firmware"

    def home(self, wanted: Memory) -> Memory:
        return wanted if self.banks[wanted].size else Memory.ARENA

    def __str__(self) -> str:
        clock = f" at {self.npu_hz / 1e6:g} MHz" if self.npu_hz else ""
        return f"{self.name} ({'an' if self.silicon else 'an emulated'} {self.npu}{clock})"


class KnownBoard(BaseModel):
    """The supervisor holds this board for a job, and has just checked it."""

    address: Address
    identity: Identity


class Hello(NamedTuple):
    identity: Identity
    holder: int
    """This is 0 while no session holds the board."""
    activity: int
    """Each request of a session changes this."""

    @classmethod
    def read(cls, body: bytes) -> "Hello":
        if body and body[0] != VERSION:
            raise BoardError(
                f"its agent speaks protocol {body[0]}, and this oprig {VERSION}; "
                "build it again from `oprig board source`"
            )
        try:
            _, silicon, product, macs, hz, holder, activity, *rest = _HELLO.unpack_from(body)
            banks = tuple(map(Bank, rest[::2], (_KINDS[kind] for kind in rest[1::2])))
        except (struct.error, IndexError):
            raise BoardError("its hello makes no sense") from None
        if (npu := f"ethos-u{product}-{2**macs}") not in NAMED_TARGETS:
            raise BoardError(f"it says that it has an {npu}, and there is no such NPU")
        name = printable(body[_HELLO.size :].decode(errors="replace")) or "a board with no name"
        identity = Identity(name=name, npu=npu, silicon=silicon, npu_hz=hz, banks=banks)
        return cls(identity, holder, activity)
