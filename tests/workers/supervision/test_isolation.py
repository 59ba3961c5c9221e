"""Whatever the real toolchain's process does costs its own job and no more."""

import signal
from pathlib import Path

import psutil
import pytest

from oprig_workers.toolchains.toolchain import explain_death
from tests.jobs import FILL, normal, op
from tests.serving import outcome, run_all, serving, until

PLUG_IN = {"PYTHONPATH": str(Path(__file__).parent / "misbehaving")}


def misbehaving(**labels):
    return op("neg", normal(2), runner="test.misbehaving", labels=labels)


def hanging(pids):
    """The toolchain's process, and a tool that it started."""
    text = until(lambda: pids.exists() and pids.read_text(), "the job to hang")
    return [psutil.Process(int(pid)) for pid in text.split()]


def all_gone(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_a_crash_an_exit_and_a_hang_each_fail_their_own_job(tmp_path):
    jobs = {
        "segfault": misbehaving(do="segfault"),
        "exit": misbehaving(do="exit"),
        "hang": misbehaving(do="hang", pids=str(tmp_path / "pids")) | {"timeout_s": 8},
        "bystander": misbehaving(),
    }
    with serving(tmp_path / "data", workers=2, **PLUG_IN) as served:
        records = run_all(served.client, jobs)
        assert b"misbehaving_runner.py" in served.client.artifact(records["segfault"], "log.txt")
    assert list(map(outcome, records.values())) == ["fail/run", "fail/run", "fail/timeout", "pass"]
    assert "killed by SIGSEGV" in records["segfault"].result.message
    assert "exited with status 0" in records["exit"].result.message
    # What was found before the crash is kept.
    assert records["segfault"].result.delegation.count == 1
    assert "program.pte" in records["segfault"].result.artifacts
    assert {len(record.attempts) for record in records.values()} == {1}


def test_a_killed_service_leaves_no_process_and_loses_no_job(tmp_path):
    pids, mended = tmp_path / "pids", tmp_path / "mended"
    job = misbehaving(do="hang", pids=str(pids), unless=str(mended))
    with serving(tmp_path / "data", workers=1, **PLUG_IN) as served:
        run = served.client.submit_run([FILL, job, FILL])
        company = hanging(pids)
        family = psutil.Process(served.process.pid).children(recursive=True)
        assert set(company) < set(family)
        served.process.kill()
        until(lambda: all_gone(family), "every process to end")
    mended.touch()
    with serving(tmp_path / "data", workers=1, **PLUG_IN) as served:
        records = served.client.wait(run).jobs
        assert list(map(outcome, records)) == ["pass"] * 3
        tried = [[attempt.outcome for attempt in record.attempts] for record in records]
        assert tried == [["reported"], ["interrupted", "reported"], ["reported"]]

        pids.unlink()
        unwanted = served.client.submit(misbehaving(do="hang", pids=str(pids)))
        company = hanging(pids)
        served.client.cancel(unwanted)
        until(lambda: all_gone(company), "the cancelled job's processes to end")


def test_a_toolchain_that_does_not_load_is_never_a_pass(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    with serving(tmp_path / "data", workers=1, PYTHONPATH=str(tmp_path)) as served:
        record = served.client.run(FILL | {"xfail": "any failure"})
    assert outcome(record) == "error/no_runner"
    assert "no torch here" in record.result.message


@pytest.mark.parametrize(
    ("status", "stage", "cause"),
    [
        (-signal.SIGSEGV, "compile", "compile"),
        (1, "quantize", "compile"),
        (-signal.SIGFPE, "reference", "invalid_job"),
        (-signal.SIGABRT, "judge", "internal"),
        (-signal.SIGKILL, "run", "lab"),
    ],
)
def test_a_death_is_blamed_by_its_stage(status, stage, cause):
    assert explain_death(status, stage, "").cause == cause
