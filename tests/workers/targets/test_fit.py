"""All that a board must hold is counted, and held against its memory."""

import csv

import pytest
from executorch.codegen.tools import gen_oplist
from ruamel.yaml import YAML

from oprig import Job, Run
from oprig.errors import InvalidRequest
from oprig.job.known_boards import BOARDS
from oprig.job.limits import Limits
from oprig.reports.programs import kernels_to_link
from tests.jobs import COSH, normal, op, weight
from tests.serving import outcome, run_all

WIDEN = {"op": "conv2d", "inputs": [normal(1, 3, 64, 64), weight(4, 3, 1, 1)]}
LARGE = {"op": "conv2d", "inputs": [normal(1, 3, 288, 288), weight(4, 3, 1, 1)]}
INTEGERS = {"quantize": {"io": "quantized"}}
OWN = {"name": "tiny", "target": "ethos-u55-32", "sram_bytes": 200_000, "flash_bytes": 1000}
SMALL = {name: value for name, value in COSH.items() if name != "target"}
# Boards that share an NPU and its settings differ only in their figures.
DISTINCT = {(board.target, board.options.system_config): name for name, board in BOARDS.items()}


@pytest.fixture(scope="module")
def records(client):
    budget = {"target": "u55", "expect": {"max_sram_bytes": 70_000}}
    jobs = {
        "floats": WIDEN | budget,
        "integers": WIDEN | budget | INTEGERS,
        "flash": WIDEN | {"target": "u55", "expect": {"max_flash_bytes": 1000}},
        "too large": LARGE | {"board": "himax-we2"},
        "mended": LARGE | {"board": "himax-we2"} | INTEGERS,
        "in DRAM": LARGE | {"board": "corstone-300", "target": "u55-256"},
        "own": WIDEN | {"board": OWN},
        "no DRAM": SMALL
        | {
            "board": "alif-e8",
            "options": {
                "memory_mode": "Dedicated_Sram_384KB",
                "system_config": "Ethos_U85_SYS_DRAM_Mid",
            },
        },
        "cached": WIDEN | {"target": "u65"},
        "kernels": op("atan2", normal(4), normal(4), target="u55", expect={"delegates": "any"}),
    }
    any_runtime = {"firmware": {"format": None}}
    each = {name: SMALL | {"board": {"like": name} | any_runtime} for name in DISTINCT.values()}
    return run_all(client, jobs | each)


def parts(record):
    return {(part.name, part.memory): part.bytes for part in record.result.memory.parts}


def test_float_ends_count_against_a_budget(records):
    result = records["floats"].result
    assert outcome(records["floats"]) == "fail/budget"
    assert parts(records["floats"])["planned buffers", "sram"] >= 4 * 64 * 64 * 4
    assert "the largest part is the planned buffers" in result.message
    assert "io: quantized" in result.message
    assert result.outputs[0].passed
    assert outcome(records["integers"]) == "pass"


def test_the_program_counts_against_flash(client, records):
    size = len(client.artifact(records["flash"], "program.pte"))
    assert outcome(records["flash"]) == "fail/budget"
    assert records["flash"].result.performance.flash_bytes.value == size


def test_a_board_fails_what_does_not_fit_and_its_advice_works(records):
    result = records["too large"].result
    assert (outcome(records["too large"]), result.memory.board) == ("fail/budget", "himax-we2")
    assert "quantized I/O" in result.message
    assert outcome(records["mended"]) == outcome(records["in DRAM"]) == "pass"
    assert ("planned buffers", "dram") in parts(records["in DRAM"])
    assert outcome(records["no DRAM"]) == "fail/budget"
    assert "Shared_Sram" in records["no DRAM"].result.message


def test_a_row_of_ones_own_is_a_board(records):
    assert (outcome(records["own"]), records["own"].target) == ("fail/budget", "ethos-u55-32")
    assert "does not fit tiny" in records["own"].result.message
    assert "of flash, and there are 1,000" in records["own"].result.message


@pytest.mark.parametrize("name", DISTINCT.values())
def test_vela_takes_each_boards_settings(client, records, name):
    record, board = records[name], BOARDS[name]
    assert (outcome(record), record.target) == ("pass", board.target), record.result.message
    (row,) = csv.DictReader(client.artifact(record, "vela0_summary.csv").decode().splitlines())
    assert row["memory_mode"] == board.options.memory_mode
    assert row["system_config"] == (board.options.system_config or row["system_config"])
    assert b"Op Cycles" in client.artifact(record, "vela0_layers.csv")


@pytest.mark.parametrize("name", ["floats", "cached", "corstone-320", "alif-e8"])
def test_a_program_from_elsewhere_is_counted_alike(client, records, name):
    own = records[name]
    record = client.run({"program": {"blob": own.result.artifacts["program.pte"]}})
    assert outcome(record) == "pass"
    assert parts(record) == pytest.approx(parts(own), abs=256)


def test_executorchs_selective_build_takes_the_list_of_kernels(records, tmp_path):
    flag = kernels_to_link(records["kernels"].result.program)
    listed = flag.removeprefix("-DEXECUTORCH_SELECT_OPS_LIST=").strip('"')
    gen_oplist.main([f"--root_ops={listed}", f"--output_path={tmp_path / 'ops.yaml'}"])
    assert "aten::atan2.out" in YAML().load(tmp_path / "ops.yaml")["operators"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"board": "himax-we"}, "did you mean 'himax-we2'"),
        ({"board": "himax-we2", "target": "u85"}, "has an ethos-u55-64, not ethos-u85-128"),
        ({"board": "himax-we2", "target": "u55-128"}, "has an ethos-u55-64, not ethos-u55-128"),
        ({"board": {"target": "tosa", "sram_bytes": 1}}, "is an Ethos-U"),
        ({"board": {"target": "u55", "sram_byte": 1}}, "did you mean 'sram_bytes'"),
        ({}, "name a target"),
        ({"target": "u55", "method": "forward"}, "only a .pte has methods"),
    ],
)
def test_a_mistake_is_named(fields, said):
    with pytest.raises(InvalidRequest, match=said):
        Job.parse(SMALL | fields)


def test_a_jobs_board_takes_the_place_of_the_default_targets():
    run = Run.parse(
        {"defaults": {"target": ["tosa", "u85"]}, "jobs": [SMALL | {"board": "Himax-WE2"}]}
    )
    assert [job.canonical_target.name for _, job in run.expand(Limits())] == ["ethos-u55-64"]
