"""Times the dashboard's heaviest pages, from opening a link to the painted result."""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Browser
from sqlalchemy import select, update

from oprig import Client
from oprig.reports.links import job_link, run_link
from oprig_service.store import tables
from oprig_service.store.database import Database, database_url
from tools.benchmarks.measuring import peak_bytes
from tools.lab.browser import chromium
from tools.lab.processes import Lab

CASES, REPEATS = 5000, 5
TARGETS = ["TOSA-1.0+FP", "TOSA-1.0+INT", "ethos-u55", "ethos-u85"]
# ExecuTorch halves its result, so half of the million elements are wrong.
LARGE = {
    "graph": [{"name": "r", "op": "relu", "args": ["$0"]}, {"op": "neg", "args": ["$r"]}],
    "inputs": [{"shape": [1, 4, 500, 500], "normal": [0, 1]}],
    "target": "TOSA-1.0+INT",
}
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def large_run(client: Client, database: Database, model_id: str, every: int) -> str:
    """No job of it runs. Each gets a copy of one real result, and some are marked as failed."""
    job = {"op": "cosh", "inputs": [{"shape": [4], "fill": 0}], "target": TARGETS}
    run = client.submit_run([job | {"name": f"case {n}"} for n in range(CASES)])
    jobs = tables.jobs
    with database.write() as sql:
        result = sql.scalar(select(jobs.c.result).filter_by(id=model_id))
        own = update(jobs).filter_by(run_id=run.id)
        sql.execute(own.values(state="done", verdict="pass", result=result))
        sql.execute(own.where(jobs.c.serial % every == 0).values(verdict="fail", cause="mismatch"))
    return run.id


def show(browser: Browser, what: str, link: str, selector: str) -> None:
    times = []
    for _ in range(REPEATS):
        with browser.new_page() as page:
            start = time.perf_counter()
            page.goto(link, wait_until="commit")
            page.evaluate(
                """(selector) => new Promise(function look(done) {
                    document.querySelector(selector) ? done() : setTimeout(look, 10, done);
                })""",
                selector,
            )
            page.evaluate(PAINTED)
            times.append(time.perf_counter() - start)
    print(f"{what}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        api = lab.api("--workers=1")
        with Client(api.url) as client:
            job = client.run(LARGE)
        api.popen.terminate()
        api.popen.wait()
        api = lab.api()
        with Client(api.url) as client, closing(Database(database_url(None, lab.data_dir))) as db:
            base, run = (large_run(client, db, job.id, every) for every in (97, 101))
        with chromium() as browser:
            show(browser, "no data", f"{api.url}/#/workers", "h1")
            show(browser, "20,000 jobs", run_link(api.url, run, "none"), ".cell")
            show(browser, "with a baseline as large", run_link(api.url, run, base), ".cell")
            show(browser, "a million elements", job_link(api.url, job.id), "figure")
        print(f"the API's peak memory: {peak_bytes(api.popen.pid) / 1e6:.0f} MB")
    return 0
