import pickle
import socket
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import oprig
from tests.serving import PATIENCE_S, clean_environment, until

X = torch.linspace(-2, 2, 8).reshape(2, 4)


def miscompiled(x):
    return torch.neg(torch.relu(x))


@pytest.fixture(scope="module")
def program():
    return to_edge(torch.export.export(nn.Tanh(), (X,))).to_executorch()


def test_a_pass_gives_the_result(service, monkeypatch):
    monkeypatch.setenv("OPRIG_SERVER", service.url)
    result = oprig.check(nn.Sigmoid(), X, target="ethos-u55")
    assert (result.verdict, result.executed) == ("pass", "command_stream")


def test_a_failure_is_an_assertion_that_explains_itself(service):
    with pytest.raises(AssertionError) as raised:
        oprig.check(miscompiled, X, target="ethos-u55", server=service.url)
    text = str(raised.value)
    assert text.startswith("fail/mismatch  miscompiled  ethos-u55-128 int8\n")
    assert "would pass with tolerance" in text
    assert raised.value.record.id in text
    assert str(pickle.loads(pickle.dumps(raised.value))) == text


def test_a_check_in_ci_has_the_builds_labels_under_its_own(client, program, monkeypatch):
    build = {"GITHUB_ACTIONS": "", "GITLAB_CI": "true", "CI_COMMIT_SHA": "abc"}
    for name, value in (build | {"CI_COMMIT_REF_NAME": "topic"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(oprig.CheckFailed) as raised:
        client.check(program, X, target="portable", expect={"outputs": X}, labels={"branch": "b"})
    assert raised.value.record.labels.items() >= {"commit": "abc", "branch": "b"}.items()


def test_only_a_strict_xpass_raises(client, program):
    def check(want, **xfail):
        fields = {"target": "portable", "expect": {"outputs": want}, "xfail": xfail}
        return oprig.check(program, X, client=client, **fields).verdict

    assert check(X) == "xfail"
    assert check(X.tanh(), strict=False) == "xpass"
    with pytest.raises(oprig.CheckFailed, match="xpass"):
        check(X.tanh())


def test_an_error_is_no_assertion(client, program):
    with pytest.raises(oprig.NoVerdict, match=r"(?s)error/invalid_job.*input 0") as raised:
        client.check(program, X[:1], target="portable", expect={"outputs": X})
    assert isinstance(raised.value, oprig.OprigError)
    assert not isinstance(raised.value, AssertionError)


def test_a_program_goes_unchecked_only_on_request(client, program):
    with pytest.raises(oprig.InvalidRequest, match="needs the right outputs"):
        client.check(program, X, target="portable")
    result = client.check(program.buffer, X.numpy(), target="portable", expect={"outputs": None})
    assert result.outputs[0].passed is None


def test_weights_are_uploaded_once(service):
    sent = []

    class Counting(httpx.HTTPTransport):
        def handle_request(self, request):
            sent.extend([len(request.content)] if request.method == "PUT" else [])
            return super().handle_request(request)

    model = nn.Linear(4, 64)
    with oprig.Client(service.url, transport=Counting()) as client:
        client.check(model, torch.randn(2, 4), target="portable")
        assert sorted(sent) == [32, 256, 1024]
        client.check(model, torch.randn(2, 4), target="portable")
    assert sent[3:] == [32]


def test_an_unreachable_server_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with oprig.Client(url, retry_s=0) as client, pytest.raises(oprig.Unreachable, match=url):
            client.check(torch.neg, X, target="u55")


PRIVATE = """
import numpy, oprig, psutil
x = numpy.load("x.npy")
for _ in range(2):
    oprig.check("tanh.pte", x, target="portable", expect={"outputs": numpy.tanh(x)})
print(*(child.pid for child in psutil.Process().children()))
"""


def test_a_process_has_one_private_service_which_ends_with_it(program, tmp_path):
    (tmp_path / "tanh.pte").write_bytes(program.buffer)
    np.save(tmp_path / "x.npy", X.numpy())
    done = subprocess.run(
        [sys.executable, "-c", PRIVATE],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert (done.returncode, done.stderr) == (0, "")
    (pid,) = map(int, done.stdout.split())
    until(lambda: not psutil.pid_exists(pid))
