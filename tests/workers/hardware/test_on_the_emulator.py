"""The way of a user with no board: `oprig board simulate`, and a service that is given its URL."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from oprig.cli import doctor, main
from oprig.job.known import KNOWN_JOB
from oprig_workers.hardware.connection import Connection
from oprig_workers.hardware.description import Address
from oprig_workers.hardware.errors import NpuError
from oprig_workers.hardware.layout import Stream, lay_out
from oprig_workers.hardware.stored import stored_program
from tests.serving import OPRIG, outcome, serving, until
from tests.workers import tflite_models
from tests.workers.hardware.bench import DONE, Bench, simulate

SUB = KNOWN_JOB | {"target": "ethos-u55-64", "runner": "board", "cross_check": True}


@contextmanager
def simulated(target, port=0):
    command = [*OPRIG, "board", "simulate", "--target", target, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def emulated():
    with simulated("ethos-u55-64") as process:
        yield process


@pytest.fixture(scope="module")
def lab(emulated, agent, tmp_path_factory):
    """Its second board is the agent on the host, which says that it is silicon."""
    with Bench(agent) as other:
        flags = "--board", emulated.url, "--board", other.url
        with serving(tmp_path_factory.mktemp("data"), *flags, workers=1) as served:
            served.on_the_host = other
            until(served.client.workers, "the worker")
            yield served


def test_a_pte_and_a_tflite_run_and_never_pass_for_silicon(lab):
    program = {"blob": lab.client.upload(tflite_models.split_by("SIN"))}
    place = {name: SUB[name] for name in ("target", "runner", "cross_check")}
    for job in (SUB, place | {"program": program, "expect": {"delegates": "any"}}):
        result = lab.client.run(job).result
        assert (result.verdict, result.executed) == ("pass", "emulated_firmware"), result.message
        assert (result.cross_check.agrees, result.performance.cycles.source) == (True, "estimated")
    assert outcome(lab.client.run(SUB | {"expect": {"executed": "silicon"}})) == "error/no_runner"
    assert lab.client.run(SUB | {"runner": "auto"}).result.runner == "numpy"


def test_compare_reports_bits_and_cycles_and_finds_a_board_that_differs(lab, tmp_path, capsys):
    (suite := tmp_path / "suite.yaml").write_text(
        "name: a|b\nop: abs\ninputs: [{shape: [9], uniform: [-1, 1]}]\n"
        "target: [tosa, u55-64, u55-128, u85]"
    )
    report = tmp_path / "report.md"
    command = ["board", "compare", str(suite), "--server", lab.url, "--report", str(report)]
    assert main(command) == 0
    for text in (capsys.readouterr().out, report.read_text()):
        assert "The same bit for bit: 2 of 2 jobs" in text
        assert "times the estimate at the median of 1 job" in text
        assert "For 1 job, the board was emulated" in text
    assert "| ` a\\|b ` | ` ethos-u55-64 ` | ` the same ` |  | ` " in report.read_text()
    assert "| ` ethos-u55-128 ` | ` the same ` | ` 1,000 ` | ` " in report.read_text()

    def right_only_for_the_stored_program(payload, *regions):
        status, scratch = simulate(payload, *regions)
        is_stored = payload == stored_program("ethos-u55-128").stream.payload
        return status, scratch if is_stored else bytes(byte ^ 1 for byte in scratch)

    lab.on_the_host.npu = right_only_for_the_stored_program
    assert main(command) == 1
    assert "board and numpy differ in 9 of 9 elements" in report.read_text()


def test_wrong_numbers_of_a_board_that_breaks_during_a_job_are_not_the_models(lab):
    board = lab.on_the_host
    stored = stored_program("ethos-u55-128").stream.payload

    def breaks_at_a_job(payload, *regions):
        if payload != stored:
            board.npu = lambda *parts: (DONE, parts[2])
        return (simulate if payload == stored else board.npu)(payload, *regions)

    board.npu = breaks_at_a_job
    record = lab.client.run(SUB | {"target": "ethos-u55-128"})
    board.npu = simulate
    assert outcome(record) == "error/lab"
    assert "does not work after the job" in record.attempts[0].message
    until(lambda: "is out of service" not in str(lab.client.workers()), "it to be back")


def test_doctor_tries_a_board_on_its_own_npu(lab):
    boards = {one.name: one.runners[0] for one in lab.client.targets() if one.macs}
    assert (boards["ethos-u55"].name, boards["ethos-u55"].available) == ("board", True)
    assert "it is there for ethos-u55-128, ethos-u55-64" in boards["ethos-u85"].reason
    job = doctor._known_job(lab.client, "ethos-u55", boards["ethos-u55"])
    record = lab.client.run(doctor._on_own_npu(job, ["ethos-u85-256", "ethos-u55-64"]))
    assert (record.target, record.result.cross_check.agrees) == ("ethos-u55-64", True)


def test_a_board_that_is_unplugged_is_the_labs_fault_and_comes_back(lab, emulated):
    assert outcome(lab.client.run(SUB)) == "pass"
    emulated.terminate()
    emulated.wait()
    record = lab.client.run(SUB)
    assert outcome(record) == "error/lab"
    assert "its port does not open" in record.result.message
    until(lambda: "is out of service" in str(lab.client.workers()), "the board to be withdrawn")
    with simulated("ethos-u55-64", emulated.url.rpartition(":")[2]):
        until(lambda: "is out of service" not in str(lab.client.workers()), "it to be back")
        assert outcome(lab.client.run(SUB)) == "pass"


def test_the_emulators_npu_reports_a_fault_and_a_signal_resets_the_board():
    good = stored_program("ethos-u85-256").stream
    # It ends without OP_STOP.
    bad = Stream(good.payload[:-4] + good.payload[32:36], good.weights, good.scratch_size)
    with simulated("ethos-u85-256") as board:
        connection = Connection(Address(url=board.url, baud=10**6), deadline=float("inf"))
        session, _ = connection.check(booting_s=60)
        layout = lay_out([bad], session.identity)
        session.load(layout.place, layout.image)
        with pytest.raises(NpuError, match="the NPU reports a fault"):
            session.run(layout.regions[bad])
        assert connection.check()[0].load(layout.place, layout.image) == 0
        board.send_signal(signal.SIGUSR1)
        until(lambda: connection.check(booting_s=60)[0].load(layout.place, layout.image), "a reset")
        connection.close()
