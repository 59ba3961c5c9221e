import json

import numpy as np
import pytest
import torch

from oprig import Job, load_suite
from oprig.capture import capture
from oprig.diagnosis.nodes import PlainNode, as_graph, needed
from tests.jobs import COSH, FILL, NEG_OF_RELU, buried, normal, op, weight
from tests.serving import oprig, outcome, run_all


def test_a_fault_in_thirty_steps_shrinks_to_its_core(service):
    record = service.client.run(buried(17, 11) | {"xfail": "known"})
    assert len(record.job["graph"]) == 30
    done = oprig("shrink", record.id, "--server", service.url)
    assert done.returncode == 0, done.stderr
    core = json.loads(done.stdout)
    assert [step["op"] for step in core["graph"]] == ["relu", "neg"]
    assert np.size(core["inputs"][0]["data"]) <= 4
    assert outcome(service.client.run(core)) == "fail/mismatch"


def test_a_captured_model_shrinks_with_its_weights_and_calibration(service, tmp_path):
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(inplace=True)]
    # On the U85, Vela loses the padding of a convolution with so long a stride.
    layers += [nn.Conv2d(2, 2, 3, stride=4, padding=1), nn.Flatten(), nn.Linear(8, 300)]
    image = torch.randn(1, 2, 8, 8)
    quantize = {"calibration": [(image,), (-image,)]}
    job, blobs = capture(nn.Sequential(*layers).eval(), image, target="u85", quantize=quantize)
    for data in blobs.values():
        service.client.upload(data)
    out = tmp_path / "core.json"
    done = oprig("shrink", service.client.run(job).id, "--server", service.url, "--out", out)
    assert done.returncode == 0, done.stderr
    (record,) = service.client.wait(service.client.submit_run(load_suite(out))).jobs
    assert [step["op"] for step in record.job["graph"]] == ["aten.conv2d.default"]
    assert (outcome(record), record.result.blame) == ("fail/mismatch", "after_lowering")


@pytest.mark.parametrize("command", ["shrink", "explain", "repro"])
@pytest.mark.parametrize(
    ("job", "said"),
    [
        (COSH, "the job does not fail: every output is within tolerance"),
        (FILL, "the job is a direct call of one kernel"),
        ([COSH, NEG_OF_RELU], "holds 2 such jobs; choose one with --name"),
    ],
)
def test_a_job_with_nothing_to_diagnose(service, tmp_path, command, job, said):
    (tmp_path / "job.json").write_text(json.dumps(job))
    done = oprig(command, "job.json", "--server", service.url, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_a_job_that_cannot_be_found(service):
    assert "name its service with --server" in oprig("shrink", "job-00ff").stderr
    assert "neither a file nor a job's id" in oprig("shrink", "00ff").stderr
    done = oprig("shrink", "job-00ff", "--server", service.url)
    assert (done.returncode, done.stderr) == (2, "oprig: there is no job 'job-00ff'\n")


def test_an_op_as_a_graph_has_the_same_values(client):
    job = op("linear", normal(2, 3), kwargs={"weight": weight(4, 3), "bias": weight(4)}, seed=5)
    job["quantize"] = {"calibration": [[normal(2, 3)], [normal(2, 3)]]}
    records = run_all(client, {"op": job, "graph": as_graph(Job.parse(job)).to_json()})
    assert len({record.result.artifacts["reference0.npy"] for record in records.values()}) == 1


def test_a_write_through_a_view_is_kept_and_a_dead_step_is_not():
    steps = [
        PlainNode("a", "clone", ["$0"], {}),
        PlainNode("dead", "tanh", ["$a"], {}),
        PlainNode("row", "select", ["$a", 0, 0], {}),
        PlainNode("write", "relu_", ["$row"], {}),
        PlainNode("y", "neg", ["$a"], {}),
    ]
    assert [step.name for step in needed(steps, ["$y"])] == ["a", "row", "write", "y"]
