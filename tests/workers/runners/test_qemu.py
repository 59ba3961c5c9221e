"""Jobs and bundles on the emulator, with firmware of our own in place of ExecuTorch's."""

import os

import pytest

from oprig.cli import main
from oprig_simulators import corstone
from oprig_simulators.emulator import installation
from oprig_simulators.errors import Broken, Fault, TimedOut, Unsupported
from tests.serving import outcome, run_all, serving
from tests.simulators.emulator.building import FIRMWARE, build, emulate

IMAGE = {"shape": [1, 4, 8, 8], "uniform": [-1, 1]}
SAMPLES = IMAGE | {"shape": [8, 4, 8, 8]}
WEIGHT = {"shape": [6, 4, 3, 3], "uniform": [-1, 1], "constant": True}
CONV = {
    "op": "conv2d",
    "inputs": [IMAGE, WEIGHT],
    "target": "ethos-u55",
    "quantize": {"io": "quantized"},
}
ON_QEMU = CONV | {"runner": "qemu"}
SELF_TEST = """
#include "delegate.h"
#include "oprig_self_test.h"
static int infer(void *context, const void *const in[], void *const out[], int reset) {
    struct tensors *inputs = block("inputs"), *outputs = block("outputs");
    memcpy(scratch + inputs->each[0].offset, in[0], size_of(inputs->each));
    if (invoke()) return 1;
    memcpy(out[0], scratch + outputs->each[0].offset, size_of(outputs->each));
    ((char *)out[0])[5] ^= FLIP;
    return 0;
}
int main(void) {
    program = (const char *)oprig_program;
    program_size = sizeof oprig_program;
    return oprig_self_test(infer, NULL, send);
}
"""


def stock_build(folder, source):
    home = folder / "arm_semihosting_executor_runner_corstone-300"
    return build(home / "arm_executor_runner", source).parent


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qemu")
    home = stock_build(folder, (FIRMWARE / "runner.c").read_text())
    with serving(folder / "data", workers=1, OPRIG_FIRMWARE_PATH=str(home)) as served:
        yield served


@pytest.fixture(scope="module")
def records(served):
    jobs = {
        "plain": ON_QEMU | {"cross_check": True},
        "again": ON_QEMU,
        "auto": CONV,
        "for an fvp": ON_QEMU | {"expect": {"executed": "firmware"}},
        "cycles": ON_QEMU | {"measure_cycles": True},
        "size": ON_QEMU | {"target": "ethos-u55-256"},
    }
    return run_all(served.client, jobs)


def test_a_job_runs_on_firmware_and_says_that_it_was_emulated(served, records):
    result = records["plain"].result
    assert (result.verdict, result.runner, result.executed) == ("pass", "qemu", "emulated_firmware")
    assert result.cross_check.agrees is True
    assert result.performance.cycles.source == "estimated"
    assert b"Program complete" in served.client.artifact(records["plain"], "uart.txt")


def test_instructions_are_repeatable(records):
    first, second = (records[name].result.performance for name in ("plain", "again"))
    assert first.cpu_instructions.value > first.inference_instructions.value > 0
    assert first.cpu_instructions == second.cpu_instructions
    assert first.inference_instructions == second.inference_instructions


def test_auto_does_not_pick_it(records):
    assert records["auto"].result.runner == "numpy"


@pytest.mark.parametrize("name", ["for an fvp", "cycles", "size"])
def test_it_takes_no_job_that_needs_other_hardware(records, name):
    assert outcome(records[name]) == "error/no_runner"


@pytest.mark.parametrize(
    ("flip", "status", "said"), [(0, 0, b"oprig: PASS"), (1, 4, b"output 0, element 5: got")]
)
def test_a_bundles_self_test_runs_its_command_stream(
    served, capsysbinary, tmp_path, flip, status, said
):
    record = served.client.run(CONV | {"board": "corstone-300", "samples": {"inputs": [SAMPLES]}})
    assert main(["bundle", record.id, "--server", served.url, "--out", str(tmp_path)]) == 0
    sources = [tmp_path / "oprig_bundle.c", tmp_path / "oprig_self_test.c", f"-DFLIP={flip}"]
    ran = emulate(capsysbinary, build(tmp_path / "test.elf", SELF_TEST, *sources))
    assert (ran.status, said in ran.out) == (status, True), ran


@pytest.mark.parametrize(
    ("body", "error", "said"),
    [
        ("WORD(0x50) = WORD(0x12345678);", Fault, "at address 0x12345678.* in main"),
        ("for (;;) {}", TimedOut, "still running"),
        (
            "static int junk[] IN_DDR = {0x3FF}; run_stream(junk, 4, 0, 0);",
            Unsupported,
            "opcode 0x03ff",
        ),
        ('puts("Failed to initialize Ethos-U"); for (;;) {}', Broken, "cannot reach the NPU"),
    ],
    ids=["hard fault", "hang", "not modelled", "no NPU"],
)
def test_the_wrapper_says_who_has_to_act(tmp_path, body, error, said):
    source = f'#include "board.h"\nint main(void) {{ puts("I [executorch:a.c] Go"); {body} }}'
    environment = os.environ | {"OPRIG_FIRMWARE_PATH": str(stock_build(tmp_path, source))}
    (setup,) = installation.find(environment).setups
    limit = 3 if error is TimedOut else 600
    with pytest.raises(error, match=said):
        corstone.run(setup, b"", [b"1"], [1], log=tmp_path / "uart.txt", timeout_s=limit)


def test_without_qemu_a_worker_says_how_to_get_it(tmp_path):
    assert "apt install qemu-system-arm" in installation.find({"PATH": str(tmp_path)}).problem
