"""Times the service alone on each database, with workers whose toolchain is the stand-in."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from sqlalchemy import insert, select, text

from oprig import Client
from oprig_service.store import tables
from oprig_service.store.database import Database, database_url
from tools.benchmarks.measuring import peak_bytes
from tools.lab.processes import Lab, Process, new_database, until

JOB = {"op": "cosh", "inputs": [{"shape": [10, 10], "uniform": [-1, 1]}], "target": "ethos-u55"}
NEW_JOB_S = 0.5
STORED = 1_000_000
ACCEPTED, WORKED, WAITERS, RUN_SIZE, REQUESTS = 10_000, 1000, 200, 1000, 60


def cpu_seconds(*servers: Process) -> float:
    parents = [psutil.Process(server.popen.pid) for server in servers]
    return sum(sum(p.cpu_times()[:4]) for parent in parents for p in (parent, *parent.children()))


def p95_ms(request: Callable[[], httpx.Response]) -> float:
    times = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        request().raise_for_status()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.quantiles(times, n=20)[-1]


def jobs(count: int) -> list[dict[str, Any]]:
    return [JOB | {"name": f"case {number}"} for number in range(count)]


def accept(client: Client) -> None:
    start = time.perf_counter()
    run = client.submit_run(jobs(ACCEPTED))
    print(f"a run of {ACCEPTED:,} jobs is accepted in {time.perf_counter() - start:.2f} s")
    client.cancel(run)


def work(client: Client, api: Process, database: list[Process]) -> None:
    before, start = (cpu_seconds(api), cpu_seconds(*database)), time.perf_counter()
    client.wait_run(client.submit_run(jobs(WORKED)))
    seconds = time.perf_counter() - start
    own, theirs = cpu_seconds(api) - before[0], cpu_seconds(*database) - before[1]
    print(
        f"a job takes {1000 * own / WORKED:.1f} ms of the API's CPU and "
        f"{1000 * theirs / WORKED:.1f} ms of PostgreSQL's; {WORKED / seconds:.0f} jobs a second"
    )
    print(f"at {NEW_JOB_S} s for a new job, that feeds {NEW_JOB_S * WORKED / own:.0f} workers")


async def wait_in_crowds(http: httpx.Client, client: Client) -> None:
    def one_job() -> httpx.Response:
        return http.post("/v1/jobs?wait=60", json=JOB)

    alone = p95_ms(one_job)
    stuck = client.submit_run([JOB | {"runner": "fvp"}] * WAITERS)
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=http.base_url, limits=limits, timeout=None) as crowd:
        waits = [crowd.get(f"/v1/jobs/{job.id}?wait=600") for job in client.get_run(stuck).jobs]
        waiting = asyncio.gather(*waits)
        await asyncio.sleep(5)
        crowded = await asyncio.to_thread(p95_ms, one_job)
        assert not waiting.done()
        client.cancel(stuck)
        await waiting
    print(f"post and wait, p95: {alone:.0f} ms alone, {crowded:.0f} ms beside {WAITERS} waiters")


def fill(database: Database, stored: int) -> list[str]:
    """Copy one finished job into runs until the store is this large. Gives some of their ids."""
    with database.read() as sql:
        model = dict(
            sql.execute(select(tables.jobs).filter_by(state="done").limit(1)).one()._mapping
        )
    first = 10**6
    for number in range(stored // RUN_SIZE):
        run = {
            "serial": first + number,
            "id": f"run-{number:016x}",
            "labels": json.dumps({"branch": "main", "commit": str(number)}),
            "created_at": tables.now() - timedelta(hours=1),
            "finished_at": tables.now(),
            "cancelled": False,
            "tally": json.dumps([["done", "pass", RUN_SIZE]]),
        }
        rows = [
            model
            | {"serial": first + n, "id": f"job-{n:016x}", "run_id": run["id"]}
            | {"name": f"case {n % RUN_SIZE}", "name_key": tables.key_of(f"case {n % RUN_SIZE}")}
            | ({"verdict": "fail", "cause": "mismatch"} if n % 5000 == 0 else {})
            for n in range(number * RUN_SIZE, (number + 1) * RUN_SIZE)
        ]
        keys = [tables.key_of("branch", "main"), tables.key_of("commit", str(number))]
        with database.write() as sql:
            sql.execute(insert(tables.runs), run)
            sql.execute(
                insert(tables.run_labels), [{"key": k, "owner": run["serial"]} for k in keys]
            )
            sql.execute(insert(tables.jobs), rows)
    if database.shared:
        with database.write() as sql:
            sql.execute(text("ANALYZE"))
    return [f"job-{n:016x}" for n in random.Random(0).sample(range(stored), REQUESTS)]


def look_up(http: httpx.Client, ids: list[str], stored: int) -> None:
    paths = [
        "/v1/jobs",
        "/v1/jobs?verdict=fail",
        "/v1/jobs?name=case 7&target=u55",
        "/v1/jobs?target=u85",
        "/v1/runs",
        "/v1/runs?label=commit=3",
        f"/v1/runs/run-{3:016x}",
    ]
    print(f"with {stored:,} jobs stored, p95:")
    print(f"  {p95_ms(lambda: http.get(f'/v1/jobs/{ids.pop()}')):6.1f} ms  /v1/jobs/ID")
    for path in paths:
        print(f"  {p95_ms(partial(http.get, path)):6.1f} ms  {path}")


def measure(*, on_postgresql: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        redis, postgresql = lab.redis(), [lab.postgresql()] if on_postgresql else []
        url = new_database(postgresql[0]) if postgresql else f"sqlite:///{folder}/oprig.db"
        api = lab.api(f"--redis={redis.url}", f"--database={url}", "--no-runner-s=9999")
        client = lab.enter_context(Client(api.url))
        http = lab.enter_context(httpx.Client(base_url=api.url, timeout=120))
        accept(client)
        for _ in range(2):
            lab.worker(api, f"--redis={redis.url}")
        until(lambda: len(client.workers()) == 2)
        work(client, api, postgresql)
        asyncio.run(wait_in_crowds(http, client))
        with closing(Database(database_url(url, lab.data_dir))) as database:
            look_up(http, fill(database, STORED), STORED)
        print(f"the API's peak memory: {peak_bytes(api.popen.pid) / 1e6:.0f} MB")


def main() -> int:
    for database in ("SQLite", "PostgreSQL"):
        print(f"{database}:")
        measure(on_postgresql=database == "PostgreSQL")
    return 0
