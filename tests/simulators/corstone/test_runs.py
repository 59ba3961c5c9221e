import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from oprig_simulators import corstone
from oprig_simulators.errors import Broken, Exhausted, Fault, TimedOut, Unsupported
from tests.serving import until
from tests.simulators.corstone import stand_in

U55, BOARD = "ethos-u55-128", "corstone-300"


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_board_gives_what_the_numpy_runner_gave_and_leaves_only_its_log(setup, samples, tmp_path):
    sample, folder = samples[setup.firmware.npu], tmp_path / "the run"
    folder.mkdir()
    outcome = sample.run(setup, folder, workspace=folder)
    assert outcome == corstone.FvpOutcome([sample.output], counters=None)
    assert [path.name for path in folder.iterdir()] == ["uart.txt"]
    assert "Program complete, exiting." in (folder / "uart.txt").read_text()


def test_counters_are_read_by_name(setup, samples, tmp_path):
    counters = samples[setup.firmware.npu].run(setup, tmp_path, count_cycles=True).counters
    assert counters.cycles > 0
    assert "NPU_IDLE" in counters.events
    assert f"ethosu_pmu_cycle_cntr : {counters.cycles} " in (tmp_path / "uart.txt").read_text()


def test_fast_mode_is_off_for_cycles(stand_ins, samples, tmp_path):
    npu = "ethos-u85-128"
    counters = samples[npu].run(stand_ins[npu], tmp_path, count_cycles=True).counters
    assert (counters.cycles, counters.events["NPU_IDLE"]) == (stand_in.CYCLES, stand_in.IDLE_CYCLES)


@pytest.mark.parametrize(
    ("orders", "error", "message"),
    [
        ({"method_pool": 100}, Exhausted, r"\d+ bytes were requested, and 100 are left"),
        ({"scratch_pool": 16}, Exhausted, r"needs \d+ bytes of scratch.*the firmware has 16$"),
        ({"kernels": []}, corstone.MissingKernel, "no kernel quantized_decomposed::quantize_per"),
        ({"trouble": "npu_error"}, Fault, "the NPU stopped with error -1"),
        ({"trouble": "kernel_refusal"}, Fault, "tensors_have_same_dtype"),
        ({"trouble": "time_limit"}, TimedOut, "still running"),
        ({"trouble": "no_launch"}, Broken, "before the firmware started.*executable stack"),
        ({"trouble": "no_files"}, Broken, "semihosting does not work"),
        ({"trouble": "crash"}, Broken, r"died \(Killed\)"),
        ({"trouble": "flood"}, Broken, "printed more than"),
        ({"trouble": "no_closing_line"}, Broken, "before the firmware had finished"),
        ({"trouble": "no_output"}, Broken, "did not write output 0"),
        ({"trouble": "short_output"}, Broken, "95 bytes of output 0, not 96"),
        ({"trouble": "stray_error"}, Broken, "in doubt: Something"),
        ({"trouble": "no_counters"}, Broken, "counted none"),
    ],
    ids=str,
)
def test_each_failure_has_its_cause(checkout, stand_ins, samples, tmp_path, orders, error, message):
    with checkout.told(BOARD, **orders), pytest.raises(error, match=message):
        samples[U55].run(stand_ins[U55], tmp_path, count_cycles=True)


def test_the_wrong_npu_is_the_labs_fault_though_the_npu_reports_an_error(setup, samples, tmp_path):
    other_size = dataclasses.replace(setup.firmware, macs=2 * setup.firmware.macs)
    with pytest.raises(Broken, match="NPU config mismatch"):
        samples[setup.firmware.npu].run(dataclasses.replace(setup, firmware=other_size), tmp_path)


@pytest.mark.parametrize(
    ("trouble", "timeout_s", "error", "message"),
    [
        # With an hour to spare, only the fault's line in the log can end this one.
        ("hard_fault", 3600, Fault, "Hard fault. irq=-13"),
        ("deaf", 4, TimedOut, "still running"),
        ("no_boot", 4, Broken, "ran out of time before the firmware started"),
    ],
)
def test_a_hung_fvp_is_killed_with_all_that_it_started(
    checkout, stand_ins, samples, tmp_path, trouble, timeout_s, error, message
):
    with checkout.told(BOARD, trouble=trouble, company=True), pytest.raises(error, match=message):
        samples[U55].run(stand_ins[U55], tmp_path, timeout_s)
    (call,) = checkout.calls(BOARD)
    assert len(call["pids"]) == 2
    until(lambda: all(map(gone, call["pids"])), "the FVP's processes to end")


def test_an_fvp_that_stays_after_the_closing_line_has_still_run(
    checkout, stand_ins, samples, tmp_path
):
    with checkout.told(BOARD, trouble="no_exit"):
        assert samples[U55].run(stand_ins[U55], tmp_path, 3600).outputs == [samples[U55].output]


def test_an_earlier_runs_output_is_never_taken(checkout, stand_ins, samples, tmp_path):
    samples[U55].run(stand_ins[U55], tmp_path, workspace=tmp_path)
    with checkout.told(BOARD, trouble="no_output"), pytest.raises(Broken, match="did not write"):
        samples[U55].run(stand_ins[U55], tmp_path, workspace=tmp_path)


def test_runs_side_by_side_share_no_directory_or_port(checkout, stand_ins, samples, tmp_path):
    sample, folders = samples[U55], [tmp_path / name for name in "abc"]

    def run(folder):
        folder.mkdir()
        return sample.run(stand_ins[U55], folder, workspace=tmp_path).outputs

    # None goes on until all have started.
    with checkout.told(BOARD, wait_for_calls=3), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, folders)) == [[sample.output]] * 3
    words = "\n".join(word for call in checkout.calls(BOARD) for word in call["words"])
    logs = "".join((folder / "uart.txt").read_text() for folder in folders)
    asked = set(re.findall(r"start_port=(\d+)", words))
    assert len(asked) == 12
    assert set(re.findall(r"on port (\d+)", logs)) == asked
    assert len(set(re.findall(r"semihosting-cwd=(.+)", words))) == 3


def test_an_fvp_that_has_gone_is_the_labs_fault(stand_ins, samples, tmp_path):
    stand_ins[U55].executable.unlink()
    with pytest.raises(Broken, match="does not start"):
        samples[U55].run(stand_ins[U55], tmp_path)


@pytest.mark.parametrize("count", [0, 21])
def test_inputs_that_the_command_line_cannot_hold_are_refused(stand_ins, tmp_path, count):
    with pytest.raises(Unsupported, match="1 to 20 inputs"):
        corstone.run(stand_ins[U55], b"", [b"x"] * count, [], log=tmp_path / "log", timeout_s=9)
