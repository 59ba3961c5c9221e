"""Generates the Ethos-U opcode, field and sigmoid tables from an unpacked Vela sdist."""

import argparse
import json
import re
from collections.abc import Mapping
from pathlib import Path

TABLES = Path(__file__).parents[2] / "simulators/oprig_simulators/ethosu/tables"

# The U55 has no header of its own: it shares the U65's.
SOURCES = {
    "u55_u65": "ethosu/regor/architecture/ethosu65/ethos_u65_interface.hpp",
    "u85": "ethosu/regor/architecture/ethosu85/ethos_u85_interface.hpp",
    "sigmoid": "ethosu/regor/compiler/tflite_graph_optimiser.cpp",
}

CONTROL_SHIFT = 14

# Name, lowest bit, width, and the enumeration that names its values.
Field = tuple[str, int, int, str | None]


def read_enums(header: str) -> dict[str, dict[int, str]]:
    return {
        name: {int(value): member for member, value in re.findall(r"(\w+) = (\d+),", body)}
        for name, body in re.findall(r"enum class (\w+) : \w+\s*\{(.*?)\};", header, re.S)
    }


def read_fields(struct: str) -> list[Field]:
    """The operands of one command. The getters' types say which fields are enumerations."""
    enum_of = {
        field: enum for enum, field in re.findall(r"NPU_NAMESPACE::(\w+) get_(\w+)\(", struct)
    }
    declarations = struct[: struct.index("public:")]
    fields = []
    position = 0
    for name, bits in re.findall(r"uint32_t (\w+)(?::(\d+))?;", declarations):
        width = int(bits or 32)
        if not re.fullmatch(r"opcode|control|reserved\d+", name):
            fields.append((name, position, width, enum_of.get(name)))
        position += width
    if position not in (32, 64):
        raise ValueError(f"the fields of a command add up to {position} bits:\n{declarations}")
    return fields


def read_commands(header: str) -> dict[str, tuple[int, list[Field]]]:
    """Each command's low 16 bits and its fields, by name."""
    enums = read_enums(header)
    commands = {}
    for struct in re.split(r"^struct npu_\w+_t$", header, flags=re.M)[1:]:
        match = re.search(r"cmd([01])_opcode::(\w+)", struct)
        if match is None:
            raise ValueError(f"a command has no opcode:\n{struct[:400]}")
        control, name = int(match[1]), match[2]
        opcodes = {member: value for value, member in enums[f"cmd{control}_opcode"].items()}
        code = control << CONTROL_SHIFT | opcodes[name]
        commands[re.sub(r"^NPU_(SET_)?", "", name)] = (code, read_fields(struct))
    if len(commands) != len(enums["cmd0_opcode"]) + len(enums["cmd1_opcode"]):
        raise ValueError("the header has an opcode without a layout")
    return commands


def opcode_sections(header: str) -> dict[str, Mapping[str, object]]:
    commands = read_commands(header)
    used = {enum for _, fields in commands.values() for *_, enum in fields}
    enums = {name: members for name, members in read_enums(header).items() if name in used}
    return {"commands": commands, "enums": enums}


def sigmoid_sections(code: str) -> dict[str, Mapping[str, object]]:
    (body,) = re.findall(r"SIGMOID_TABLE\[256\] =\s*\{(.*?)\}", code, re.S)
    return {"sigmoid": {"values": [int(value) for value in re.findall(r"\d+", body)]}}


def render(code: str, source: str, sections: Mapping[str, Mapping[str, object]]) -> str:
    """JSON with one entry a line, so that a new Vela gives a readable diff."""

    def rows(entries: Mapping[str, object]) -> str:
        lines = (f'    "{name}": {json.dumps(entry)}' for name, entry in entries.items())
        return "{\n" + ",\n".join(lines) + "\n  }"

    about = {
        "generated_by": "tools/generators/ethosu_tables.py",
        "source": source,
        **dict(re.findall(r"(SPDX-[\w-]+): (.*)", code)),
    }
    parts = (f'  "{name}": {rows(part)}' for name, part in {"about": about, **sections}.items())
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdist", type=Path, help="the unpacked ethos-u-vela source distribution")
    parser.add_argument("--output", type=Path, default=TABLES, help="where the tables go")
    arguments = parser.parse_args()

    for needed in ("PKG-INFO", *SOURCES.values()):
        if not (arguments.sdist / needed).is_file():
            parser.error(f"{arguments.sdist} is not an unpacked Vela sdist: it has no {needed}")
    version = re.findall(r"^Version: (.*)", (arguments.sdist / "PKG-INFO").read_text(), re.M)[0]
    for name, path in SOURCES.items():
        code = (arguments.sdist / path).read_text()
        sections = sigmoid_sections(code) if name == "sigmoid" else opcode_sections(code)
        table = render(code, f"ethos-u-vela {version}, {path}", sections)
        (arguments.output / f"{name}.json").write_text(table)


if __name__ == "__main__":
    main()
