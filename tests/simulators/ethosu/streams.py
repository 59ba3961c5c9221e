"""Edits compiled blobs, to make the programs that Vela does not."""

import struct

import numpy as np

from oprig_simulators import ethosu
from oprig_simulators.ethosu.commands import Command, decode, opcodes
from tests.simulators.ethosu.graphs import Graph, Tensor
from tools.conformance import vela

U55, U65, U85 = "ethos-u55-128", "ethos-u65-512", "ethos-u85-128"


def commands(blob: bytes) -> dict[int, Command]:
    program = ethosu.load(blob)
    return decode(program.hardware, program.command_stream)


def values_of(blob: bytes, name: str, field: str) -> list:
    """What each command of this name puts in the field."""
    found = (command for command in commands(blob).values() if command.name == name)
    return [{**command.numbers, **command.choices}[field] for command in found]


class Edited:
    """A compiled graph. `set` writes registers just ahead of one of its operations."""

    def __init__(self, graph: Graph, outputs: list[Tensor], npu: str) -> None:
        self.inputs = graph.inputs
        self.blob = vela.compile_for(graph.serialize(outputs), npu)

    def offset(self, name: str, index: int = -1) -> int:
        return [at for at, command in commands(self.blob).items() if command.name == name][index]

    def set(self, before: str, index: int = -1, **registers) -> "Edited":
        """A value is a number for the only field, or a dict of the fields that change."""
        at = self.offset(before, index)
        latest = {c.name: c for offset, c in commands(self.blob).items() if offset < at}
        words = b"".join(
            self._encode(name, latest.get(name), value) for name, value in registers.items()
        )
        return self.splice(at, 0, words)

    def change(self, name: str, index: int = -1, **fields) -> "Edited":
        at = self.offset(name, index)
        old = commands(self.blob)[at]
        return self.splice(at, old.size, self._encode(name, old, fields))

    def remove(self, name: str, index: int = -1) -> "Edited":
        at = self.offset(name, index)
        return self.splice(at, commands(self.blob)[at].size, b"")

    def splice(self, at: int, length: int, words: bytes) -> "Edited":
        old = ethosu.load(self.blob).command_stream
        new = old[:at] + words + old[at + length :]
        header = self.blob.index(b"cmd_data")
        (size,) = struct.unpack_from("<I", self.blob, header + 16)
        start = header + 32
        # The word ahead of the stream is the driver action that holds its length.
        data = (
            self.blob[start : start + size - len(old) - 2] + struct.pack("<H", len(new) // 4) + new
        )
        block = struct.pack("<16sI12x", b"cmd_data", len(data)) + data + bytes(-len(data) % 16)
        self.blob = self.blob[:header] + block + self.blob[start + size + -size % 16 :]
        return self

    def run(self, dtype: str = "int8", **options) -> np.ndarray:
        return ethosu.run(self.blob, self.inputs, **options)[0].view(dtype)

    def _encode(self, name: str, old: Command | None, value) -> bytes:
        known = opcodes(ethosu.load(self.blob).hardware)
        code = next(code for code, opcode in known.items() if opcode.name == name)
        fields = known[code].fields
        values = {**old.numbers, **old.choices} if old else {}
        if fields[0].name == "addr_hi":
            address = value["addr"] if isinstance(value, dict) else value
            values = {"addr_hi": address >> 32, "addr_lo": address}
        else:
            values |= value if isinstance(value, dict) else {fields[0].name: value}
        bits = code
        for field in fields:
            number = values[field.name]
            if isinstance(number, str):
                number = next(key for key, choice in field.choices.items() if choice == number)
            bits |= number << field.position & field.mask
        return bits.to_bytes(8 if code & 0x4000 else 4, "little")
