"""What the supervisor blames on a job, and what on the lab."""

import signal
import time
from contextlib import closing
from pathlib import Path
from threading import Event

import psutil
import pytest

from oprig import Client
from oprig.hosting.memory import job_limit_mib, usable_mib, usual_workers
from oprig.job.limits import Limits
from oprig_workers.messages.progress import JobRequest
from oprig_workers.toolchains import child_process, toolchain
from tests.jobs import COSH
from tests.serving import PATIENCE_S, ROOT, outcome, until
from tools.lab.processes import Lab


@pytest.fixture(scope="module")
def staffed(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("staffed")) as lab:
        # With Redis named, a worker needs no token.
        api = lab.api(f"--redis={lab.redis().url}", "--lease-s=600")
        yield Client(api.url), psutil.Process(lab.worker(api).popen.pid)


def paused_job(staffed, gate, whom, seconds, **labels):
    """Run a job that has a second, and pause the worker or its toolchain in the middle of it."""
    client, worker = staffed
    begun = Path(f"{gate}.begun")
    labels |= {"until": str(gate), "begun": str(begun)}
    job = client.submit(COSH | {"timeout_s": 1, "labels": labels})
    until(begun.exists)
    processes = {"worker": [worker], "toolchain": worker.children()}
    paused = [process for name in whom for process in processes[name]]
    for process in paused:
        process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    for process in paused:
        process.send_signal(signal.SIGCONT)
    # The supervisor has a look before the job can end.
    time.sleep(0.15)
    gate.touch()
    return client.wait(job, timeout_s=PATIENCE_S)


@pytest.mark.parametrize("whom", [["worker", "toolchain"], ["toolchain"]])
def test_a_pause_does_not_count_against_a_job(staffed, tmp_path, whom):
    assert outcome(paused_job(staffed, tmp_path / "gate", whom, 1.2)) == "pass"


def test_a_tool_that_ran_out_of_time_during_a_pause_is_tried_again(staffed, tmp_path):
    record = paused_job(staffed, tmp_path / "gate", ["worker"], 1, find="timeout")
    assert [attempt.outcome for attempt in record.attempts] == ["lab", "reported"]
    assert "paused" in record.attempts[0].message
    # Undisturbed, it runs out of time again.
    assert outcome(record) == "fail/timeout"


def test_a_toolchain_that_stays_stopped_is_the_labs_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(child_process, "MODULE", "tools.lab.stand_in")
    monkeypatch.setattr(toolchain, "LONGEST_STOP_S", 0.5)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    before = psutil.Process().children()
    with closing(toolchain.Toolchain(tmp_path, 8192)) as warm, warm.job_folder.in_use():
        warm.warm_up()
        order = JobRequest(job=COSH, limits=Limits(), offers=warm.loaded.offers)
        (process,) = set(psutil.Process().children()) - set(before)
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)
        assert [found.cause for found in warm.run(order, 0.2, Event()).findings] == ["lab"]


def test_a_toolchain_that_talks_nonsense_costs_one_job(staffed):
    client, worker = staffed
    assert outcome(client.run(COSH | {"labels": {"babble": "yes"}})) == "error/internal"
    assert (outcome(client.run(COSH)), worker.is_running()) == ("pass", True)


def test_memory_that_is_refused_is_the_jobs_own_fault():
    # Late, as it loads the toolchain, which no other test here needs.
    from oprig_workers.toolchains.child.loop import explain_error

    assert explain_error(MemoryError(), "judge").cause == "invalid_job"
    assert explain_error(OSError("no room"), "judge").cause == "lab"


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 300 * 2**20}),
        ("0::/", {"memory.max": 300 * 2**20}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 300 * 2**20}),
    ],
)
def test_a_cgroups_limit_is_the_machines_memory(tmp_path, line, limits):
    assert usable_mib(tmp_path) == psutil.virtual_memory().total // 2**20
    files = {f"sys/fs/cgroup/{name}": size for name, size in limits.items()}
    for name, text in (files | {"proc/self/cgroup": f"1:cpu:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_mib(tmp_path) == 300


@pytest.mark.parametrize(
    ("memory", "cores", "workers", "limit"),
    [(2048, 64, 1, 1536), (4096, 2, 2, 2196), (8192, 16, 4, 3892), (16384, 4, 4, 8192)],
)
def test_workers_and_their_limit_fit_the_machine(monkeypatch, memory, cores, workers, limit):
    monkeypatch.setattr("oprig.hosting.memory.usable_cores", lambda: cores)
    assert (usual_workers(memory), job_limit_mib(memory, workers)) == (workers, limit)
