"""A job that cannot be read or handed out ends alone, and health shows a queue that is stuck."""

import json
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update

from oprig import Client
from oprig_service.background.queue_monitor import QueueMonitor
from oprig_service.settings import Settings
from oprig_service.store import tables
from tests.jobs import COSH
from tests.service.test_store import Bench, opened
from tests.serving import PATIENCE_S, outcome, until

# The first is what a name of 1,000 characters and a `matrix` once left in the database.
DOCUMENTS = {
    "long name": json.dumps(COSH | {"name": "x" * 1000 + "/float32"}),
    "unknown op": json.dumps(COSH | {"op": "gone", "xfail": "any failure"}),
    "wrong types": json.dumps(COSH | {"labels": 7, "expect": 7, "xfail": 7}),
    "half a character": json.dumps(COSH | {"name": "\ud800"}),
    "too deep": '{"inputs":' + "[" * 300 + "]" * 300 + "}",
    "cut short": json.dumps(COSH)[:20],
    "no object": "[]",
}


def spoil(bench, job_id, document):
    with bench.store.write() as sql:
        sql.execute(update(tables.jobs).filter_by(id=job_id).values(job=document))


@pytest.fixture
def bench(database_url):
    with opened(database_url) as store:
        yield Bench(store)


def test_a_database_that_holds_unreadable_jobs_recovers(lab):
    with opened(f"sqlite:///{lab.data_dir}/oprig.db") as store:
        bench = Bench(store)
        run_id = bench.submit_run("r", len(DOCUMENTS) + 1)
        jobs = bench.run(run_id).jobs
        # The first is held by a worker that it killed.
        bench.claim(bench.worker("dead"))
        for job, document in zip(jobs, DOCUMENTS.values(), strict=False):
            spoil(bench, job.id, document)
    api = lab.api("--lease-s=5", "--stall-s=0.5", f"--redis={lab.redis().url}")
    http = lab.enter_context(httpx.Client(base_url=api.url))
    pages = ["/v1/jobs", "/v1/runs", "/v1/views/jobs", "/v1/views/support", "/v1/workers"]
    pages += [f"/v1/runs/{run_id}{end}" for end in ("", "/junit.xml", f"/compare/{run_id}")]
    pages += [f"/v1/views/runs/{run_id}"]
    for path in ("/v1/jobs/{}", "/v1/views/jobs/{}", "/v1/views/jobs/{}/source"):
        pages += [path.format(job.id) for job in jobs]
    assert [page for page in pages if not http.get(page).is_success] == []

    health = until(lambda: (answer := http.get("/healthz")).status_code == 503 and answer).json()
    assert health["status"] == "stalled"
    worker = lab.worker(api)
    client = Client(api.url)
    worker.wait_until(client.workers)
    *spoiled, plain = client.wait(client.get_run(run_id), timeout_s=PATIENCE_S).jobs
    assert outcome(plain) == "pass"
    assert {outcome(job) for job in spoiled} == {"error/invalid_job"}
    assert {len(job.attempts) for job in spoiled} == {1}
    assert "name: String should have at most 1000" in spoiled[0].result.message
    assert worker.popen.poll() is None
    assert [page for page in pages if not http.get(page).is_success] == []
    until(lambda: http.get("/healthz").json()["status"] == "ok")


def test_an_unreadable_job_that_no_runner_takes_does_not_hold_up_its_like(bench):
    bench.worker("w")
    spoiled, sound = (bench.submit(runner="fvp") for _ in range(2))
    spoil(bench, spoiled, DOCUMENTS["long name"])
    assert bench.dispatcher.refuse("ethos-u ethos-u55-128/Shared_Sram fvp")
    assert outcome(bench.job(spoiled)) == "error/invalid_job"
    assert outcome(bench.job(sound)) == "error/no_runner"


def test_a_queue_is_stalled_only_while_jobs_wait_and_nobody_works(bench, tmp_path):
    clock, settings = [0], Settings(tmp_path, workers=0, lease_s=3600)
    pulses = [
        QueueMonitor(bench.store, replace(settings, workers=own), lambda: clock[0])
        for own in (0, 1)
    ]

    def after(seconds):
        for passed in (0, seconds):
            clock[0] += passed
            for queue_monitor in pulses:
                queue_monitor.take()
        return pulses[0].reading

    assert after(1000) == (0, None, False)
    bench.submit()
    assert after(59) == (59, None, False)
    bench.submit(priority="high")
    assert after(1) == (60, "no worker is live", False)
    assert pulses[1].reading.ours
    who = bench.worker("w")
    assert after(1) == (61, "workers are live, but take no job", True)
    bench.claim(who)
    assert after(1000) == (0, None, False)
    with bench.store.write() as sql:
        sql.execute(update(tables.workers).values(last_seen=tables.now() - timedelta(days=1)))
    assert after(60) == (60, "a silent worker's job is not taken back", True)
    bench.drain(who)
    assert after(1000) == (0, None, False)
    bench.submit(runner="fvp")
    assert after(119).stall is None
