"""Logs of firmware whose C library has no `%z`, as Debian's has not."""

import pytest

from oprig_simulators.corstone import uart
from oprig_simulators.errors import Exhausted

ERROR = "E [executorch:method.cpp:1] "


def test_a_missing_kernel_is_named_by_the_line_that_is_printed_correctly():
    log = f"{ERROR}kernel 'aten::tanh.out' not found.\n{ERROR}Missing operator: [zd] \n"
    with pytest.raises(uart.MissingKernel, match=r"no kernel aten::tanh\.out$"):
        uart.check(log, 1)


def test_a_full_scratch_pool_is_known_without_its_size():
    with pytest.raises(Exhausted, match="more scratch memory"):
        uart.check(f"{ERROR}Failed to allocate scratch buffer of zu bytes\n", 1)


def test_a_counters_index_is_not_taken_for_its_value():
    log = "ethosu_pmu_cycle_cntr : 12\nethosu_pmu_cntrzd : 0\nEthos-U PMU Events:[ETHOSU_PMU_A]"
    assert uart.counters(log) == uart.Counters(12, {})
