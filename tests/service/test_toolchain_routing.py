"""Which worker gets a job that names a toolchain, and workers of another release."""

import json
import shutil
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, insert

from oprig import Client, Forbidden, Job
from oprig.hosting.memory import usual_warm
from oprig.protocol import release
from oprig.protocol.assignment import KEY_HEADER, Registration
from oprig.rules.need import Need
from oprig_service import routing
from oprig_service.store import database, tables
from oprig_service.store.queue_order import Head
from oprig_service.store.submissions import NewJob
from oprig_workers.supervision.link import ServiceLink
from oprig_workers.toolchains import pool
from oprig_workers.toolchains.installed import MANIFEST, Manifest
from tests.jobs import COSH
from tests.service.test_store import NUMPY, StoreDriver, opened
from tests.serving import PATIENCE_S, until

NOW = datetime.now(UTC)


def offers(warm="", cold=""):
    return [
        NUMPY.model_copy(update={"toolchain": name, "warm": name in warm}) for name in warm + cold
    ]


def head(toolchain, rank=1, age_s=100):
    need = Need.of(Job.parse(COSH | {"toolchain": toolchain}))
    return Head(rank, 0, 0, toolchain, str(need), NOW - timedelta(seconds=age_s))


@pytest.mark.parametrize(
    ("heads", "others", "stay", "taken"),
    [
        ([head("c"), head("b")], offers("c"), False, "b"),
        ([head("c")], offers("c"), False, None),
        ([head("b"), head("a")], [], False, "b"),
        ([head("b"), head("a")], [], True, "a"),
        ([head("b")], [], True, "b"),
        ([head("b", rank=0), head("a")], [], True, "b"),
        ([head("b", age_s=0)], offers("b"), False, None),
        ([head("b", age_s=0)], offers(cold="b"), False, "b"),
        ([head("b")], offers("b"), False, "b"),
    ],
)
def test_a_worker_with_a_warm_and_b_cold(heads, others, stay, taken):
    own = offers(warm="a", cold="b")
    found = routing.next_for(heads, own, own + others, NOW, stay)
    assert (found and found.job_id) == taken


def test_a_worker_does_not_stay_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("OPRIG_WARM_TOOLCHAINS", "1")
    monkeypatch.setattr(pool.Toolchain, "warm_up", lambda *_: True)
    monkeypatch.setattr(pool.time, "monotonic", lambda: clock)
    clock, own, stays = 0, pool.ToolchainPool(tmp_path, 1000), []
    own.warm_up()
    for step in (1, pool.STAY_S, 1):
        clock += step
        stays.append(own.would_stay())
    assert stays == [True, False, True]


@pytest.mark.parametrize(("memory", "warm"), [(4096, 1), (8192, 1), (13312, 2), (24576, 3)])
def test_warm_toolchains_fit_the_machine(monkeypatch, memory, warm):
    monkeypatch.setattr("oprig.hosting.memory.usable_cores", lambda: 2)
    assert usual_warm(memory) == warm


def shelve(shelf, name, version):
    """A toolchain whose Python is ours, with the stand-in in it."""
    (python := shelf / name / "bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nSTAND_IN_VERSION={version} exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (shelf / name / MANIFEST).write_text(Manifest(added_at=datetime.now(UTC)).model_dump_json())


def test_a_worker_offers_what_its_machine_has_and_seldom_switches(lab, tmp_path):
    api = lab.api(f"--redis={lab.redis().url}", "--no-runner-s=0.5")
    client, shelf = Client(api.url), tmp_path / "shelf"
    shelve(shelf, "a", "2")
    shelve(shelf, "b", "3")
    jobs = [COSH | {"seed": seed, "toolchain": ["a", "b"]} for seed in range(20)]
    run = client.submit_run(jobs)
    own = {"OPRIG_WARM_TOOLCHAINS": "1", "OPRIG_FIRST_TOOLCHAIN": "b"}
    worker = lab.worker(api, OPRIG_TOOLCHAIN_DIR=str(shelf), **own)
    done = sorted(client.wait(run, timeout_s=PATIENCE_S).jobs, key=lambda job: job.finished_at)
    ran_on = [(job.result.toolchain, job.result.versions["stand-in"]) for job in done]
    assert ran_on == [("b", "3")] * 20 + [("a", "2")] * 20
    assert len(psutil.Process(worker.popen.pid).children()) == 1

    unknown = client.run(COSH | {"toolchain": "c"})
    assert unknown.outcome == "error/no_runner"
    assert "no toolchain `c`: the toolchains are a, b, default" in unknown.result.message

    # Even in the middle of a job, and even under the name of the one that is warm.
    gate = tmp_path / "gate"
    held = client.submit(COSH | {"toolchain": "a", "labels": {"until": str(gate)}})
    until(lambda: client.get(held.id).state == "running")
    shelve(shelf, "c", "4")
    shutil.rmtree(shelf / "b")
    until(lambda: set(client.workers()[0].toolchains) == {"default", "a", "c"})
    gate.touch()
    assert client.wait(held).outcome == "pass"
    shutil.rmtree(shelf / "a")
    shelve(shelf, "a", "5")
    until(lambda: "a" in client.workers()[0].toolchains)
    assert client.run(COSH | {"toolchain": "a"}).result.versions == {"stand-in": "5"}


def test_a_worker_of_another_release_is_refused_and_its_job_goes_back(lab):
    api, own = lab.api(f"--redis={lab.redis().url}"), release.own_protocol()
    client = Client(api.url)
    job = client.submit(COSH)
    ready = Registration(pid=1, offers=[NUMPY], versions={}).model_dump(mode="json")

    def call(protocol, method, route="", **options):
        headers = {KEY_HEADER: "key"} | ({release.HEADER: str(protocol)} if protocol else {})
        url = f"{api.url}/v1/workers/w{route}"
        return httpx.request(method, url, headers=headers, trust_env=False, **options)

    for protocol, older in [
        (None, "worker"),
        (own._replace(job_fields=own.job_fields - 1), "worker"),
        (own._replace(revision=own.revision + 1), "service"),
    ]:
        assert call(own, "PUT", json=ready).is_success
        assert job.id in call(own, "POST", "/claim").text
        for refused in (call(protocol, "POST", "/heartbeat"), call(protocol, "PUT", json=ready)):
            assert refused.status_code == 403
            assert f"upgrade the {older}" in refused.json()["detail"]
        assert client.workers() == []
    record = client.get(job.id)
    assert (record.state, [a.outcome for a in record.attempts]) == ("queued", ["interrupted"] * 3)


def test_a_worker_does_not_join_a_service_of_the_first_release():
    asked = []

    class FirstRelease(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404)
            self.end_headers()
            self.wfile.write(json.dumps({"detail": "Not Found", "problems": []}).encode())

    with HTTPServer(("127.0.0.1", 0), FirstRelease) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        link = ServiceLink(f"http://127.0.0.1:{server.server_port}", "w", None)
        with pytest.raises(Forbidden, match="upgrade the service"):
            link.register(Registration(pid=1, offers=[NUMPY], versions={}))
    assert asked == ["/v1/workers/w/protocol"]


def test_a_job_that_the_first_release_queued_runs_on_the_default_toolchain(database_url):
    new, engine = (
        NewJob.of(Job.parse(COSH)),
        create_engine(database.database_url(database_url, None)),
    )
    row = {name: value for name, value in new.columns.items() if name != "toolchain"}
    row |= {"need": "ethos-u ethos-u55-128/Shared_Sram fvp numpy", "state": "queued"}
    row |= {"serial": 1, "id": new.id, "lane": "", "turn": 0, "created_at": NOW}
    with engine.begin() as sql:
        config = Config(attributes={"connection": sql})
        config.set_main_option("script_location", "oprig_service:store/migrations")
        command.upgrade(config, "1")
        sql.execute(insert(tables.jobs), row)
    engine.dispose()
    with opened(database_url) as store:
        driver = StoreDriver(store)
        assert len(driver.drain(driver.worker("w"))) == 1
        assert (driver.job(new.id).toolchain, driver.job(new.id).outcome) == ("default", "pass")
