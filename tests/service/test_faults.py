"""A lab survives each fault. The processes are real; the workers' toolchain is the stand-in."""

import pickle
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from redis import Redis

from oprig import Client
from oprig.errors import NoSpace
from tests.jobs import COSH
from tests.serving import PATIENCE_S, outcome, until
from tools.lab.processes import new_database
from tools.sweeps import chaos

BOARD = "ethos-u55-128/Shared_Sram"


class Team:
    """One API process with Redis, and as many workers as a test asks for."""

    def __init__(self, lab, *flags, **settings):
        self.lab, self.redis, self.gate = lab, lab.redis(), lab.folder / "gate"
        self.api = lab.api("--lease-s=5", f"--redis={self.redis.url}", *flags, **settings)
        self.client = lab.enter_context(Client(self.api.url, retry_s=PATIENCE_S))

    def worker(self, *flags, **settings):
        worker = self.lab.worker(self.api, f"--redis={self.redis.url}", *flags, **settings)
        until(lambda: self.entry(worker), "the worker to join")
        return worker

    def entry(self, worker):
        return next((w for w in self.client.workers() if w.pid == worker.popen.pid), None)

    def start_held_job(self):
        """A job that runs until `gate` exists."""
        job = self.client.submit(COSH | {"labels": {"until": str(self.gate)}})
        until(lambda: self.client.get(job).state == "running", "the job to start")
        return job

    def finish(self, job):
        self.gate.touch()
        return self.client.wait(job, timeout_s=PATIENCE_S)


def outcomes(record):
    return [attempt.outcome for attempt in record.attempts]


def child_of(worker):
    return psutil.Process(worker.popen.pid).children()[0]


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.fixture
def team(lab):
    return Team(lab)


def test_another_worker_takes_over_from_a_killed_one(team):
    first, job = team.worker(), team.start_held_job()
    child = child_of(first)
    first.kill()
    team.worker()
    record = team.finish(job)
    assert (outcome(record), outcomes(record)) == ("pass", ["lab", "reported"])
    assert record.attempts[0].worker != record.attempts[1].worker
    assert gone(child)
    assert f"{job.id} attempt 1" in team.api.log.read_text()
    assert 'oprig_retries_total{why="lab"} 1.0' in httpx.get(f"{team.api.url}/metrics").text


def test_a_frozen_workers_late_report_is_refused(team):
    first, job = team.worker(), team.start_held_job()
    first.popen.send_signal(signal.SIGSTOP)
    second = team.worker()
    record = team.finish(job)
    second.kill()
    first.popen.send_signal(signal.SIGCONT)
    until(lambda: f"{job.id} attempt 1 dropped" in first.log.read_text())
    assert team.client.get(job) == record
    assert outcomes(record) == ["lab", "reported"]
    assert outcome(team.client.run(COSH)) == "pass"


def test_redis_carries_ids_that_are_never_read_and_may_be_lost(team, tmp_path):
    redis, job = Redis.from_url(team.redis.url), team.client.submit(COSH)
    queue = "oprig.ethos-u.numpy"
    for _ in range(2):
        assert until(lambda: redis.lrange(queue, 0, -1), "the service to fill Redis") == [
            job.id.encode()
        ]
        redis.flushall()
    makes_a_folder = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."
    redis.rpush(queue, makes_a_folder, pickle.dumps({"a": 1}), "no such message")
    worker = team.worker()
    assert outcome(team.client.wait(job)) == "pass"
    until(lambda: redis.llen(queue) == 0, "the worker to take every message")
    assert not (tmp_path / "made").exists()

    team.redis.kill()
    until(lambda: "Redis is away" in worker.log.read_text())
    assert team.client.wait(team.client.submit_run([COSH] * 3)).counts["pass"] == 3
    team.redis.start()
    until(lambda: "Redis is back" in worker.log.read_text())
    assert outcome(team.client.run(COSH)) == "pass"


def test_work_and_waiting_go_on_through_restarts_of_the_api_and_database(lab):
    postgresql = lab.postgresql()
    team = Team(lab, OPRIG_DATABASE=new_database(postgresql))
    team.worker()
    job, queued = team.start_held_job(), team.client.submit(COSH)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(team.client.wait, queued)
        postgresql.kill()
        assert httpx.get(f"{team.api.url}/v1/jobs").status_code == 503
        postgresql.start()
        team.client.health()
        team.api.kill()
        team.api.start()
        assert outcomes(team.finish(job)) == ["reported"]
        assert outcome(waiting.result()) == "pass"


def test_api_processes_work_side_by_side(lab, postgresql):
    one, other = (
        lab.api(OPRIG_DATABASE=url, OPRIG_REDIS=redis)
        for url, redis in [(new_database(postgresql), lab.redis().url)] * 2
    )
    lab.worker(other)
    answer = httpx.post(
        f"{one.url}/v1/runs?wait=3600", json={"jobs": [COSH] * 3}, timeout=PATIENCE_S
    )
    assert answer.json()["counts"]["pass"] == 3


def test_a_job_that_kills_each_worker_is_given_up(team):
    workers = [team.worker() for _ in range(4)]
    run = team.client.submit_run([COSH | {"labels": {"kill": "yes"}}, COSH, COSH])
    deadly, *others = team.client.wait(run).jobs
    assert (outcome(deadly), outcomes(deadly)) == ("error/lab", ["lab"] * 3)
    assert [outcome(record) for record in others] == ["pass", "pass"]
    assert [worker.popen.poll() for worker in workers].count(None) == 1


def test_cancel_ends_the_process_and_sigterm_drains(team):
    worker, job = team.worker(), team.start_held_job()
    child = child_of(worker)
    assert team.client.cancel(job).state == "cancelled"
    until(lambda: gone(child), "the job's process to end")

    job, left = team.start_held_job(), team.client.submit(COSH)
    until(lambda: f"{job.id} attempt 1 started" in worker.log.read_text())
    worker.popen.terminate()
    until(lambda: "finishing the job in hand" in worker.log.read_text())
    assert outcomes(team.finish(job)) == ["reported"]
    assert worker.popen.wait() == 0
    assert team.client.workers() == []
    assert team.client.get(left).attempts == []


def test_a_full_disk_is_refused_cleanly_and_passes(team):
    worker, job = team.worker(), team.start_held_job()
    # Past this size a write fails, much as it does on a full disk.
    unlimited = resource.prlimit(team.api.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(team.api.popen.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
    assert httpx.post(f"{team.api.url}/v1/jobs", json=COSH).status_code == 507
    with pytest.raises(NoSpace, match="no room"):
        team.client.upload(b"x" * 100_000)
    assert not [path for path in (team.lab.data_dir / "blobs").rglob("*") if path.is_file()]
    team.gate.touch()
    until(lambda: "no room" in worker.log.read_text())
    resource.prlimit(team.api.popen.pid, resource.RLIMIT_FSIZE, unlimited)
    assert outcome(team.finish(job)) == "pass"
    assert team.client.download(team.client.upload(b"x" * 100_000)) == b"x" * 100_000


def test_a_runner_that_fails_its_known_job_is_withdrawn_until_it_passes(team, tmp_path):
    broken = tmp_path / "broken"
    worker = team.worker(STAND_IN_BOARD=BOARD, STAND_IN_BROKEN=str(broken))

    def reason():
        return next(offer.reason for offer in team.entry(worker).offers if offer.runner == "fvp")

    assert team.client.run(COSH).result.runner == "fvp"
    broken.touch()
    # The board's wrong numbers are never the job's failure.
    assert outcome(team.client.run(COSH)) == "error/lab"
    assert team.client.run(COSH).result.runner == "numpy"
    assert reason() == "withdrawn, as it fails its known job: the board gives only zeros"
    broken.unlink()
    until(lambda: reason() is None)
    assert team.client.run(COSH).result.runner == "fvp"


def test_a_missing_runner_is_an_error_only_after_workers_were_live_without_it(lab):
    team = Team(lab, "--no-runner-s=1")
    job = team.client.submit(COSH | {"runner": "fvp"})
    waited = httpx.get(f"{team.api.url}/v1/jobs/{job.id}?wait=2").json()
    assert (waited["state"], waited["waiting"]) == ("queued", "no worker is live")
    team.worker("--memory-limit-mib=200")
    result = team.client.wait(job).result
    assert (result.cause, result.message) == (
        "no_runner",
        "no runner `fvp`: there is no board here",
    )

    greedy = team.client.run(COSH | {"labels": {"hoard": "300", "until": str(team.gate)}})
    assert (outcome(greedy), outcomes(greedy)) == ("error/invalid_job", ["reported"])
    assert "--memory-limit-mib" in greedy.result.message
    metrics = httpx.get(f"{team.api.url}/metrics").text
    assert "oprig_retries_total{" not in metrics
    assert (
        'oprig_results_total{cause="no_runner",executed="nothing",verdict="error"} 1.0' in metrics
    )


def test_a_short_round_of_chaos(tmp_path):
    report = chaos.play(tmp_path, "test", faults=10, gap_s=0.5)
    assert report["violations"] == {}
    assert report["faults"].total() == 10
    assert report["jobs"]["pass"] > 0
