"""A real service with no worker, whose jobs end as a test says. History needs no compiler."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

from oprig import Client
from oprig.protocol.result import Result
from oprig_service.store import job_states
from oprig_service.store.database import Database, database_url
from tests.jobs import COSH
from tests.serving import serving

OUTPUT = {"index": 0, "shape": [4], "dtype": "float32", "passed": True, "mismatches": 0}
OUTPUT |= {"max_abs_error": 0, "worst": {"index": [0], "got": 1, "want": 1}}
RIGHT = {"verdict": "pass", "executed": "command_stream", "compared": "reference"}
RIGHT |= {"outputs": [OUTPUT], "delegation": {"count": 1}, "versions": {"ethos-u-vela": "5.1.0"}}
WRONG = RIGHT | {"verdict": "fail", "cause": "mismatch"}
WRONG["outputs"] = [OUTPUT | {"passed": False, "mismatches": 2, "max_abs_error": 0.5}]
CRASH = {"verdict": "fail", "cause": "compile", "versions": RIGHT["versions"]}
UNCHECKED = {"verdict": "pass", "compared": "nothing", "runner": "none"}


def costing(**figures):
    estimated = {name: {"value": value, "source": "estimated"} for name, value in figures.items()}
    return RIGHT | {"performance": estimated}


@dataclass
class Stories:
    url: str
    client: Client
    database: Database

    def end(self, job, result):
        with self.database.write() as sql:
            job_states.finish(sql, job.id, Result.model_validate(result))

    def job(self, result, **fields):
        job = self.client.submit(COSH | fields)
        self.end(job, result)
        return job

    def run(self, name, cases, **labels):
        """Each case is a job's name or fields, and its result or None."""
        jobs = [COSH | ({"name": job} if isinstance(job, str) else job) for job, _ in cases]
        run = self.client.submit_run({"name": name, "labels": labels, "jobs": jobs})
        for job, (_, result) in zip(run.jobs, cases, strict=True):
            if result:
                self.end(job, result)
        return run


@contextmanager
def open_stories(folder):
    with serving(folder) as served, closing(Database(database_url(None, folder))) as database:
        yield Stories(served.url, served.client, database)
