"""Decodes a command stream by the tables that are generated from Vela's headers."""

import functools
import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

from oprig_simulators.errors import Corrupt, Unsupported
from oprig_simulators.ethosu.npu import Npu

_CODE_MASK = 0xFFFF
_HAS_PAYLOAD = 0x4000
_SIGN_EXTENSION = 0xFF00_0000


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
    """An operation (named OP_…) or a write to the register of this name."""

    name: str
    numbers: Mapping[str, int]
    choices: Mapping[str, str]
    size: int


@functools.cache
def opcodes(npu: Npu) -> dict[int, Opcode]:
    """The NPU's commands, by their low 16 bits."""
    file_name = "u85.json" if npu.is_u85 else "u55_u65.json"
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


def decode(npu: Npu, stream: bytes) -> dict[int, Command]:
    """The stream's commands, by byte offset."""
    known = opcodes(npu)
    # Long streams repeat a few hundred distinct commands.
    seen: dict[int, Command] = {}
    commands = {}
    words = enumerate(word for (word,) in struct.iter_unpack("<I", stream))
    for index, bits in words:
        offset = 4 * index
        code = bits & _CODE_MASK
        if code not in known:
            raise Unsupported(f"opcode {code:#06x} at byte {offset} of the command stream")
        if code & _HAS_PAYLOAD:
            if offset + 8 > len(stream):
                raise Corrupt(f"the command stream ends inside {known[code].name}")
            bits |= next(words)[1] << 32
        if bits not in seen:
            seen[bits] = _decode_command(known[code], bits)
        commands[offset] = seen[bits]
    return commands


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
