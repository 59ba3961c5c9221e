"""A job's stage, and how far it is through its samples. The workers' toolchain is the stand-in."""

from oprig import Client
from oprig.cli.progress import describe
from tests.serving import PATIENCE_S, until
from tools.lab.processes import new_database

JOB = {"op": "cosh", "inputs": [{"shape": [2], "fill": 1}], "target": "ethos-u55"}
SAMPLES = {"inputs": [{"shape": [1200, 2], "fill": 1}]}


def test_every_api_process_shows_it_while_the_job_runs(lab, postgresql, tmp_path):
    shared = {"OPRIG_DATABASE": new_database(postgresql), "OPRIG_REDIS": lab.redis().url}
    called, other = lab.api(**shared), lab.api(**shared)
    lab.worker(called)
    client, gates = lab.enter_context(Client(other.url)), [tmp_path / "one", tmp_path / "two"]
    held = {"until": str(gates[0]), "stage": "run", "samples_done": "70"}
    compiling = {"until": str(gates[1]), "stage": "compile"}
    run = client.submit_run(
        [JOB | {"samples": SAMPLES, "labels": held}, JOB | {"labels": compiling}]
    )
    first, second = run.jobs
    progress = until(lambda: client.get(first).progress, "word of the samples")
    assert (progress.samples_done, progress.samples) == (70, 1200)
    assert describe(client.get_run(run)) == "0/2 jobs; running 70 of 1,200 samples"
    assert "progress" not in client.workers()[0].model_dump()

    gates[0].touch()
    progress = until(lambda: client.get(second).progress, "word of the job without samples")
    assert (progress.stage, progress.samples) == ("compile", 0)
    now = client.get_run(run)
    assert [now.progress, *(job.progress for job in now.jobs)] == [progress, None, progress]
    assert describe(now) == "1/2 jobs: 1 pass; compiling"
    gates[1].touch()
    assert client.wait(run, timeout_s=PATIENCE_S).counts["pass"] == 2
