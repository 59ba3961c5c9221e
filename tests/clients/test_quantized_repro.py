"""A script, and a shrunk job, keep how the model was quantized."""

import numpy as np
import pytest

from oprig.capture import capture
from oprig.diagnosis.editable_job import EditableJob
from oprig.diagnosis.model_source import ModelSource
from oprig.diagnosis.nodes import as_graph
from oprig.diagnosis.script import script
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig_workers.frontends.pte import reading
from oprig_workers.internals import shortcuts
from tests.clients.test_quantized_models import NET, NPU, X, arms, convert_pt2e, prepared


def specimen_of(job, blobs):
    values = {
        f"${n}": np.frombuffer(blobs[t.blob], t.element_type).reshape(t.dimensions)
        for n, t in enumerate(job.inputs)
    }
    return EditableJob.of(as_graph(job), values)


@pytest.mark.parametrize("layers", [None, {"head": "16a8w", "curve": False}], ids=str)
def test_the_script_compiles_the_jobs_own_delegates(client, layers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shortcuts.apply():
        model = NET if layers else convert_pt2e(prepared(NET, arms()))
        fields = {"target": NPU, "quantize": layers and {"layers": layers}}
        editable = specimen_of(*capture(model, X, **fields))
        source = ModelSource(Job.parse(editable.to_job()), editable)
        exec(script(source, Result(verdict="fail"), "compile"), names := {})
        own = client.download(client.check(model, X, **fields).artifacts["program.pte"])
    blobs = ([d.blob for d in reading.load(bytes(pte)).delegates] for pte in (names["pte"], own))
    assert next(blobs) == next(blobs) != []


def test_a_cut_keeps_the_layers_that_it_keeps():
    layers = {"body": "16a8w", "head": False}
    whole = specimen_of(*capture(NET, X, target=NPU, quantize={"layers": layers}))
    part = EditableJob(whole.nodes, ["$tanh"], whole.operands, whole.settings).pruned()
    assert Job.parse(part.to_job()).node_schemes == dict.fromkeys(
        ["conv2d", "batch_norm", "relu"], "16a8w"
    )
