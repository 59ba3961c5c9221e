"""docker-compose.yml's own commands and environment, run as local processes with a real worker."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from ruamel.yaml import YAML

from oprig import Client
from tests.jobs import COSH
from tests.serving import ROOT, clean_environment, outcome, until
from tools.lab.processes import Process, free_port

TEXT = (ROOT / "docker-compose.yml").read_text()
SECRETS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}


def services(env_file, moved=()):
    """Fill in variables as Compose does, then move names, ports and paths to this machine."""

    def fill(found):
        name, operator, rest = found.groups()
        return env_file[name] if operator == "?" else env_file.get(name, rest)

    text = re.sub(r"\$\{(\w+):([-?])([^}]*)\}", fill, TEXT)
    if moved:
        text = re.sub("|".join(map(re.escape, moved)), lambda found: moved[found[0]], text)
    return YAML(typ="safe").load(text)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    with pytest.raises(KeyError, match=secret):
        services({name: value for name, value in SECRETS.items() if name != secret})


def test_only_the_api_is_published_and_nothing_runs_as_root():
    lab = services(SECRETS)
    assert [name for name, service in lab.items() if "ports" in service] == ["api"]
    assert not set(lab["worker"]["networks"]) & set(lab["postgres"]["networks"])
    stages = (ROOT / "Dockerfile").read_text().split("FROM base AS ")[1:]
    built = {stage.split()[0]: "\nUSER oprig\n" in stage for stage in stages}
    assert all(service.get("user") or built[service["build"]["target"]] for service in lab.values())


def test_the_files_commands_make_a_lab_that_gives_a_verdict(lab, postgresql, tmp_path):
    api_port = free_port()
    moved = {
        "0.0.0.0": "127.0.0.1",
        "@redis": "@127.0.0.1",
        "@postgres": "@127.0.0.1",
        "//api": "//127.0.0.1",
        "6379": str(free_port()),
        "5432": re.search(r":(\d+)/", postgresql.url)[1],
        "8000": str(api_port),
        ": /data": f": {tmp_path}/data",
        "/tmp/oprig-alive": f"{tmp_path}/alive",
    }
    # PostgreSQL's image makes this database, named after its user.
    with psycopg.connect(postgresql.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE oprig")

    def environment(service):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return clean_environment(
            PATH=path,
            TMPDIR=str(tmp_path),
            **{k: v or "" for k, v in service["environment"].items()},
        )

    def is_healthy(service):
        kind, *words = service["healthcheck"]["test"]
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        return (
            subprocess.run(command, env=environment(service), capture_output=True).returncode == 0
        )

    def start(name, service):
        assert not is_healthy(service)
        command = [*service["command"], *(["--bind", "127.0.0.1"] if name == "redis" else [])]
        process = Process(command, tmp_path / f"{name}.log", environment=environment(service))
        lab.callback(process.kill)
        process.wait_until(lambda: is_healthy(service))

    def token(role):
        command = ["oprig", "token", "create", role, "--role", role]
        env = environment(services(SECRETS, moved)["api"])
        return subprocess.check_output(command, env=env, text=True).strip()

    lab_services = services(SECRETS | {"OPRIG_WORKER_TOKEN": token("worker")}, moved)
    until(lambda: is_healthy(lab_services["postgres"]))
    for name in ("redis", "api", "worker"):
        start(name, lab_services[name])
    record = Client(f"http://127.0.0.1:{api_port}", token=token("submit")).run(COSH)
    assert (outcome(record), record.result.executed) == ("pass", "command_stream")
    assert "Redis is away" not in (tmp_path / "worker.log").read_text()
