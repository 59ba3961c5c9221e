"""A job that cannot be read or handed out ends alone, and health shows a queue that is stuck."""

import json
import math
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update

from oprig import Client
from oprig.protocol import release
from oprig.protocol.assignment import KEY_HEADER
from oprig_service.background.queue_monitor import QueueMonitor
from oprig_service.settings import Settings
from oprig_service.store import tables
from tests.jobs import COSH
from tests.service.test_store import StoreDriver, opened
from tests.serving import PATIENCE_S, outcome, until
from tools.lab.processes import Lab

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


def spoil(driver, job_id, document):
    with driver.store.write() as sql:
        sql.execute(update(tables.jobs).filter_by(id=job_id).values(job=document))


@pytest.fixture
def driver(database_url):
    with opened(database_url) as store:
        yield StoreDriver(store)


def test_a_database_that_holds_unreadable_jobs_recovers(lab):
    with opened(f"sqlite:///{lab.data_dir}/oprig.db") as store:
        driver = StoreDriver(store)
        run_id = driver.submit_run("r", len(DOCUMENTS) + 1)
        jobs = driver.run(run_id).jobs
        # The first is held by a worker that it killed.
        driver.claim(driver.worker("dead"))
        for job, document in zip(jobs, DOCUMENTS.values(), strict=False):
            spoil(driver, job.id, document)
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


def test_an_unreadable_job_that_no_runner_takes_does_not_hold_up_its_like(driver):
    driver.worker("w")
    spoiled, sound = (driver.submit(runner="fvp") for _ in range(2))
    spoil(driver, spoiled, DOCUMENTS["long name"])
    assert driver.dispatcher.refuse("ethos-u ethos-u55-128/Shared_Sram fvp")
    assert outcome(driver.job(spoiled)) == "error/invalid_job"
    assert outcome(driver.job(sound)) == "error/no_runner"


def test_a_queue_is_stalled_only_while_jobs_wait_and_nobody_works(driver, tmp_path):
    clock, settings = [0], Settings(tmp_path, workers=0, lease_s=3600)
    pulses = [
        QueueMonitor(driver.store, replace(settings, workers=own), lambda: clock[0])
        for own in (0, 1)
    ]

    def after(seconds):
        for passed in (0, seconds):
            clock[0] += passed
            for queue_monitor in pulses:
                queue_monitor.take()
        return pulses[0].reading

    assert after(1000) == (0, None, False)
    driver.submit()
    assert after(59) == (59, None, False)
    driver.submit(priority="high")
    assert after(1) == (60, "no worker is live", False)
    assert pulses[1].reading.ours
    who = driver.worker("w")
    assert after(1) == (61, "workers are live, but take no job", True)
    driver.claim(who)
    assert after(1000) == (0, None, False)
    with driver.store.write() as sql:
        sql.execute(update(tables.workers).values(last_seen=tables.now() - timedelta(days=1)))
    assert after(60) == (60, "a silent worker's job is not taken back", True)
    driver.drain(who)
    assert after(1000) == (0, None, False)
    driver.submit(runner="fvp")
    assert after(119).stall is None


@pytest.fixture(scope="module")
def open_to_workers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab.api(f"--redis={lab.redis().url}")


RESULTS = {
    "a NaN that was stored as null": '{"verdict": "pass", "timings": {"run": null}}',
    "an unknown verdict": '{"verdict": "maybe"}',
    "cut short": '{"verd',
}


def test_every_list_survives_results_and_runs_that_it_cannot_read(lab):
    with opened(f"sqlite:///{lab.data_dir}/oprig.db") as store:
        driver = StoreDriver(store)
        run_id = driver.submit_run("r", len(RESULTS))
        jobs = driver.run(run_id).jobs
        with store.write() as sql:
            for job, result in zip(jobs, RESULTS.values(), strict=True):
                done = {"state": "done", "verdict": "pass", "result": result}
                sql.execute(update(tables.jobs).filter_by(id=job.id).values(**done))
            sql.execute(update(tables.runs).values(labels="{", tally="7"))
    http = lab.enter_context(httpx.Client(base_url=lab.api().url))
    pages = ["/v1/jobs", "/v1/runs", "/v1/views/jobs", "/v1/views/runs", "/v1/views/support"]
    pages += [f"/v1/runs/{run_id}{end}" for end in ("", "/junit.xml", f"/compare/{run_id}")]
    pages += [f"/v1/views/runs/{run_id}", *(f"/v1/views/jobs/{job.id}" for job in jobs)]
    assert [page for page in pages if not http.get(page).is_success] == []
    results = [job["result"] for job in http.get(f"/v1/runs/{run_id}").json()["jobs"]]
    assert [result["verdict"] for result in results] == ["pass", "error", "error"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"timings": {"run": math.nan}}, "no number of seconds"),
        ({"tolerance": {"qtol": math.nan}}, "qtol"),
        ({"artifacts": {"../log.txt": "0" * 64}}, "no plain name"),
        ({"artifacts": {"log.txt": "../../oprig.db"}}, "no SHA-256"),
        ({"artifacts": {"log.txt": "0" * 64}}, "no blob"),
    ],
)
def test_a_result_that_could_not_be_served_is_refused(open_to_workers, fields, said):
    headers = {KEY_HEADER: "key", release.HEADER: str(release.own_protocol())}
    result, url = {"verdict": "pass"} | fields, f"{open_to_workers.url}/v1/workers/w"
    handover = {"job_id": "job-0", "attempt": 1, "result": result, "blobs": []}
    for answer in (
        httpx.put(f"{url}/attempts/job-0/1/result", content=json.dumps(result), headers=headers),
        httpx.post(f"{url}/exchange", content=json.dumps(handover), headers=headers),
    ):
        assert (answer.status_code, said in answer.text) == (422, True), answer.text
