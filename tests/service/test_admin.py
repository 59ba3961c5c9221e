"""Which database a command uses, with which options, and what it says of it."""

import os

import pytest

from oprig.cli import main
from oprig.errors import OprigError
from oprig.hosting.redis_url import connect_redis
from oprig.hosting.secrets import without_secrets
from oprig_service.background.feeder import QueueFeeder
from tests.service.test_store import StoreDriver, opened
from tools.lab.processes import free_port, new_database

CREATE = ("token", "create", "ci", "--role=submit")
OTHERS = [("token", "list"), ("token", "revoke", "ci"), ("prune", "--keep-days=1")]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("OPRIG_", "PG"))]:
        monkeypatch.delenv(name)
    return lambda *words: (main(words), *capsys.readouterr())


def test_a_database_is_made_only_where_the_command_was_told_to(command, tmp_path, monkeypatch):
    for words in (CREATE, *OTHERS, *((*words, "--data-dir=typo") for words in OTHERS)):
        status, out, err = command(*words)
        assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
        assert f"there is no database at {tmp_path}" in err

    where = tmp_path / "oprig-data/oprig.db"
    status, out, err = command(*CREATE, "--data-dir=oprig-data")
    assert (status, len(out.split()), err) == (0, 1, f"oprig: made a new database at {where}\n")
    assert out.strip() not in command("token", "revoke", out.strip())[2]
    (where.parent / "blobs").mkdir()
    for words in (*OTHERS, CREATE):
        assert command(*words)[::2] == (0, f"oprig: using the database at {where}\n")
    monkeypatch.setenv("OPRIG_DATA_DIR", "other")
    assert f"made a new database at {tmp_path}/other" in command(*CREATE)[2]


def test_postgresql_is_named_without_its_password(command, postgresql, tmp_path):
    url = new_database(postgresql)
    flag = f"--database={url.replace('@', ':hunter2@')}?sslpassword=hunter2\r"
    assert "oprig has no tables in" in command("token", "list", flag)[2]
    assert (
        command(*CREATE, flag)[2] == f"oprig: made a new database at {url.replace('@', ':***@')}\n"
    )
    # The rows would go, and their blobs stay for good.
    assert "there are no blobs at" in command("prune", "--keep-days=1", flag)[2]
    assert list(tmp_path.iterdir()) == []


def test_a_postgresql_urls_options_hold(postgresql, monkeypatch):
    url = new_database(postgresql)

    def settings(query):
        with opened(url + query) as store, store.read() as sql:
            names = ("statement_timeout", "idle_in_transaction_session_timeout")
            shown = [sql.exec_driver_sql(f"SHOW {name}").scalar() for name in names]
            return [
                *shown,
                sql.connection.driver_connection.info.get_parameters()["connect_timeout"],
            ]

    assert settings("") == ["0", "10s", "5"]
    assert settings("?options=-c%20statement_timeout%3D7s&connect_timeout=9") == ["7s", "10s", "9"]
    assert settings("?options=-cidle_in_transaction_session_timeout%3D8s") == ["0", "8s", "5"]
    monkeypatch.setenv("PGOPTIONS", "-c statement_timeout=6s")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "4")
    assert settings("") == ["6s", "10s", "4"]


# Each is put together so that a parser that splits it wrongly still finds only this machine.
@pytest.mark.parametrize("middle", ["", "@", "/", "#", "?", ":", " ", "%", "[", "?a="])
def test_no_part_of_a_password_is_in_an_error(command, tmp_path, middle):
    first, second, port = str(free_port()), "127.0.0.77", free_port()
    password, said = f"{first}{middle}{second}", []
    for url in (
        f"postgresql://127.0.0.1:{password}@127.0.0.1:{port}/db",
        f"postgresql://u@127.0.0.1:{port}/db?password={password}&nosuch=1",
        f"mysql://u:{password}@127.0.0.1/db",
        f"host=127.0.0.1 password={password}",
    ):
        status, *streams = command("token", "list", f"--database={url}")
        assert status != 0
        said += streams
    with opened(f"sqlite:///{tmp_path}/oprig.db") as store:
        StoreDriver(store).submit()
        for scheme in ("redis", "reddis"):
            with pytest.raises(OprigError) as caught:
                QueueFeeder(store, f"{scheme}://127.0.0.1:{password}@127.0.0.1:{port}/0").refill()
            said.append(str(caught.value))
    assert [text for text in said if first in text or second in text] == []


def test_an_unknown_option_for_redis_is_refused_at_the_start():
    with pytest.raises(OprigError, match="--redis"):
        connect_redis("redis://127.0.0.1/0?pasword=hunter2", timeout_s=1)


def test_a_jobs_process_gets_no_secret_under_any_name(monkeypatch):
    token = "oprig_" + "a" * 43
    secret = {
        "OPRIG_DATABASE": "postgresql://u:one%21@db/oprig",
        "POSTGRES_PASSWORD": "one!",
        "QUEUE_URL": "redis://queue?password=two",
        "QUEUE_PASSWORD": "two\r",
        "OPRIG_SERVER": "https://u:three@lab",
        "HEADER": f"Bearer {token}",
    }
    for name, value in (secret | {"HARMLESS": f"/builds/{token}/bin"}).items():
        monkeypatch.setenv(name, value)
    left = without_secrets("redis://queue?password=two", None)
    assert ("HARMLESS" in left, left.keys() & secret.keys()) == (True, set())
