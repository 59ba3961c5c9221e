"""Each memory mode is counted as Vela defines it."""

import pytest

from oprig import Job
from oprig.job.recipe import Vela
from oprig.rules import banks
from oprig_simulators import ethosu
from oprig_simulators.corstone import BOARDS, Firmware
from oprig_workers.frontends.pte import reading
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.runners import fvp
from oprig_workers.runners.protocol import Launch
from oprig_workers.targets.vela_settings import memory_of
from tests.jobs import normal, op, step, weight
from tests.serving import outcome, run_all

VENDOR_INI = """\
[System_Config.Mram]
inherit=System_Config.Ethos_U55_High_End_Embedded
axi1_port=OnChipFlash
OnChipFlash_clock_scale=0.25
[Memory_Mode.Tight]
const_mem_area=Axi0
arena_mem_area=Axi0
cache_mem_area=Axi0
"""
# `atan2` is left on the CPU, between the two layers.
TWO_LAYERS = {
    "graph": [
        step("a", "linear", "$0", "$1"),
        step("b", "atan2", "$a", "$a"),
        step("y", "linear", "$b", "$2"),
    ],
    "inputs": [normal(1, 100), weight(100, 100), weight(60, 100)],
}
ACCEPTED = {"delegates": 2, "host_ops": {"atan2": 1}}
# The target and options, and where the constants and the arena then lie.
MODES = {
    "u55 shared": ("u55", {}, "flash", "sram"),
    "u85 stock": ("u85", {}, "sram", "sram"),
    "u65 shared": ("u65", {"memory_mode": "Shared_Sram"}, "dram", "sram"),
    "u65 dedicated": ("u65", {}, "dram", "dram"),
    "u85 unlimited": ("u85", {"memory_mode": "Dedicated_Sram"}, "dram", "dram"),
    "own SRAM": ("u55", {"vela_ini": VENDOR_INI, "memory_mode": "Tight"}, "sram", "sram"),
    "own flash": ("u55", {"vela_ini": VENDOR_INI, "system_config": "Mram"}, "flash", "sram"),
}


@pytest.fixture(scope="module")
def records(client):
    jobs = {
        name: TWO_LAYERS | {"target": target, "options": options, "expect": ACCEPTED}
        for name, (target, options, *_) in MODES.items()
    }
    layer = op("linear", normal(1, 500), weight(500, 500), target="u55")
    budget = {"expect": {"max_sram_bytes": 2**17}}
    jobs["over"] = layer | budget | {"options": {"memory_mode": "Sram_Only"}}
    jobs["under"] = layer | budget | {"options": {"optimise": "Size"}}
    # Its intermediates are larger than the cache of any stock firmware.
    jobs["cached"] = {
        "graph": [
            step("a", "tanh", "$0"),
            step("f", "flip", "$a", [0]),
            step("y", "sub", "$a", "$f"),
        ],
        "inputs": [normal(750, 800)],
        "target": "u85",
        "options": {"memory_mode": "Dedicated_Sram"},
    }
    jobs["stock board"] = op("add", normal(2**20), normal(2**20), target="u85")
    jobs["cosine"] = op("cosine_similarity", normal(8, 33), normal(8, 33), target="u85")
    return run_all(client, jobs)


@pytest.mark.parametrize("name", MODES)
def test_the_program_and_its_buffers_count_beside_the_largest_scratch(client, records, name):
    result, (*_, constants_in, arena_in) = records[name].result, MODES[name]
    assert result.verdict == "pass", result.message
    program = reading.load(client.artifact(records[name], "program.pte"))
    streams = [ethosu.load(delegate.blob) for delegate in program.delegates]
    want = dict.fromkeys(["sram", "dram", "flash"], 0) | {"flash": len(program.data)}
    want[constants_in] = len(program.data)
    want[arena_in] += max(stream.scratch_size for stream in streams)
    want[arena_in] += sum(program.plan.non_const_buffer_sizes)
    (tables,) = (part for part in result.memory.parts if part.name == banks.METHOD_TABLES)
    want[arena_in] += tables.bytes
    got = {kind: getattr(result.performance, f"{kind}_bytes").value for kind in want}
    if arena_in == "dram":
        # Vela rounds up what its commands reach of the cache.
        reached = fast_scratch_of(program)
        assert reached <= got["sram"] < reached + 4096
        want["sram"] = got["sram"]
    assert got == want


def test_weights_in_sram_count_against_its_budget(records):
    assert (outcome(records["over"]), outcome(records["under"])) == ("fail/budget", "pass")


def test_a_cache_without_a_size_is_as_large_as_vela_likes(records):
    result = records["cached"].result
    assert result.verdict == "pass", result.message
    assert result.performance.sram_bytes.value > 512 * 2**10


def test_a_job_that_names_no_mode_has_the_stock_boards_pool(records):
    result = records["stock board"].result
    assert result.verdict == "pass", result.message
    assert result.performance.scratch_bytes.value > 2 * 2**20


@pytest.mark.parametrize(("name", "fits"), [("u85 stock", True), ("stock board", False)])
def test_firmware_for_the_exports_mode_takes_what_fits_its_pool(client, records, name, fits):
    job = Job.parse(records[name].job | {"measure_cycles": True})
    program, memory = (
        reading.load(client.artifact(records[name], "program.pte")),
        memory_of(job, Vela.of(job)),
    )
    kernels = frozenset(program.kernels)
    firmware = Firmware(None, BOARDS[2], 128, memory.system_config, "Sram_Only", kernels, 2**21, 0)
    misfits = list(fvp._misfits(firmware, Launch(job, program, [], {}, memory, None, 0)))
    assert misfits == (
        [] if fits else ["the firmware has less scratch memory than the program needs"]
    )


def test_velas_overrun_of_a_buffer_is_a_failure(records):
    assert outcome(records["cosine"]) == "fail/run"
    assert "overwrites inputs" in records["cosine"].result.message
