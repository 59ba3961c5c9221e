"""The manual's block for nginx, in a real nginx."""

import os
import ssl

import httpx
import trustme

from oprig import Client
from tests.jobs import COSH
from tests.service.manual import block
from tests.serving import PATIENCE_S, oprig, outcome, until

BARE = "location / { proxy_pass http://127.0.0.1:8000; }"


def private_certificate(folder):
    """Give the files of a new authority, and of a certificate from it for this machine."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.private_key_and_cert_chain_pem.write_to_path(folder / "lab.pem")
    return folder / "ca.pem", folder / "lab.pem"


def test_a_proxy_serves_those_with_tokens_and_nobody_else(lab, tmp_path):
    api, (authority, certificate) = lab.api(), private_certificate(tmp_path)
    proxy = lab.nginx(api, block("proxy_pass"), certificate)
    trusting = ssl.create_default_context(cafile=authority)
    http = lab.enter_context(httpx.Client(verify=trusting, trust_env=False))
    direct = Client(api.url)
    program = {"program": {"blob": direct.upload(b"native code")}, "target": "u55"}
    for url in (proxy.url, lab.nginx(api, BARE).url):
        for headers in ({}, {"Host": "localhost", "X-Forwarded-For": ""}):
            answer = http.post(f"{url}/v1/jobs", json=program, headers=headers)
            assert answer.status_code == 403
            assert "oprig token create" in answer.json()["detail"]
    assert http.get(f"{api.url}/v1/jobs").json()["jobs"] == []

    roles = ("--role=submit", "--role=worker")
    token = oprig("token", "create", "both", *roles, "--data-dir", lab.data_dir).stdout.strip()
    assert http.post(f"{proxy.url}/v1/jobs", json=program).status_code == 401
    doubting = lab.worker(proxy, OPRIG_TOKEN=token)
    # As a file with DOS line endings gives it.
    worker = lab.worker(proxy, OPRIG_TOKEN=f"{token}\r", SSL_CERT_FILE=str(authority))
    client = Client(api.url, token=token)
    # Past nginx's own limit of 1 MiB, in each direction.
    blob = client.upload(os.urandom(2**21))
    job = COSH | {"inputs": [{"shape": [2**19], "blob": blob}]}
    headers = {"Authorization": f"Bearer {token}"}
    assert http.put(
        f"{proxy.url}/v1/blobs/{blob}", content=client.download(blob), headers=headers
    ).is_success
    record = http.post(f"{proxy.url}/v1/jobs", json=job, headers=headers).json()
    worker.wait_until(lambda: client.get(record["id"]).result)
    assert outcome(client.wait(record["id"], timeout_s=PATIENCE_S)) == "pass"
    until(lambda: "CERTIFICATE_VERIFY_FAILED" in doubting.log.read_text())
    assert [entry.pid for entry in client.workers()] == [worker.popen.pid]
    assert token not in worker.log.read_text() + doubting.log.read_text()
