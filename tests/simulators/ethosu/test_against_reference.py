"""Vela's streams for random graphs give the bytes that the TOSA reference model gives."""

import itertools
import zlib

import numpy as np
import pytest

from oprig_simulators import ethosu
from oprig_simulators.ethosu.npu import NPUS
from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph, assert_exact
from tests.simulators.ethosu.streams import U55, U65, U85, commands, values_of

EVERY_NPU = [npu.name for npu in NPUS.values()]
WITH_WEIGHTS = (families.convolution, families.depthwise, families.fully_connected)

VENDOR_INI = """
[System_Config.Board]
core_clock=250e6
axi0_port=Sram
axi1_port=Dram
Sram_clock_scale=1.0
Dram_clock_scale=0.1

[Memory_Mode.Small_Cache]
const_mem_area=Axi1
arena_mem_area=Axi1
cache_mem_area=Axi0
arena_cache_size=20000
"""


def check(family, npu, seed, **options):
    graph = Graph([seed, zlib.crc32(npu.encode())])
    return assert_exact(graph, family(graph, "u85" in npu), npu, **options)


def cases():
    for npu in EVERY_NPU:
        for family in families.EVERY_NPU + (families.U85_ONLY if "u85" in npu else ()):
            # Weights are laid out differently on each NPU; the rest hardly is.
            seeds = 5 if npu in (U55, U85) else 3 if family in WITH_WEIGHTS else 1
            for seed in range(seeds):
                yield pytest.param(family, npu, seed, id=f"{family.__name__}-{npu}-{seed}")


@pytest.mark.parametrize(("family", "npu", "seed"), list(cases()))
def test_family(family, npu, seed):
    assert ethosu.load(check(family, npu, seed)).npu == npu


@pytest.mark.parametrize(
    ("npu", "memory_mode"),
    [
        (U55, "Sram_Only"),
        *((npu, mode) for npu in (U65, U85) for mode in ("Sram_Only", "Shared_Sram")),
        (U65, "Dedicated_Sram_512KB"),
        (U85, "Dedicated_Sram_256KB"),
    ],
)
def test_memory_mode(npu, memory_mode):
    check(families.network, npu, 0, memory_mode=memory_mode)


@pytest.mark.parametrize("npu", [U65, U85])
def test_vendor_ini(npu):
    options = {"ini": VENDOR_INI, "system_config": "Board", "memory_mode": "Small_Cache"}
    blob = check(families.network, npu, 0, **options)
    assert 2 in values_of(blob, "DMA0_DST_REGION", "region")


@pytest.mark.parametrize("npu", [U55, U65, U85])
def test_rolling_buffers(npu):
    g = Graph()
    x = g.input([1, 48, 32, 4], "int8")
    for depth in (48, 48, 4):
        weights = g.constant(g.random([depth, 3, 3, x.shape[3]], "int8", (-127, 127)), "int8")
        x = g.rescale(g.convolve("CONV2D", x, weights, pad=[1] * 4), "int8", 1 / 1500)
    blob = assert_exact(g, [x], npu, memory_mode="Shared_Sram", extra_flags=["--optimise=Size"])
    assert any(values_of(blob, "IFM_BASE2", "addr")), "no IFM wraps into a second tile"


def convolve_with(g, weights, size, dtype, macs):
    x = g.input([1, size, size, weights.shape[3]], dtype)
    sums = g.convolve("CONV2D", x, g.constant(weights, "int8"))
    output = g.rescale(sums, dtype, 1 / 3000)
    return assert_exact(g, [output], f"ethos-u85-{macs}", memory_mode="Sram_Only")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("macs", [128, 256, 512, 1024, 2048])
def test_sparse_weights(macs, dtype):
    g = Graph()
    weights = g.random([40, 3, 3, 136], "int8", (-127, 127)) * (np.arange(136) % 4 % 3 == 0)
    blob = convolve_with(g, weights, 10, dtype, macs)
    assert "SPARSE_2_4" in values_of(blob, "WEIGHT_FORMAT", "weight_sparsity")


# With four decoders, Vela takes the fast format only for the smallest palette.
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("macs", "distinct"),
    [*itertools.product([128, 256, 512], [4, 16, 255]), (1024, 4), (2048, 4)],
)
def test_fast_weights(macs, distinct, dtype):
    g = Graph()
    palette = g.rng.permutation(np.arange(-127, 128))[:distinct]
    blob = convolve_with(g, g.rng.choice(palette, [200, 1, 1, 264]), 1, dtype, macs)
    assert "FWD" in values_of(blob, "WEIGHT_FORMAT", "weight_format")


@pytest.mark.parametrize("flag", [False, True])
def test_both_sides_of_a_branch(flag):
    g = Graph()
    outputs = families.condition(g, True)
    g.inputs[0][...] = flag
    blob = assert_exact(g, outputs, U85)
    assert any(command.name == "OP_BRANCH" for command in commands(blob).values())


def test_inputs_are_any_arrays_of_the_right_size_and_stay_unchanged():
    g = Graph()
    x = g.input([4, 6], "int16")
    blob = assert_exact(g, [g.clamp(x, -99, 99)], U55)
    before = g.inputs[0].copy()
    for same in (g.inputs[0].view(np.uint8), np.asfortranarray(g.inputs[0])):
        (output,) = ethosu.run(blob, [same])
        assert output.tobytes() == before.clip(-99, 99).tobytes()
    assert (g.inputs[0] == before).all()
