"""Whole jobs, through the agent on the host. Its NPU is the simulator, and counts fixed cycles."""

import hashlib
import io

import numpy as np
import pytest

from oprig.job.known import KNOWN_JOB
from oprig_simulators import ethosu
from oprig_workers.runners.registry import BUILT_IN, find_runners
from tests.workers import tflite_models
from tests.workers.hardware.bench import BUS_FAULT, CYCLES, DONE, Bench, Noise, simulate
from tests.workers.in_process import result_of

SUB = KNOWN_JOB | {"target": "ethos-u55", "runner": "board"}


def blob(blobs, data):
    if isinstance(data, np.ndarray):
        np.save(file := io.BytesIO(), data)
        data = file.getvalue()
    blobs[digest := hashlib.sha256(data).hexdigest()] = data
    return digest


def tflite(board, model, samples=None, ordered=False, known=None, **fields):
    blobs = {}
    job = {"program": {"blob": blob(blobs, model), "format": "tflite"}, "target": "ethos-u55"}
    job |= {"runner": "board", "expect": {"delegates": "any"}, "cross_check": not ordered}
    if samples is not None:
        given = {"blob": blob(blobs, samples), "shape": list(samples.shape), "dtype": "int8"}
        job["samples"] = {"inputs": [given], "ordered": ordered}
    return result_of(job | fields, blobs, known or board.known())


def pictures(count, shape=(1, 6, 6, 3)):
    return np.random.default_rng(0).integers(-128, 128, (count, *shape), np.int8)


def said(result):
    return f"{result.verdict}/{result.cause}: {result.message}"


def test_a_pte_runs_on_the_npu_and_says_what_the_host_did(board):
    result = result_of(SUB | {"cross_check": True}, board=board.known())
    assert (result.verdict, result.executed, board.runs) == ("pass", "silicon", 1), said(result)
    assert result.cross_check.agrees
    assert result.performance.cycles.model_dump() == {"value": CYCLES, "source": "measured"}
    assert result.performance.npu_cycles.value == CYCLES // 2
    assert "on the worker's host, and not on the board: quantized_dec" in " ".join(result.notes)


def test_a_tflites_streams_share_the_boards_arena_and_their_cycles_add_up(board):
    result = tflite(board, tflite_models.split_by("SIN"))
    assert (result.verdict, result.cross_check.agrees) == ("pass", True), said(result)
    assert (board.runs, result.performance.cycles.value) == (2, 2 * CYCLES)


@pytest.mark.parametrize("ordered", [False, True])
def test_state_is_kept_only_between_ordered_samples(board, ordered):
    samples = pictures(5, (1, 4)) // 8
    result = tflite(board, tflite_models.accumulator(), samples, ordered)
    assert (result.verdict, result.samples.count, board.runs) == ("pass", 5, 5), said(result)


def test_a_data_set_loads_the_program_once_and_a_later_job_not_at_all(board):
    model, sent = tflite_models.split_by("SIN"), []
    for _ in range(2):
        notes = " ".join(tflite(board, model, pictures(4)).notes)
        sent.append(int(notes.split("It was sent ")[1].split()[0].replace(",", "")))
    assert sent[0] > 1000
    assert sent[1] == 0


def test_outputs_of_an_earlier_run_cannot_pass_for_new_ones(board):
    assert tflite(board, tflite_models.classifier()).verdict == "pass"
    board.npu = lambda *parts: (DONE, parts[2])
    assert tflite(board, tflite_models.classifier(), cross_check=False).cause == "mismatch"


def test_a_fault_of_the_npu_fails_the_run(board):
    board.npu = lambda *parts: (BUS_FAULT, b"")
    assert said(tflite(board, tflite_models.classifier())) == (
        "fail/run: the NPU reports a bus fault (STATUS 0x4), having read 64 bytes of its commands"
    )


def test_a_program_that_is_too_large_is_over_its_budget(agent):
    with Bench(agent, arena=1024) as board:
        result = tflite(board, tflite_models.classifier(side=32))
    assert (result.verdict, result.cause, result.checks.fit) == ("fail", "budget", False)
    assert "but the arena of host" in result.message


@pytest.mark.parametrize("runner", ["board", "acme.kit"])
def test_a_read_of_unwritten_memory_fails_though_no_board_notices(board, monkeypatch, runner):
    """An input is put in the wrong place. The plug-in would give the right numbers anyway."""
    monkeypatch.setitem(BUILT_IN, "acme.kit", BUILT_IN["tosa"])
    monkeypatch.setattr("tests.workers.in_process.runners", find_runners)
    load = ethosu.load

    def without_first_input(blob):
        network = load(blob)
        first, second = network.inputs
        moved = type(first)(first.shape, first.element_size, second.offset)
        return type(network)(**vars(network) | {"inputs": (moved, second)})

    for module in ("oprig_simulators.ethosu", "oprig_simulators.ethosu.loaded"):
        monkeypatch.setattr(f"{module}.load", without_first_input)
    result = result_of(SUB | {"runner": runner}, board=board.known())
    assert (result.cause, board.runs) == ("run", 0)
    assert "which nothing wrote" in result.message


@pytest.mark.parametrize(
    ("silicon", "fields", "expected"),
    [
        (True, {"expect": {"max_cycles": CYCLES}}, "pass/None"),
        (True, {"expect": {"max_cycles": CYCLES - 1}}, "fail/budget: 1,000 cycles (measured)"),
        (
            True,
            {"expect": {"max_latency_ms": 99}, "options": {"memory_mode": "Sram_Only"}},
            "error/no_runner: no runner `board`: the board holds the weights in flash, and the job",
        ),
        (False, {"measure_cycles": True}, "error/no_runner"),
        (False, {"expect": {"executed": "silicon"}}, "error/no_runner"),
        (True, {"target": "ethos-u55-64"}, "error/no_runner"),
    ],
)
def test_a_board_takes_only_what_it_can_answer(agent, silicon, fields, expected):
    with Bench(agent, silicon=silicon) as board:
        assert said(tflite(board, tflite_models.classifier(), **fields)).startswith(expected)


def test_an_emulated_board_measures_nothing_whatever_it_counts(agent):
    with Bench(agent, silicon=False) as board:
        result = tflite(board, tflite_models.classifier())
    assert (result.executed, result.performance.cycles.source) == ("emulated_firmware", "estimated")


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_resets_in_mid_job_change_no_verdict(board, quick_resends, seed):
    known, rng = board.known(), np.random.default_rng(seed)
    board.line = Noise(seed, 0.002)
    board.reset_at = sorted(rng.integers(200, 7000, 2).tolist())
    result = tflite(board, tflite_models.split_by("SIN"), pictures(8), known=known)
    assert (result.verdict, result.cross_check.agrees, board.boots) == ("pass", True, 3), said(
        result
    )
    assert result.performance.cycles.value == 2 * CYCLES


def test_a_wrong_npu_is_still_caught_over_a_noisy_line(board, quick_resends):
    def off_by_one(*parts):
        status, scratch = simulate(*parts)
        return status, (np.frombuffer(scratch, "u1") + 9).tobytes()

    known = board.known()
    board.line, board.npu = Noise(0, 0.002), off_by_one
    result = tflite(board, tflite_models.classifier(), known=known, cross_check=False)
    assert result.cause == "mismatch"


@pytest.mark.parametrize("fault", ["goes silent", "keeps restarting"])
def test_a_board_that_breaks_in_mid_job_is_the_labs_fault(board, impatient, fault):
    known = board.known()
    if fault == "goes silent":
        board.line = lambda data: data if board.runs < 3 else b""
    else:
        board.reset_at = list(range(1000, 100_000, 1500))
    result = tflite(board, tflite_models.split_by("SIN"), pictures(4), known=known)
    assert said(result).startswith(f"error/lab: the board at {board.url} does not work")


def test_a_slow_line_is_not_the_models_fault(board, monkeypatch):
    known = board.known()
    board.line = lambda data: b""
    monkeypatch.setattr("oprig_workers.runners.board.MARGIN_S", 600)
    result = tflite(board, tflite_models.classifier(), known=known)
    assert said(result).startswith("error/internal: oprig itself ran out of time")
