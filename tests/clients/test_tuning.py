"""`tune`, from its split of the samples to the script that it writes."""

import json
import runpy

import numpy as np
import pytest
import torch
from torch import nn

import oprig
from oprig.capture import capture
from oprig.capture.blobs import Blobs
from oprig.cli import main
from oprig.job.samples import Samples
from oprig.protocol.findings import Finding
from oprig.protocol.result import Explanation, Result, Screened, Screening
from oprig.tuning.search import Search
from oprig.tuning.session import tune_job
from oprig.tuning.split import halves
from oprig_workers.frontends.pte import reading
from tests.workers import tflite_models


def hard_model():
    """One hidden channel is huge, and equalizing cannot pass a hardswish."""
    model = nn.Sequential(nn.Linear(8, 16), nn.Hardswish(), nn.Linear(16, 4), nn.Linear(4, 4))
    model[0].bias.data[0], model[2].weight.data[:, 0] = 200, 0
    model[3].bias.data -= model(X).mean((0, 1)).detach()
    return model.eval()


with torch.random.fork_rng():
    torch.manual_seed(0)
    X, CALIBRATION = torch.randn(40, 1, 8), torch.randn(16, 1, 8)
    MODEL = hard_model()
CLASSES = MODEL(X).argmax(-1).flatten()
FIELDS = {"samples": X, "classes": CLASSES, "board": "himax-we2"}


def test_the_halves_share_no_sample_and_have_each_class():
    blobs, classes = Blobs(), [0] * 8 + [1] * 2
    inputs = [blobs.tensor(np.arange(20, dtype="int32").reshape(10, 2), "x")]
    samples = Samples.parse({"inputs": inputs, "classes": {"data": classes}})
    parts = halves(samples, blobs, seed=0)
    numbers = [np.frombuffer(blobs[p["inputs"][0]["blob"]], "int32")[::2] // 2 for p in parts]
    assert sorted(np.concatenate(numbers)) == list(range(10))
    for part, own in zip(parts, numbers, strict=True):
        assert part["classes"]["data"] == [classes[n] for n in own] == [0, 0, 0, 0, 1]
    stream = halves(samples.model_copy(update={"ordered": True}), blobs, seed=0)
    assert blobs[stream[0]["inputs"][0]["blob"]] == np.arange(10, dtype="int32").tobytes()


def failing(kind, **details):
    finding = Finding.of(kind, "so") if kind != "compile" else Finding("compile", "so")
    return Result(verdict="fail", cause=finding.cause, findings=[finding], **details)


def searched(answer, **fields):
    """Runs a search whose ladder widens the layers 0, 1 and 2. `answer` stands in for the lab."""
    job = capture(MODEL, expect={"max_accuracy_drop": 0.05}, **FIELDS | fields).job
    ladder = [
        Screened(
            layers=dict.fromkeys("012"[:n], "16a8w"),
            wide_share=n / 4,
            error=2.0**-n,
            accuracy=0.5 if n == 0 else 1,
        )
        for n in range(4)
    ]
    screened = Result(verdict="pass", screening=Screening(float_accuracy=1, ladder=ladder))
    search, attempts = Search(job, ["held-out"]), []
    while attempt := search.next():
        attempts.append(attempt)
        layers = attempt.fields.get("quantize", {}).get("layers", {})
        result = screened if attempt.part == "screening" else answer(layers, attempt.part)
        search.learn(attempt, result or Result(verdict="pass"))
    return search.confirmed, attempts


def test_what_passes_only_on_the_choosing_samples_is_not_the_answer():
    confirmed, _ = searched(
        lambda layers, part: len(layers) < 1 + (part == "held-out") and failing("accuracy")
    )
    assert {len(fields["quantize"]["layers"]) for fields in confirmed} == {2}


def test_a_layer_that_does_not_compile_in_16_bits_gets_8_back():
    def answer(layers, part):
        if "1" in layers and "$hardswish" not in layers:
            return failing("compile", explanation=Explanation(summary="", step="hardswish"))
        return len(layers) < 2 and failing("accuracy")

    (first, *_), _ = searched(answer)
    assert first["quantize"]["layers"] == {"0": "16a8w", "1": "16a8w", "$hardswish": "int8"}


def test_the_jobs_own_settings_are_kept_and_a_hopeless_search_ends():
    own = {"io": "float", "observer": "min_max", "scheme": "int8"}
    confirmed, attempts = searched(lambda *_: failing("accuracy"), quantize=own)
    assert not confirmed
    assert not any(own.keys() & one.fields.get("quantize", {}).keys() for one in attempts)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    torch.export.save(torch.export.export(MODEL, (X[0].clone(),)), folder / "model.pt2")
    for name, tensor in {"samples": X, "classes": CLASSES, "calibration": CALIBRATION}.items():
        np.save(folder / name, tensor.numpy())
    return folder


def test_a_failing_model_is_tuned_and_its_script_gives_the_same_program(
    service, files, capsys, monkeypatch
):
    monkeypatch.chdir(files)
    flags = ["model.pt2", "--board", "himax-we2", "--server", service.url]
    flags += [f"--{name}={name}.npy" for name in ("samples", "classes", "calibration")]
    flags += ["--set", "expect.max_accuracy_drop=0.05"]
    assert main(["tune", *flags, "--out", "tuned"]) == 0
    said = capsys.readouterr().out
    assert "chosen on 20 samples. On 20 others, the accuracy is" in said
    assert [line for line in said.splitlines() if "as given" in line and "fail/quant" in line]
    settings = json.loads((files / "tuned/settings.json").read_text())["quantize"]
    assert (settings["io"], settings["layers"]["1"]) == ("quantized", "16a8w")

    assert main(["run", *flags, "--settings", "tuned/settings.json", "--json"]) == 0
    (record,) = json.loads(capsys.readouterr().out)["jobs"]
    monkeypatch.setattr("sys.argv", ["export.py", "model.pt2", "calibration.npy", "own.pte"])
    runpy.run_path("tuned/export.py", run_name="__main__")
    assert not (files / "vela.ini").exists()
    assert "oprig" not in (files / "tuned/export.py").read_text().partition('"""\n')[2]
    own, ours = (
        (files / "own.pte").read_bytes(),
        service.client.artifact(record["id"], "program.pte"),
    )
    own, ours = reading.load(own), reading.load(ours)
    assert (own.delegates, own.kernels, own.inputs) == (ours.delegates, [], ours.inputs)


def test_if_nothing_passes_it_says_what_is_in_the_way(client):
    model, expect = tflite_models.classifier(), {"max_sram_bytes": 10}
    tuned = oprig.tune(model, target="ethos-u55", expect=expect, client=client)
    assert (tuned.best, tuned.is_complete) == (None, True)
    assert "over max_sram_bytes" in tuned.obstacles[0]
    assert any("optimise Size" in one.name for one in tuned.candidates)
    assert client.get_run(tuned.run_id).labels.keys() >= {"tuning"}


def test_ctrl_c_gives_the_best_so_far(client):
    def interrupt(words):
        if "the best takes" in words:
            raise KeyboardInterrupt

    job, blobs = capture(tflite_models.classifier(), target="ethos-u55")
    tuned = tune_job(client, job, blobs, progress=interrupt)
    assert (tuned.best.result.verdict, tuned.is_complete) == ("pass", False)


def test_a_compiled_program_is_refused(client):
    record = client.run_captured(*capture(tflite_models.classifier(), target="ethos-u55"))
    with pytest.raises(oprig.InvalidRequest, match="already compiled"):
        oprig.tune(client.artifact(record, "program.tflite"), client=client)
