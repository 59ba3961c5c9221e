"""However a file is damaged, its job gets a verdict or a reason, and oprig does not stumble."""

import json
import random

import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.serialize import (
    serialize_from_bundled_program_to_flatbuffer,
)
from executorch.exir import to_edge

from oprig.capture import capture
from oprig.cli import main
from oprig.errors import CaptureError, InvalidRequest
from tests.clients.test_file_kinds import damaged
from tests.jobs import COSH
from tests.serving import run_all
from tests.workers import tflite_models as models

TRIALS = 40


def wholes(client):
    before_vela = models.split_by("TANH")
    job = {"program": {"blob": client.upload(before_vela)}, "target": "u55"}
    compiled = client.artifact(client.run(job), "program.tflite")
    return [before_vela, compiled, client.artifact(client.run(COSH), "program.pte")]


def stumbles(client, seed, trials):
    rng, jobs = random.Random(seed), {}
    for kind, whole in enumerate(wholes(client)):
        for number in range(trials):
            try:
                job, blobs = capture(damaged(whole, rng), target="u55", timeout_s=30)
            except (CaptureError, InvalidRequest):
                continue
            client.upload(*blobs.values())
            jobs[f"{kind}/{number}"] = job.to_json() | {"xfail": "any failure"}
    results = {name: record.result for name, record in run_all(client, jobs).items()}
    assert any(finding.kind == "damaged" for r in results.values() for finding in r.findings)
    return {
        name: result.message
        for name, result in results.items()
        if result.cause in ("internal", "lab", "timeout")
        or (result.verdict == "xfail" and "damaged" in result.message)
    }


def test_seeded_damage(client):
    assert stumbles(client, 0, TRIALS) == {}


@pytest.fixture(scope="module")
def bundled():
    """ExecuTorch's own writer makes it. The second of its tests expects wrong numbers."""
    x = torch.arange(12.0).reshape(1, 3, 2, 2).to(memory_format=torch.channels_last)
    program = to_edge(torch.export.export(torch.nn.ReLU(), (x,))).to_executorch()
    cases = [MethodTestCase([x], [x.relu()]), MethodTestCase([x], [x + 1])]
    bundle = BundledProgram(program, [MethodTestSuite("forward", cases)])
    return serialize_from_bundled_program_to_flatbuffer(bundle)


def test_each_test_of_a_bundled_program_is_a_job(service, bundled, tmp_path, capsys):
    (path := tmp_path / "relu.bpte").write_bytes(bundled)
    assert main(["run", str(path), "--json", "--server", service.url]) == 1
    jobs = json.loads(capsys.readouterr().out)["jobs"]
    assert [(job["name"], job["result"]["cause"]) for job in jobs] == [
        ("relu/forward 0", None),
        ("relu/forward 1", "mismatch"),
    ]


def test_a_damaged_bundled_program_is_read_or_refused(bundled):
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        try:
            capture(damaged(bundled, rng))
        except (CaptureError, InvalidRequest):
            refused += 1
    assert 0 < refused < 1000
