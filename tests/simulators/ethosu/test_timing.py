"""The cycles of a command stream, estimated without running it."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from oprig_simulators import SimulatorError, ethosu
from oprig_simulators.ethosu import timing
from oprig_simulators.ethosu.timing import waste
from oprig_simulators.ethosu.timing.costs import Cost
from oprig_simulators.ethosu.timing.timeline import Timeline
from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U65, U85, Edited

SRAM = timing.Memory("sram", 8, 32, 32, 32, 8, 8)
FLASH = timing.Memory("flash", 1, 128, 64, 0, 2, 1)
REGIONS = FLASH, SRAM, SRAM


def network(family, npu):
    g = Graph(1)
    return ethosu.load(Edited(g, family(g, npu == U85), npu).blob)


def estimate(one, regions=REGIONS):
    return timing.estimate(one.hardware, one.command_stream, regions)


@pytest.mark.parametrize(
    ("family", "npu"),
    [
        *((family, npu) for family in families.EVERY_NPU for npu in (U55, U65, U85)),
        *((family, U85) for family in families.U85_ONLY),
    ],
)
def test_any_stream_has_cycles_that_a_slower_memory_never_lowers(family, npu):
    one = network(family, npu)
    timed = estimate(one)
    assert sum(layer.cycles for layer in timed.layers) <= timed.cycles + 1
    assert timed.has_loop == (family is families.loop)
    slow = [replace(memory, bytes_per_cycle=memory.bytes_per_cycle / 64) for memory in REGIONS]
    assert estimate(one, slow).cycles > timed.cycles


def test_a_damaged_stream_gives_an_estimate_or_one_of_our_errors():
    rng, estimated = np.random.default_rng(0), 0
    for one in (network(families.network, npu) for npu in (U55, U85)):
        for _ in range(100):
            stream = bytearray(one.command_stream)
            stream[rng.integers(len(stream))] ^= 1 << rng.integers(8)
            with contextlib.suppress(SimulatorError):
                for layer in timing.estimate(one.hardware, bytes(stream), REGIONS).layers:
                    waste.padded_channels(one.hardware, layer)
                    waste.hidden_dilation(one.hardware, layer, one.constants)
                estimated += 1
    assert estimated > 50


@pytest.mark.parametrize(("compute", "waits"), [(1500, 0), (400, 600)])
def test_weights_come_from_flash_while_the_operation_before_computes(compute, waits):
    timeline = Timeline(network(families.tables, U55).hardware)
    operation = Cost(compute, {}, {}, pipeline=0)
    timeline.operate(operation, overlaps=True, times=1)
    timeline.transfer(Cost(0, {FLASH: 1000}, {FLASH: 1000}, pipeline=0))
    timeline.wait_for_transfers(0)
    computing, waiting = timeline.operate(operation, overlaps=True, times=1)
    assert (computing, sum(waiting.values())) == (compute, waits)
    assert timeline.end == 2 * compute + waits


def test_a_transfer_and_an_operation_share_a_memory():
    timeline = Timeline(network(families.tables, U55).hardware)
    timeline.transfer(Cost(0, {SRAM: 300}, {SRAM: 300}, pipeline=0))
    cost = Cost(500, {SRAM: 400}, {SRAM: 400}, pipeline=0)
    assert timeline.operate(cost, overlaps=True, times=1) == (500, {"sram": 200})
