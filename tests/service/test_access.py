import httpx
import pytest

from oprig import Client, Forbidden
from oprig.protocol import release
from tests.jobs import COSH
from tests.serving import oprig, outcome
from tools.lab.processes import Lab

ROLES = ("read", "submit", "program", "worker")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("guarded")) as lab:

        def token(*arguments):
            return oprig("token", *arguments, "--data-dir", lab.data_dir)

        lab.token = token
        lab.tokens = {role: token("create", role, "--role", role).stdout.strip() for role in ROLES}
        lab.server = lab.api("--log-level=debug")
        yield lab


def send(lab, token, method, path, **options):
    headers = {"Oprig-Worker-Key": "k", release.HEADER: str(release.own_protocol())}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    headers |= options.pop("headers", {})
    return httpx.request(method, lab.server.url + path, headers=headers, **options)


PROGRAM = {"program": {"blob": "0" * 64}, "target": "u55"}


@pytest.mark.parametrize(
    ("method", "path", "body", "allowed"),
    [
        ("GET", "/v1/jobs", None, "read submit program"),
        ("GET", "/v1/runs/none/junit.xml", None, "read submit program"),
        ("GET", "/v1/workers", None, "read submit program"),
        ("GET", "/metrics", None, "read submit program"),
        ("GET", f"/v1/blobs/{'0' * 64}", None, "read submit program worker"),
        ("PUT", f"/v1/blobs/{'0' * 64}", {}, "submit program worker"),
        ("POST", "/v1/jobs", COSH, "submit program"),
        ("POST", "/v1/runs/none/cancel", None, "submit program"),
        ("POST", "/v1/jobs", PROGRAM, "program"),
        ("POST", "/v1/runs", {"defaults": PROGRAM, "jobs": [{}]}, "program"),
        ("PUT", "/v1/workers/w/attempts/j/1/result", {"verdict": "pass"}, "worker"),
    ],
)
def test_each_role_may_do_its_own_and_no_more(guarded, method, path, body, allowed):
    statuses = {
        role: send(guarded, token, method, path, json=body).status_code
        for role, token in guarded.tokens.items()
    }
    assert [role for role, status in statuses.items() if status != 403] == allowed.split()
    assert not {401, 500} & set(statuses.values())
    for token in (None, "oprig_wrong"):
        assert send(guarded, token, method, path, json=body).status_code == 401


def test_every_route_but_health_needs_a_token(guarded):
    paths = send(guarded, None, "GET", "/openapi.json").json()["paths"]
    answered = [
        path
        for path, methods in paths.items()
        for method in methods
        if send(guarded, None, method, path.replace("{", "").replace("}", "")).status_code != 401
    ]
    assert answered == ["/healthz"]


def test_with_tokens_any_host_name_will_do(guarded):
    foreign = {"Host": "lab.example.com"}
    assert send(guarded, guarded.tokens["read"], "GET", "/v1/runs", headers=foreign).is_success
    assert send(guarded, None, "GET", "/healthz", headers=foreign).is_success


def test_a_revoked_token_stops_at_once(guarded):
    token = guarded.token("create", "leaver", "--role=read").stdout.strip()
    assert guarded.token("create", "leaver", "--role=read").returncode == 2
    client = Client(guarded.server.url, token=token)
    assert client.targets()
    assert "revoked" in guarded.token("revoke", "leaver").stdout
    with pytest.raises(Forbidden, match="unknown or revoked"):
        client.targets()
    assert "did you mean 'worker'" in guarded.token("revoke", "worke").stderr


def test_tokens_are_in_no_file_log_result_or_child(guarded):
    secret = guarded.tokens["worker"]
    guarded.worker(guarded.server, OPRIG_TOKEN=secret, COPY=secret, MARK="the child's own")
    client = Client(guarded.server.url, token=guarded.tokens["submit"])
    record = client.run(COSH | {"labels": {"env": "yes"}})
    assert outcome(record) == "pass"
    assert b"the child's own" in client.artifact(record, "log.txt")
    written = b"".join(path.read_bytes() for path in guarded.folder.rglob("*.*") if path.is_file())
    written += client.artifact(record, "log.txt") + guarded.token("list").stdout.encode()
    assert not [role for role, token in guarded.tokens.items() if token.encode() in written]


def test_a_workers_token_reads_only_the_blobs_of_the_job_that_it_holds(guarded):
    client, token = (
        Client(guarded.server.url, token=guarded.tokens["submit"]),
        guarded.tokens["worker"],
    )
    own, other = client.upload(b"mine"), client.upload(b"else")
    job, queued = (
        client.submit(COSH | {"inputs": [{"shape": [1], "blob": blob}], "runner": "test.reader"})
        for blob in (own, other)
    )

    def readable(key="k"):
        headers = {"Oprig-Worker-Key": key}
        return [
            blob
            for blob in (own, other)
            for method in ("HEAD", "GET")
            if send(guarded, token, method, f"/v1/blobs/{blob}", headers=headers).is_success
        ]

    offers = [{"family": "ethos-u", "runner": "test.reader", "executes": "nothing"}]
    send(guarded, token, "PUT", "/v1/workers/r", json={"pid": 1, "offers": offers, "versions": {}})
    assert readable() == []
    assert job.id in send(guarded, token, "POST", "/v1/workers/r/claim").text
    assert (readable(), readable("another worker's")) == ([own, own], [])
    client.cancel(job), client.cancel(queued)
    assert readable() == []
    send(guarded, token, "DELETE", "/v1/workers/r")


def test_a_worker_with_the_wrong_token_says_so_and_stops(guarded):
    worker = guarded.worker(guarded.server, OPRIG_TOKEN=guarded.tokens["submit"])
    assert worker.popen.wait() != 0
    assert "lacks the role `worker`" in worker.log.read_text()


def test_serving_beyond_loopback_needs_a_token(tmp_path):
    done = oprig("serve", "--host=0.0.0.0", "--data-dir", tmp_path, "--port=0")
    assert done.returncode == 2
    assert "oprig token create" in done.stderr
