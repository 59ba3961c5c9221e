"""The generated tables, and the script that makes them."""

import json
import re

import pytest

from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U65, U85, commands
from tools.conformance import vela
from tools.generators import ethosu_tables as generator

HEADER = """\
// SPDX-License-Identifier: Apache-2.0
enum class cmd0_opcode : uint16_t
{
};
enum class cmd1_opcode : uint16_t
{
    NPU_SET_GAIN = 5,
};
enum class colour : uint8_t
{
    RED = 0,
    BLUE = 2,
};
struct npu_set_gain_t
{
    uint32_t opcode:10;
    uint32_t reserved0:4;
    uint32_t control:2;
    uint32_t shade:2;
    uint32_t reserved1:14;
    uint32_t gain;
public:
    bool valid() { return opcode == cmd1_opcode::NPU_SET_GAIN; }
    NPU_NAMESPACE::colour get_shade() const;
};
"""


def test_a_header_becomes_a_table_that_keeps_its_licence():
    table = json.loads(generator.render(HEADER, "a.hpp", generator.opcode_sections(HEADER)))
    assert table["about"]["SPDX-License-Identifier"] == "Apache-2.0"
    assert table["commands"] == {
        "GAIN": [0x4005, [["shade", 16, 2, "colour"], ["gain", 32, 32, None]]]
    }
    assert table["enums"] == {"colour": {"0": "RED", "2": "BLUE"}}


def test_a_layout_that_does_not_fill_its_words():
    with pytest.raises(ValueError, match="add up to 63 bits"):
        generator.opcode_sections(HEADER.replace("shade:2", "shade:1"))


@pytest.mark.parametrize("npu", [U55, U65, U85])
def test_we_decode_what_vela_disassembles(npu, capsys):
    g = Graph()
    tosa = g.serialize(families.network(g, npu == U85))
    blob = vela.compile_for(tosa, npu, extra_flags=["--verbose-register-command-stream"])
    listing = re.findall(r"NPU_(?:SET_)?(\w+)(.*)", capsys.readouterr().out)
    ours = list(commands(blob).values())
    assert [name for name, _ in listing] == [command.name for command in ours]
    for (_, text), command in zip(listing, ours, strict=True):
        theirs = dict(re.findall(r"(\w+) = (\w+)", text))
        assert {field: int(theirs[field], 0) for field in command.numbers} == command.numbers
        assert all(theirs[field].endswith(choice) for field, choice in command.choices.items())
