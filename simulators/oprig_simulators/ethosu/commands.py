"""Decodes a command stream by the tables that are generated from Vela's headers."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources

import numpy as np

from oprig_simulators.errors import Corrupt, Unsupported
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.npu import NpuConfig

_CODE_MASK = 0xFFFF
_HAS_PAYLOAD = 0x4000
_SIGN_EXTENSION = 0xFF00_0000

# In the bytes of a U55 or U65: IFM_BASE0, OFM_BASE0 and OP_POOL AVERAGE, at least six times.
_REPEATED_POOL = re.compile(rb"(?s:\x00\x40\x00\x00....\x10\x40\x00\x00....\x05\x00\x01\x00){6,}+")
_REPEAT_SIZE = 20


@dataclass(frozen=True)
class Field:
    name: str
    position: int
    width: int
    choices: Mapping[int, str] | None

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.position


@dataclass(frozen=True)
class Opcode:
    name: str
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Command:
    """A command is an operation (named OP_…) or a write to the register of this name."""

    name: str
    numbers: Mapping[str, int]
    choices: Mapping[str, str]
    size: int


@dataclass(frozen=True)
class Repeats:
    """Repeats the operation before it many times, each after a new IFM_BASE0 and OFM_BASE0."""

    operation: Command
    sources: Values
    targets: Values

    @property
    def size(self) -> int:
        return len(self.sources) * _REPEAT_SIZE

    def commands(self) -> Iterator[tuple[int, Command]]:
        """Yields the commands one by one, with their offsets from the first."""
        for index, (source, target) in enumerate(zip(self.sources, self.targets, strict=True)):
            offset = index * _REPEAT_SIZE
            yield offset, Command("IFM_BASE0", {"addr": int(source)}, {}, size=8)
            yield offset + 8, Command("OFM_BASE0", {"addr": int(target)}, {}, size=8)
            yield offset + 16, self.operation


def opcodes(npu: NpuConfig) -> dict[int, Opcode]:
    """Returns the NPU's commands, by their low 16 bits."""
    return _opcodes(npu.is_u85)


@functools.cache
def _opcodes(is_u85: bool) -> dict[int, Opcode]:
    file_name = "u85.json" if is_u85 else "u55_u65.json"
    table = json.loads((resources.files(__package__) / "tables" / file_name).read_text())
    enums = {
        enum: {int(value): member for value, member in members.items()}
        for enum, members in table["enums"].items()
    }
    return {
        code: Opcode(
            name,
            tuple(Field(field, at, width, enums.get(enum)) for field, at, width, enum in fields),
        )
        for name, (code, fields) in table["commands"].items()
    }


def decode(npu: NpuConfig, stream: bytes) -> dict[int, Command]:
    """Returns the stream's commands, by byte offset."""
    commands: dict[int, Command] = {}
    for offset, entry in decode_folded(npu, stream).items():
        if isinstance(entry, Repeats):
            commands |= {offset + at: command for at, command in entry.commands()}
        else:
            commands[offset] = entry
    return commands


def decode_folded(npu: NpuConfig, stream: bytes) -> dict[int, Command | Repeats]:
    """Works like `decode`, but folds each long run of an operation, bar its first and last."""
    known = opcodes(npu)
    # Long streams repeat a few hundred distinct commands.
    seen: dict[int, Command] = {}
    commands: dict[int, Command | Repeats] = {}
    words = np.frombuffer(stream, "<u4").astype(np.uint32).data
    offset = 0
    while offset < len(stream):
        bits = words[offset // 4]
        code = bits & _CODE_MASK
        if code not in known:
            raise Unsupported(f"opcode {code:#06x} at byte {offset} of the command stream")
        if code & _HAS_PAYLOAD:
            if offset + 8 > len(stream):
                raise Corrupt(f"the command stream ends inside {known[code].name}")
            bits |= words[offset // 4 + 1] << 32
        if bits not in seen:
            seen[bits] = _decoded(npu.is_u85, bits)
        commands[offset] = command = seen[bits]
        offset += command.size
        if not npu.is_u85 and (repeats := _repeats_of(command, stream, offset)):
            commands[offset] = repeats
            offset += repeats.size
    return commands


def _repeats_of(command: Command, stream: bytes, offset: int) -> Repeats | None:
    if command.choices.get("pooling_mode") != "AVERAGE":
        return None
    if not (run := _REPEATED_POOL.match(stream, offset)):
        return None
    # The last one stays outside, to leave its addresses in the registers.
    words = np.frombuffer(run[0][:-_REPEAT_SIZE], "<u4").reshape(-1, _REPEAT_SIZE // 4)
    return Repeats(command, words[:, 1].astype(np.int64), words[:, 3].astype(np.int64))


@functools.lru_cache(1 << 13)
def _decoded(is_u85: bool, bits: int) -> Command:
    """A program's streams share most commands, and each is decoded to be timed and to be run."""
    return _decode_command(_opcodes(is_u85)[bits & _CODE_MASK], bits)


def _decode_command(opcode: Opcode, bits: int) -> Command:
    numbers = {}
    choices = {}
    reserved = bits & ~_CODE_MASK
    for field in opcode.fields:
        value = (bits & field.mask) >> field.position
        reserved &= ~field.mask
        if field.choices is None:
            numbers[field.name] = value
        elif value in field.choices:
            choices[field.name] = field.choices[value]
        else:
            raise Unsupported(f"{opcode.name} with {field.name} {value}")
    # Vela's older compiler extends the sign of a negative stride through the reserved bits.
    is_negative_stride = "_STRIDE_" in opcode.name and numbers.get("addr_hi") == 0xFF
    if reserved and not (is_negative_stride and reserved == _SIGN_EXTENSION):
        raise Unsupported(f"{opcode.name} with reserved bits {reserved:#x} set")
    if "addr_lo" in numbers:
        numbers = {"addr": numbers["addr_hi"] << 32 | numbers["addr_lo"]}
    return Command(opcode.name, numbers, choices, size=8 if bits & _HAS_PAYLOAD else 4)
