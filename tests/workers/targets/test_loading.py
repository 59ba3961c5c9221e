"""A program that fits is one that loads: in its banks and its arena, with its firmware."""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tflite_micro
import torch
from executorch.exir import to_edge

from oprig import InvalidRequest, Job
from oprig.capture import capture
from oprig.cli import main
from oprig.job.boards import Board
from oprig.job.known_boards import BOARDS
from oprig.job.micro_kernels import MICRO_KERNELS
from oprig.protocol.programs import MemoryPart
from oprig.rules import banks
from oprig.rules.differences import figure_diffs
from oprig_workers.frontends.tflite.arena import arena_of
from oprig_workers.frontends.tflite.model import load
from tests.jobs import normal, op, step, weight
from tests.serving import outcome
from tests.workers import tflite_models as models
from tools.conformance import vela
from tools.sweeps import arenas

WITH_SCRATCH = ["TRANSPOSE_CONV", "MEAN", "SUM", "SVDF", "ADD_N", "MIRROR_PAD", "BATCH_MATMUL"]
# Its middle tensor is far larger than its input and its output, and Vela can make it in stripes.
WIDE = {
    "graph": [
        step("a", "conv2d", "$0", "$1"),
        step("b", "conv2d", "$a", "$2"),
    ],
    "inputs": [normal(1, 1, 64, 64), weight(64, 1, 3, 3), weight(1, 64, 3, 3)],
    "quantize": {"io": "quantized"},
}


def run(client, model, *inputs, **fields):
    return client.run_captured(*capture(model, *inputs, **fields))


@pytest.mark.parametrize(
    "operator", [*WITH_SCRATCH, "UNIDIRECTIONAL_SEQUENCE_LSTM", "ASSIGN_VARIABLE", "CONV_2D"]
)
def test_the_arena_is_tflite_micros_least(operator):
    found = arenas.measure(arenas.drawn(operator, "int8", 0))
    assert (found.is_under, found.is_far_over) == (False, False), found


@pytest.mark.parametrize("make", [models.branching, models.looping, models.accumulator])
def test_so_it_is_with_subgraphs(make):
    found = arenas.measure(load(make()))
    assert (found.is_under, found.is_far_over) == (False, False), found


def test_cmsis_nn_needs_more_for_a_convolution():
    model = models.Model()
    data = model.serialize([models.conv(model, model.input([1, 4, 4, 512], "int8", 0.1), 1)])
    found = arenas.measure(load(data))
    # Four patches of 3 by 3 pixels are copied out.
    assert 0 < found.ours - found.least - 4 * 9 * 512 < 512


def test_the_npus_ops_are_planned_too():
    model = load(vela.compile_tflite(models.split_by("SIN"), "ethos-u55-128"))
    planned = max(t.offset + t.nbytes for t in model.tensors if t.offset is not None)
    assert 1000 < arena_of(model).total - planned < 3000


def test_the_list_of_kernels_is_tflite_micros():
    (library,) = Path(tflite_micro.__path__[0]).rglob("_runtime.so")
    data = library.read_bytes()
    assert [name for name in MICRO_KERNELS if name.encode() + b"\0" not in data] == []
    assert arenas.OPERATORS.keys() >= {name for name in MICRO_KERNELS if name.isupper()} - {
        *("CALL_ONCE", "IF", "WHILE", "CIRCULAR_BUFFER", "TFLM_DECODE")
    }


def placed(sizes, **row):
    parts = [MemoryPart(name=name, memory="sram", bytes=size) for name, size in sizes.items()]
    return banks.place(parts, Board.parse({"target": "u55", "sram_bytes": [100, 60]} | row))


def test_each_part_lies_in_one_bank():
    assert placed({banks.SCRATCH: 101}).left["sram"] == -1
    assert placed({banks.ARENA: 70, banks.TABLES: 40}).left["sram"] == -10
    use = placed({banks.SCRATCH: 55, banks.PLANNED: 60, banks.OWN_IO: 45})
    assert (use.left["sram"], [part.bank[-1] for part in use.parts]) == (0, ["0", "1", "0"])
    assert placed({banks.SCRATCH: 95}, firmware={"sram_bytes": 10}).left["sram"] == -5
    fixed = {"firmware": {"arena_bytes": 50}}
    assert placed({banks.ARENA: 51}, **fixed).left["sram"] == -1
    assert placed({banks.SCRATCH: 1, banks.PLANNED: 61}, **fixed).left["sram"] == -1


def test_vela_is_told_how_much_room_there_is(client):
    roomy = client.run(WIDE | {"board": {"target": "u55", "sram_bytes": 10**6}}).result
    board = {"target": "u55", "sram_bytes": 100_000}
    tight = client.run(WIDE | {"board": board}).result
    assert roomy.memory.used("sram") > 200_000
    assert (tight.verdict, tight.checks.fit, tight.checks.numbers) == ("pass", True, True)
    (flag,) = tight.recipe.vela.extra_flags
    assert flag.startswith("--arena-cache-size=9")
    own = client.run(WIDE | {"board": board, "options": {"optimise": "Performance"}})
    assert outcome(own) == "fail/budget"
    given = {"program": {"blob": roomy.artifacts["program.pte"]}, "board": board}
    compiled = client.run(given).result
    assert "from before Vela" in compiled.message
    assert "optimise" not in compiled.message


def test_a_large_program_goes_to_external_flash_and_is_slower(client):
    job = op("linear", normal(1, 256), weight(256, 256), target=None)
    inside = client.run(job | {"board": "renesas-ra8p1"}).result
    outside = client.run(job | {"board": {"like": "renesas-ra8p1", "flash_bytes": 300_000}}).result
    assert (outside.verdict, outside.memory.title_of("flash")) == ("pass", "external flash")
    assert outside.performance.cycles.value > 5 * inside.performance.cycles.value


def test_a_program_is_compiled_for_the_firmwares_kernels(client):
    job = op("tanh", normal(8), target=None, board="himax-we2")
    result = client.run(job).result
    assert (result.verdict, len(result.recipe.passes)) == ("pass", 1)
    assert {kernel.partition("::")[0] for kernel in result.program.kernels} == {"cortex_m"}
    assert "only to int8" in client.run(job | {"quantize": "16a8w"}).result.message
    stock = client.run(op("tanh", normal(8), target="u55-64")).result.artifacts["program.pte"]
    failed = client.run({"program": {"blob": stock}, "board": "himax-we2"}).result
    assert (failed.verdict, failed.checks.fit) == ("fail", False)
    assert "no kernel for quantized_decomposed::quantize_per_tensor.out" in failed.message
    mine = {"like": "himax-we2", "firmware": {"kernels": None}}
    assert outcome(client.run({"program": {"blob": stock}, "board": mine})) == "pass"
    assert "loads no .pte" in client.run(job | {"board": "grove-vision-ai-v2"}).result.message


def test_a_kernel_that_tflite_micro_or_the_firmware_lacks_fails(client):
    fields = {"expect": {"delegates": "any"}}
    assert outcome(run(client, models.split_by("SIN"), board="himax-we2", **fields)) == "pass"
    stock = run(client, models.split_by("SIN"), board="grove-vision-ai-v2", **fields).result
    assert "has no kernel for SIN" in stock.message
    nowhere = run(client, models.split_by("SIGN"), target="u55", **fields).result
    assert (nowhere.verdict, nowhere.checks.fit) == ("fail", False)
    assert "TFLite Micro has no kernel for SIGN" in nowhere.message


def test_a_model_that_a_kernel_refuses_does_not_fit_even_if_it_is_not_run(client):
    model = models.Model()
    y, sizes = (
        models.conv(model, model.input([1, 4, 4, 3], "int8", 0.1), 2),
        model.input([1], "int32"),
    )
    filled = model.op("FILL", [sizes, model.constant(1)], model.tensor([2], "int32"))
    fields = {"board": "himax-we2", "runner": "none", "expect": {"delegates": "any"}}
    result = run(client, model.serialize([y, filled]), **fields).result
    assert (result.cause, result.checks.fit) == ("run", False)
    assert "of a FILL" in result.message


def test_a_file_that_the_driver_would_refuse_fails(client):
    good = vela.compile_tflite(models.classifier(), "ethos-u55-128")
    assert outcome(run(client, good)) == "pass"
    # The schema's own classes align a buffer to four bytes.
    messages = set()
    for padding in range(0, 16, 4):
        builder = flatbuffers.Builder()
        builder.CreateByteVector(bytes(padding))
        builder.Finish(load(good).entry.Pack(builder), file_identifier=b"TFL3")
        result = run(client, bytes(builder.Output())).result
        messages.add((result.cause, result.checks.fit, result.message[:21]))
    assert ("run", False, "Arm's driver refuses ") in messages


def test_all_methods_count_unless_they_take_turns(client):
    class Double(torch.nn.Module):
        def forward(self, x):
            return x + x

    sizes = {"small": 1000, "large": 4000}
    exported = {name: torch.export.export(Double(), (torch.ones(n),)) for name, n in sizes.items()}
    pte = to_edge(exported).to_executorch().buffer
    fields = {"method": "small", "board": "alif-e7", "expect": {"delegates": 0}}
    both = run(client, pte, **fields).result
    turns = run(client, pte, methods_take_turns=True, **fields).result
    assert 40_000 < both.memory.used("sram") < 41_000
    assert 32_000 < turns.memory.used("sram") < 32_500
    older = turns.model_copy(update={"memory": turns.memory.model_copy(update={"counting": 1})})
    assert [diff.subject for diff in figure_diffs("ethos-u55-256", turns, both)] == ["sram_bytes"]
    assert figure_diffs("ethos-u55-256", older, both) == []


def test_one_command_says_which_boards_fit(service, tmp_path, capsys):
    model = models.Model()
    x = model.input([1, 600, 600, 3], "int8", 0.1)
    (path := tmp_path / "m.tflite").write_bytes(model.serialize([models.conv(model, x, 1)]))
    boards = ["--board=grove-vision-ai-v2", "--board=himax-we2", "--set=runner=none"]
    assert main(["run", str(path), *boards, f"--server={service.url}"]) == 1
    header, first, second = (
        line
        for line in capsys.readouterr().out.splitlines()
        if "  ethos-u55-64  " in line or "left" in line
    )
    at = header.index("SRAM left")
    left = [int(row[at:].split()[0].replace(",", "")) for row in (first, second)]
    assert np.sign(left).tolist() == [-1, 1]


def test_the_command_lists_the_boards_as_rows_that_a_job_takes(capsys):
    assert main(["boards"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == list(BOARDS)
    assert main(["boards", "--json"]) == 0
    assert list(map(Board.parse, json.loads(capsys.readouterr().out))) == list(BOARDS.values())
    assert main(["boards", "himax"]) == 2


def test_a_corstone_300_has_a_u65_too():
    job = Job.parse(op("abs", normal(4), board="corstone-300", target="u65-512"))
    assert job.board_row.name == "corstone-300-u65"
    with pytest.raises(InvalidRequest, match="one for each of up to 4 banks"):
        Job.parse(op("abs", normal(4), target=None, board={"target": "u55", "sram_bytes": []}))
