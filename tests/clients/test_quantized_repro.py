"""A script, and a shrunk job, keep how the model was quantized."""

import numpy as np
import pytest

from oprig.capture import capture
from oprig.diagnosis.model_source import ModelSource
from oprig.diagnosis.script import script
from oprig.diagnosis.specimen import Specimen
from oprig.diagnosis.steps import as_graph
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig_workers.internals import shortcuts
from oprig_workers.pte import reading
from tests.clients.test_quantized_models import NET, NPU, X, arms, convert_pt2e, prepared


def specimen_of(job, blobs):
    values = {
        f"${n}": np.frombuffer(blobs[t.blob], t.element_type).reshape(t.dimensions)
        for n, t in enumerate(job.inputs)
    }
    return Specimen.of(as_graph(job), values)


@pytest.mark.parametrize("layers", [None, {"head": "16a8w", "curve": False}], ids=str)
def test_the_script_compiles_the_jobs_own_delegates(client, layers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shortcuts.apply():
        model = NET if layers else convert_pt2e(prepared(NET, arms()))
        fields = {"target": NPU, "quantize": layers and {"layers": layers}}
        specimen = specimen_of(*capture(model, X, **fields))
        source = ModelSource(Job.parse(specimen.to_job()), specimen)
        exec(script(source, Result(verdict="fail"), "compile"), names := {})
        own = client.download(client.check(model, X, **fields).artifacts["program.pte"])
    blobs = ([d.blob for d in reading.load(bytes(pte)).delegates] for pte in (names["pte"], own))
    assert next(blobs) == next(blobs) != []


def test_a_cut_keeps_the_layers_that_it_keeps():
    layers = {"body": "16a8w", "head": False}
    whole = specimen_of(*capture(NET, X, target=NPU, quantize={"layers": layers}))
    part = Specimen(whole.steps, ["$tanh"], whole.operands, whole.settings).pruned()
    assert Job.parse(part.to_job()).step_schemes == dict.fromkeys(
        ["conv2d", "batch_norm", "relu"], "16a8w"
    )
