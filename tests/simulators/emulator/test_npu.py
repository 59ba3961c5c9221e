"""Vela's command streams, started by firmware and run in its memory."""

import re

import numpy as np
import pytest

from oprig_simulators import ethosu, tosa_reference
from tests.simulators.emulator.building import c_array, calling, cases
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import Edited

# Its arguments are the addresses of the stream, the weights, the scratch and the fast scratch.
RUN = """
    char *at[4];
    for (int i = 0; i < 4; i++) at[i] = (char *)strtoul(argv[i], 0, 0);
    memcpy(at[0], stream, sizeof stream);
    memcpy(at[1], weights, sizeof weights);
    for (int turn = 0; turn < 2; turn++) {
        int reachable = (uintptr_t)at[2] >> 24 != 0x38;
        for (int i = 0; reachable && i < sizeof input; i++) at[2][INPUT + i] = input[i] ^ turn;
        if (run_stream(at[0], sizeof stream, (const void **)at + 1, 3)) return 9;
        fwrite(at[2] + OUTPUT, 1, OUTPUT_BYTES, stdout);
    }
    fflush(stdout);
    send("\\4");
    for (;;) {}
"""
PLACES = {
    "stream": 0x7010_0000,
    "weights": 0x7020_0000,
    "scratch": 0x3100_0000,
    "fast": 0x3110_0000,
}


def layers():
    graph = Graph()
    x = graph.input([1, 24, 24, 16], "int8")
    for _ in range(2):
        weights = graph.constant(graph.random([16, 3, 3, 16], "int8", (-127, 127)), "int8")
        x = graph.rescale(graph.convolve("CONV2D", x, weights), "int8", 0.001)
    return graph, [graph.transpose(graph.table(x), [0, 3, 2, 1])]


def network(npu):
    """Returns it compiled, and what it should give for both of the firmware's inputs."""
    graph, outputs = layers()
    tosa, (given,) = graph.serialize(outputs), graph.inputs
    want = b"".join(tosa_reference.run(tosa, [given ^ turn])[0].tobytes() for turn in (0, 1))
    assert len(set(want)) > 100
    return Edited(*layers(), npu), want


def firmware(folder, edited, *flags, **options):
    loaded = ethosu.load(edited.blob)
    (given,), (output,) = loaded.inputs, loaded.outputs
    before = (
        c_array("stream", loaded.command_stream)
        + c_array("weights", loaded.constants)
        + c_array("input", edited.inputs[0].view(np.uint8).tobytes())
        + f"enum {{INPUT = {given.offset}, OUTPUT = {output.offset}}};"
        + f"enum {{OUTPUT_BYTES = {output.nbytes}}};"
    )
    return cases(folder / "firmware.elf", {"run": RUN}, before, *flags, **options)


def placed(**changes):
    return calling("run", *map(hex, (PLACES | changes).values()))


@pytest.fixture(scope="module")
def u55(tmp_path_factory):
    edited, want = network("ethos-u55-128")
    return firmware(tmp_path_factory.mktemp("u55"), edited), want


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-256"])
def test_each_family_gives_the_reference_models_bytes(emulate, tmp_path, npu):
    edited, want = network(npu)
    own = (["-DCORSTONE_320"], {"boot": 0x1100_0000}) if "u85" in npu else ([], {})
    ran = emulate("--target", npu, firmware(tmp_path, edited, *own[0], **own[1]), *placed())
    assert (ran.status, ran.said, ran.out == want) == (0, "", True)


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": 0x2108_0010, "stream": 0x1100_0000},
        {"scratch": 0x7020_4010, "fast": 0x7020_4010},
        {"scratch": 0xD000_0000, "fast": 0},
    ],
    ids=["aliases", "side by side", "far apart"],
)
def test_regions_may_lie_anywhere_that_the_npu_reaches(emulate, u55, changes):
    ran = emulate(u55[0], *placed(**changes))
    assert (ran.status, ran.said, ran.out == u55[1]) == (0, "", True)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"stream": 0x3004_0000}, "the command stream is at 0x30040000, in DTCM, which the NPU"),
        ({"weights": 0x3004_0000}, r"OP_\w+ .*at byte \d+ .* region 0 at 0x30040000, in DTCM"),
        ({"scratch": 0x1004_0000}, r"OP_\w+ .* region 1 at 0x10040000, in ITCM, which the NPU"),
        ({"scratch": 0x3800_0000}, r"OP_\w+ .* in QSPI flash, which is read-only"),
    ],
)
def test_memory_that_the_npu_cannot_reach_is_a_fault(emulate, u55, changes, said):
    ran = emulate(u55[0], *placed(**changes))
    assert ran.status == 1
    assert re.search(f"fault: in NPU job 1, {said}", ran.said), ran.said


@pytest.mark.parametrize(
    ("edit", "status", "said"),
    [
        (
            lambda one: one.set("OP_CONV", 0, OFM_BASE0=2**21 - 16),
            1,
            r"fault: in NPU job 1, OP_CONV at byte \d+ .* in SRAM, which has 2097152 bytes",
        ),
        (lambda one: one.remove("OP_STOP"), 1, "fault: .* ends without OP_STOP"),
        (lambda one: one.splice(0, 0, b"\xff\x03\0\0"), 3, "unsupported: .* opcode 0x03ff"),
    ],
)
def test_a_wrong_stream_is_told_from_one_that_we_do_not_model(
    emulate, tmp_path, edit, status, said
):
    ran = emulate(firmware(tmp_path, edit(network("ethos-u55-128")[0])), *placed())
    assert ran.status == status
    assert re.search(said, ran.said), ran.said
