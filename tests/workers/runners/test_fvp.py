import pytest

from tests.serving import outcome, run_all, until
from tests.simulators.corstone import stand_in
from tests.simulators.corstone.test_runs import gone

X = {"shape": [1, 2, 3, 4], "uniform": [-1, 1]}
SUB = {"op": "sub.Tensor", "inputs": [X, X], "target": "ethos-u55"}
ON_THE_CPU = {"inputs": [X], "target": "ethos-u55", "quantize": False, "expect": {"delegates": 0}}
U85 = SUB | {"target": "ethos-u85"}
BOARD = "corstone-300"
DEDICATED = "Dedicated_Sram_384KB"


@pytest.fixture(scope="module")
def records(lab):
    image = X | {"layout": "channels_last"}
    weight = {"shape": [5, 2, 2, 2], "uniform": [-1, 1], "constant": True}
    jobs = {
        "plain": SUB | {"cross_check": True},
        "channels_last": {"op": "conv2d", "inputs": [image, weight], "target": "ethos-u85"},
        "two outputs": {"op": "split.Tensor", "inputs": [X, 3, 3], "target": "ethos-u85"},
        "cycles": SUB | {"expect": {"max_cycles": stand_in.CYCLES - 1}},
        "has kernel": ON_THE_CPU | {"op": "relu"},
        "latency": SUB | {"expect": {"max_latency_ms": stand_in.CYCLES / 500e3}},
        "latency elsewhere": SUB
        | {
            "expect": {"max_latency_ms": 9},
            "options": {"system_config": "Ethos_U55_Deep_Embedded"},
        },
        "no cycles": ON_THE_CPU | {"op": "relu", "expect": {"delegates": 0, "max_cycles": 9}},
        "lacks kernel": ON_THE_CPU | {"op": "tanh"},
        "size": SUB | {"target": "ethos-u55-256"},
        "mode": SUB | {"options": {"memory_mode": "Sram_Only"}},
        "pool": U85 | {"options": {"memory_mode": DEDICATED, "arena_cache_size": 2**20}},
        "timing of the mode": U85 | {"measure_cycles": True},
        "timed": U85 | {"measure_cycles": True, "options": {"memory_mode": DEDICATED}},
        "timing": SUB
        | {"measure_cycles": True, "options": {"system_config": "Ethos_U55_Deep_Embedded"}},
        "board": SUB | {"target": "ethos-u65"},
        "named": SUB | {"target": "ethos-u55-256", "runner": "fvp"},
    }
    return run_all(lab.client, jobs)


@pytest.fixture(scope="module")
def compiled(lab, records):
    """A job that costs no compile, for the tests that need one run each."""
    pte = lab.client.artifact(records["plain"], "program.pte")
    return {"program": {"blob": lab.client.upload(pte)}, "inputs": [X, X], "target": "ethos-u55"}


@pytest.mark.parametrize("name", ["plain", "channels_last", "two outputs"])
def test_auto_prefers_the_fvp(lab, records, name):
    result = records[name].result
    assert (result.verdict, result.runner, result.executed) == ("pass", "fvp", "firmware")
    assert b"Program complete" in lab.client.artifact(records[name], "uart.txt")
    assert result.performance.cycles.source == "estimated"


def test_a_budget_is_held_against_measured_cycles(records):
    record = records["cycles"]
    performance = record.result.performance
    assert outcome(record) == "fail/budget"
    assert (performance.cycles.value, performance.cycles.source) == (stand_in.CYCLES, "measured")
    # The firmware's cycle counter does not run while the NPU is idle.
    assert performance.npu_cycles.value == stand_in.CYCLES


def test_measured_cycles_replace_the_estimate_in_the_latency(records):
    result = records["latency"].result
    assert result.performance.npu_ms == pytest.approx(stand_in.CYCLES / 500e3)
    assert result.speed.low_ms > result.performance.npu_ms
    # The CPU's part alone takes it over the budget.
    assert (outcome(records["latency"]), result.checks.speed) == ("fail/budget", False)


def test_a_latency_is_estimated_where_the_firmware_has_another_timing(records):
    result = records["latency elsewhere"].result
    assert (result.runner, result.checks.speed) == ("fvp", True)
    assert result.performance.cycles.source == "estimated"


def test_cycles_are_measured_in_the_firmwares_own_mode(records):
    assert records["timed"].result.performance.cycles.source == "measured"


def test_a_cycle_budget_does_not_pass_because_the_npu_was_never_used(records):
    assert outcome(records["no cycles"]) == "error/unsupported"


def test_the_firmware_with_the_kernel_is_chosen(records):
    result = records["has kernel"].result
    assert (result.verdict, result.runner) == ("pass", "fvp")
    assert any("portable-ops_corstone-300" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lacks kernel", "has no kernel aten::tanh.out"),
        ("size", "is for ethos-u55-128, not ethos-u55-256"),
        ("mode", "is Shared_Sram, not Sram_Only"),
        ("pool", "less scratch memory"),
        ("timing", "has the timing of Ethos_U55_High_End_Embedded"),
        ("timing of the mode", f"has the timing of {DEDICATED}, not Sram_Only"),
        ("board", "FVP_Corstone_SSE-300_Ethos-U65 is not here"),
    ],
)
def test_auto_falls_back_to_numpy_and_says_why(records, name, reason):
    result = records[name].result
    assert (result.verdict, result.runner) == ("pass", "numpy")
    assert any(reason in note for note in result.notes), result.notes


def test_a_named_fvp_is_never_swapped(records):
    assert outcome(records["named"]) == "error/no_runner"


def test_a_cross_check_fails_for_one_bit(lab, records):
    assert records["plain"].result.cross_check.agrees is True
    with lab.checkout.told(BOARD, trouble="low_bit"):
        result = lab.client.run(SUB | {"cross_check": True}).result
    assert (result.verdict, result.findings[-1].kind) == ("fail", "cross_check")
    assert (result.cross_check.agrees, result.cross_check.differing_elements) == (False, 1)


def test_the_verdict_is_on_what_the_board_gave(lab):
    with lab.checkout.told(BOARD, trouble="zeros", once=True):
        record = lab.client.run(SUB)
    assert (outcome(record), record.result.blame) == ("fail/mismatch", "after_lowering")


@pytest.mark.parametrize(
    ("orders", "expected", "attempts"),
    [
        ({"scratch_pool": 16}, "xfail/budget", 1),
        ({"trouble": "npu_error", "once": True}, "xfail/run", 1),
        ({"trouble": "time_limit", "once": True}, "xfail/timeout", 1),
        ({"kernels": []}, "error/no_runner", 1),
        ({"trouble": "no_launch"}, "error/lab", 3),
        ({"trouble": "npu_error"}, "error/lab", 3),
    ],
    ids=str,
)
def test_only_the_programs_faults_count_as_failures(lab, compiled, orders, expected, attempts):
    with lab.checkout.told(BOARD, **orders):
        record = lab.client.run(compiled | {"xfail": "any failure"})
    lab.wait_until_mended()
    assert (outcome(record), len(record.attempts)) == (expected, attempts)
    assert "uart.txt" in record.result.artifacts


def test_a_cancel_ends_the_fvp(lab, compiled):
    earlier = len(lab.checkout.calls(BOARD))
    with lab.checkout.told(BOARD, trouble="deaf", company=True):
        record = lab.client.submit(compiled)
        (call,) = until(lambda: lab.checkout.calls(BOARD)[earlier:], "the FVP to start")
    lab.client.cancel(record)
    until(lambda: all(map(gone, call["pids"])), "the FVP's processes to end")
