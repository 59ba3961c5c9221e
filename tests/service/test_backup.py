"""The manual's commands for a backup and a restore, and the fixing of blobs."""

import shutil
import subprocess

import httpx
import pytest

from oprig import Client, InvalidRequest, NotFound
from tests.jobs import COSH
from tests.service.manual import block
from tests.serving import PATIENCE_S, clean_environment, outcome
from tools.lab.processes import new_database

COMMANDS = {"sqlite": ("VACUUM INTO", "oprig.db-wal"), "postgresql": ("pg_dump", "pg_restore")}


def using(blob):
    return COSH | {"inputs": [{"shape": [2], "blob": blob}]}


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_manuals_backup_of_a_live_service_restores(lab, kind, request, tmp_path):
    def database():
        if kind == "sqlite":
            return {}
        return {"OPRIG_DATABASE": new_database(request.getfixturevalue("postgresql"))}

    def follow(containing, settings):
        script = block(containing).replace("/srv/oprig", str(lab.data_dir))
        script = script.replace("/backups", str(tmp_path / "backups"))
        subprocess.run(["sh", "-ec", script], check=True, env=clean_environment(**settings))

    (save, restore), settings = COMMANDS[kind], database()
    # With Redis named, a worker needs no token. It is not told of it.
    redis = f"--redis={lab.redis().url}"
    api = lab.api(redis, **settings)
    worker, client = lab.worker(api), Client(api.url)
    done = client.run(using(client.upload(b"12345678")))
    log = client.artifact(done, "log.txt")
    worker.popen.terminate()
    worker.popen.wait()
    follow(save, settings)
    queued = client.submit(using(client.upload(b"87654321")))
    follow(save, settings)
    later = client.submit_run([COSH] * 200)
    # This leaves SQLite's log behind, which belongs to the later database.
    api.kill()
    assert kind != "sqlite" or (lab.data_dir / "oprig.db-wal").stat().st_size
    shutil.rmtree(lab.data_dir / "blobs")

    follow(restore, settings := database())
    api = lab.api(redis, **settings)
    lab.worker(api)
    client = Client(api.url)
    assert (client.get(done), client.artifact(done, "log.txt")) == (done, log)
    assert outcome(client.wait(queued, timeout_s=PATIENCE_S)) == "pass"
    with pytest.raises(NotFound):
        client.get_run(later.id)


def test_a_damaged_blob_is_never_used_and_an_upload_mends_it(lab):
    api = lab.api(f"--redis={lab.redis().url}")
    lab.worker(api)
    client = Client(api.url)
    blob = client.upload(b"12345678")
    path, url = lab.data_dir / "blobs" / blob[:2] / blob, f"{api.url}/v1/blobs/{blob}"

    path.write_bytes(b"1234")
    with pytest.raises(InvalidRequest, match="is damaged; upload it"):
        client.submit(using(blob))
    assert httpx.put(url, content=b"12345678").is_success
    assert client.download(blob) == b"12345678"

    path.write_bytes(b"1234\0\0\0\0")
    record = client.run(using(blob))
    assert outcome(record) == "error/lab"
    assert "is damaged; upload it" in record.result.message
    assert outcome(client.run(using(client.upload(b"12345678")))) == "pass"
