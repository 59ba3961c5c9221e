"""Tokens, passwords, certificates and gateways between a client and a real service."""

import asyncio
import base64
import json
import logging
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
import trustme

from oprig import Client, InvalidRequest, OprigError, ServiceError, Unreachable, local_service
from oprig.cli import main
from oprig.cli.connect import with_service
from tests.jobs import FILL
from tests.serving import PATIENCE_S, ROOT, clean_environment

SECRET = "s3cr3t"
TOKEN = f"oprig_{SECRET}" + "x" * 37


@contextmanager
def gateway(url, *, tls=None, busy=lambda path: False):
    """Passes requests on to `url`. Gives its port, and each request's credentials."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if busy(self.path):
                answer = httpx.Response(503, text=f"<p>Too busy for {seen[-1]}</p>" * 50)
            else:
                answer = httpx.request(
                    self.command, url + self.path, content=body, timeout=60, trust_env=False
                )
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port, seen
        finally:
            server.shutdown()


@pytest.mark.parametrize("pasted", ["{} ", " {}", "{}\r", "{}\r\n", "\ufeff{}\n", "\t{}\u00a0"])
def test_a_pasted_token_is_the_clean_one(idle_service, monkeypatch, pasted):
    monkeypatch.setenv("OPRIG_TOKEN", pasted.format(TOKEN))
    with gateway(idle_service.url) as (port, seen), Client(f"127.0.0.1:{port}\r\n") as client:
        client.health()
    assert seen == [f"Bearer {TOKEN}"]


@pytest.mark.parametrize("token", [f"{SECRET}\nmore", f"Bearer {SECRET}", f"“{SECRET}”"])
def test_a_broken_token_is_refused_unseen(token):
    with pytest.raises(InvalidRequest, match="token: it has a space") as raised:
        Client(token=token)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "server",
    [
        f"redis://:{SECRET}@localhost",
        f"http://me:{SECRET}/x@localhost",
        f"http://me:1#{SECRET}@localhost",
        f"me:1/{SECRET}@localhost",
        f"http://me:{SECRET}@localhost:port",
        f"http://me:{SECRET}@",
    ],
)
def test_a_bad_address_is_refused_without_its_password(server):
    with pytest.raises(InvalidRequest, match="not an http or https URL") as raised:
        Client(server)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("status", [200, 500, 503])
def test_a_password_is_sent_but_never_shown(caplog, status):
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return httpx.Response(status)

    caplog.set_level(logging.DEBUG)
    url, transport = f"http://me:{SECRET}%2F@localhost:1/lab", httpx.MockTransport(answer)
    with (
        Client(url, retry_s=0, transport=transport) as client,
        pytest.raises(OprigError, match="http://localhost:1/lab") as raised,
    ):
        client.health()
    assert seen == ["Basic " + base64.b64encode(f"me:{SECRET}/".encode()).decode()]
    assert "localhost:1/lab" in caplog.text
    assert SECRET not in str(raised.value) + caplog.text


def test_a_gateway_that_repeats_the_token_is_not_quoted(idle_service):
    with (
        gateway(idle_service.url, busy=lambda path: True) as (port, _),
        Client(f"127.0.0.1:{port}", token=SECRET, retry_s=0) as client,
        pytest.raises(Unreachable, match=r"Too busy for Bearer \*\*\*"),
    ):
        client.health()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"worker --tokn {SECRET}", "--tokn"),
        (f"run --token={SECRET} suite.yaml", "--token"),
        (f"--token {TOKEN} worker", "invalid choice"),
        (f"serve --databse postgresql://me:{SECRET}@localhost/db", "--databse"),
        (f"serve postgresql://me:{SECRET}@localhost/db", "postgresql://***@localhost/db"),
        (f"serve postgresql:///db?password={SECRET}", "password=***"),
        (f"serve --d=postgresql://me:{SECRET}@localhost/db", "ambiguous"),
    ],
)
def test_a_slip_on_the_command_line_repeats_no_secret(capsys, line, said):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    message = capsys.readouterr().err.splitlines()[-1]
    assert said in message
    assert SECRET not in message


def test_a_private_authority_is_trusted_only_once_it_is_named(idle_service, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with gateway(idle_service.url, tls=tls) as (port, seen):
        url = f"https://127.0.0.1:{port}"
        # With this much patience, the test ends only if the refusal is not retried.
        with Client(url, retry_s=10**6) as client, pytest.raises(Unreachable, match="SSL_CERT_F"):
            client.health()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(InvalidRequest, match=r"SSL_CERT_FILE: .*No such file"):
            Client(url)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        with Client(url) as client:
            client.health()
    assert len(seen) == 1


def test_the_curl_script_rides_out_a_503_on_each_request(service, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"jobs": [FILL]}))
    asked = []

    def first_time(path):
        asked.append(path)
        return asked.count(path) == 1

    with gateway(service.url, busy=first_time) as (port, seen):
        settings = {"OPRIG_SERVER": f"http://127.0.0.1:{port}/", "OPRIG_TOKEN": f"{TOKEN}\r"}
        done = subprocess.run(
            ["sh", ROOT / "examples/ci/curl.sh", "run.json"],
            cwd=tmp_path,
            env=clean_environment(**settings, no_proxy="127.0.0.1"),
            capture_output=True,
            timeout=3 * PATIENCE_S,
        )
    assert done.returncode == 0, done.stderr
    assert set(seen) == {f"Bearer {TOKEN}"}
    report = (tmp_path / "oprig.xml").read_text()
    assert 'tests="1"' in report
    assert "Too busy" not in report


def test_a_client_is_told_at_once_that_its_private_service_has_died():
    before = set(psutil.Process().children())
    with local_service(workers=0) as url, Client(url) as client:
        job = client.submit(FILL)
        (service,) = set(psutil.Process().children()) - before
        threading.Timer(0.3, service.kill).start()
        with pytest.raises(ServiceError, match="the private service was killed by signal 9"):
            client.wait(job)


def test_commands_need_no_signal_handler_of_the_loop(idle_service, monkeypatch):
    """Windows's event loop has none."""
    monkeypatch.delattr(asyncio.SelectorEventLoop, "add_signal_handler")
    health = with_service(idle_service.url, 1, lambda client: client.health())
    assert health.version
