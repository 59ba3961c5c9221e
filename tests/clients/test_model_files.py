import hashlib
import json
import random
import signal

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from oprig import CaptureError, SuiteError, load_suite
from oprig.capture import capture
from oprig.cli import main
from tests.clients.pytest_runs import run_pytest

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
Y = X[::-1] ** 2


def described(array):
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return {"blob": digest, "shape": list(array.shape), "dtype": "float32"}


SAMPLES = [[described(x), described(y)] for x, y in [(X, Y), (2 * X, Y), (-X, 2 * Y)]]


class Model(nn.Module):
    def forward(self, x, gain, *, other):
        return x * gain - other


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    program = torch.export.export(Model(), (torch.tensor(X), 3), {"other": torch.tensor(Y)})
    torch.export.save(program, folder / "model.pt2")
    (folder / "model.pte").write_bytes(to_edge(program).to_executorch().buffer)
    arrays = {
        "x": X,
        "y": Y,
        "want": 3 * X - Y,
        "xs": np.stack([X, 2 * X, -X]),
        "ys": np.concatenate([Y, Y, 2 * Y]),
        "wide": X.astype(np.float64),
        "wide_xs": np.stack([X, 2 * X, -X]).astype(np.float64),
        "wide_want": (3 * X - Y).astype(np.float64),
        "huge": X.astype(np.float64) * 1e300,
        "whole": X.astype(np.int32),
        "odd": X[:, :3],
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    np.savez(folder / "named.npz", labels=np.arange(2), other=Y, x=X.astype(np.float64))
    np.savez_compressed(folder / "listed.npz", X, Y)
    np.savez(folder / "swapped.npz", Y, X)
    np.savez(folder / "crossed.npz", other=Y, first=X)
    np.savez(folder / "stacks.npz", other=arrays["ys"], x=arrays["wide_xs"])
    np.savez(folder / "want.npz", arrays["wide_want"])
    np.savez_compressed(folder / "many.npz", *[np.zeros((100_001, 2, 4), np.int8)] * 2)
    torch.save({"weight": torch.ones(1)}, folder / "checkpoint.pt2")
    for name in ("text.pt2", "text.pte", "text.npy"):
        (folder / name).write_text("version https://git-lfs.github.com/spec/v1")
    (folder / "suite.json").write_text('{"op": "neg", "inputs": [[1]], "target": "portable"}')
    return folder


@pytest.fixture
def run(files, service, monkeypatch, capsys):
    """Runs the command in this process, which has PyTorch loaded already."""
    monkeypatch.chdir(files)
    handler = signal.getsignal(signal.SIGTERM)

    def run(line):
        code = main(["run", *line.split(), "--json", "--server", service.url])
        out, err = capsys.readouterr()
        return code, json.loads(out)["jobs"] if out else None, err

    yield run
    signal.signal(signal.SIGTERM, handler)


def test_an_exported_model_runs_on_each_target(run):
    code, jobs, _ = run(
        "model.pt2 --target u55 --target u85 --input x.npy y.npy"
        " --quantize 16a8w --calibration xs.npy ys.npy --set tolerance.qtol=2 --set name=mine"
    )
    assert code == 0
    assert [(job["name"], job["target"], job["scheme"]) for job in jobs] == [
        ("mine", "ethos-u55-128", "16a8w"),
        ("mine", "ethos-u85-128", "16a8w"),
    ]
    assert len(jobs[0]["job"]["quantize"]["calibration"]) == 3
    assert jobs[0]["result"]["tolerance"]["qtol"] == 2


def test_an_exported_model_has_its_own_inputs_and_joins_a_suite(run):
    code, jobs, _ = run("model.pt2 suite.json --target portable --expect want.npy")
    assert (code, len(jobs), jobs[0]["name"]) == (0, 2, "model")


@pytest.mark.parametrize("file", ["model.pt2", "model.pte"])
def test_inputs_go_in_order(run, file):
    assert run(f"{file} --target portable --input x.npy y.npy --expect want.npy")[0] == 0
    assert run(f"{file} --target portable --input y.npy x.npy --expect want.npy")[0] == 1


@pytest.mark.parametrize(
    "line",
    [
        "model.pt2 --input named.npz --expect want.npz",
        "model.pte --input listed.npz --expect wide_want.npy",
        "model.pte --input named.npz:x crossed.npz:other --expect want.npz",
    ],
)
def test_archives_and_float64_give_the_job_of_clean_files(run, line):
    code, (job,), _ = run(f"{line} --target portable")
    assert code == 0
    assert job["job"]["inputs"] == [described(X), described(Y)]
    assert job["job"]["expect"]["outputs"] == [described(3 * X - Y)]


def test_calibration_needs_no_inputs(run):
    code, (job,), _ = run("model.pt2 --target tosa --calibration stacks.npz --set name=1.10")
    assert (code, job["name"]) == (0, "1.10")
    assert job["job"]["inputs"] == [described(X), described(Y)]
    assert job["job"]["quantize"]["calibration"] == SAMPLES


def test_a_program_without_example_inputs_takes_its_first_sample(files):
    program = torch.export.load(files / "model.pt2")
    program.example_inputs = None
    job, _ = capture(program, target="u55", quantize={"calibration": files / "stacks.npz"})
    assert job.to_json()["inputs"] == SAMPLES[0]


MODELS = """
defaults: {model: model.pt2, target: portable, inputs: named.npz}
jobs:
  - {expect: {outputs: want.npz}}
  - {name: swapped, inputs: [y.npy, {file: x.npy}], expect: {outputs: [{file: want.npy}]}}
  - {name: drawn, inputs: [{shape: [2, 4], normal: [0, 1]}, y.npy]}
  - {name: own, inputs: null, target: [tosa], quantize: [false, {calibration: stacks.npz}]}
  - {name: pte, model: model.pte, inputs: listed.npz, expect: {outputs: wide_want.npy}}
  - {name: unchecked, program: {file: model.pte}, inputs: [{file: wide.npy}, {file: y.npy}]}
  - {name: op, op: neg, inputs: [{file: wide.npy}], target: tosa}
"""


def test_a_suite_names_models(run, files):
    (files / "models.oprig.yaml").write_text(MODELS)
    code, jobs, err = run("models.oprig.yaml")
    assert [(job["name"], job["scheme"], job["result"]["verdict"]) for job in jobs] == [
        ("model", "float", "pass"),
        ("swapped", "float", "fail"),
        ("drawn", "float", "pass"),
        ("own", "float", "pass"),
        ("own", "int8", "pass"),
        ("pte", "float", "pass"),
        ("unchecked", "float", "pass"),
        ("op", "float", "pass"),
    ]
    assert jobs[4]["job"]["quantize"]["calibration"] == SAMPLES
    assert code == 1
    assert err.count("no number is checked") == 1
    assert "job 6 ('unchecked')" in err


def test_pytest_runs_a_suite_that_names_a_model(files, service, tmp_path):
    job = {"model": str(files / "model.pte"), "expect": {"outputs": str(files / "want.npz")}}
    jobs = [
        job | {"name": name, "target": "portable", "inputs": str(files / f"{name}.npz")}
        for name in ("listed", "swapped")
    ]
    suite = {"a.oprig.json": json.dumps(jobs)}
    done = run_pytest(tmp_path, f"--oprig-server={service.url}", files=suite)
    assert done.outcomes == {"listed[portable-float]": "pass", "swapped[portable-float]": "failure"}


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("model: gone.pt2", "job 1: model: cannot read"),
        ("model: 3", "3: No such file"),
        ("model: [model.pt2]", "expected the path"),
        ("model: model.pt2, op: neg", "takes no `op`"),
        ("model: model.pt2, inputs: [x.npy, gone.npy]", "inputs[1]: "),
        ("model: model.pt2, inputs: [x.npy, {shape: [3], fill: 1}]", "but is float32[3]"),
        ("model: model.pt2, inputs: [x.npy, {fill: 1}]", "inputs[1]: fill needs a shape"),
        ("model: model.pt2, quantize: {calibration: []}", "calibration"),
        ("model: model.pt2, quantize: []", "an empty list"),
        ("model: model.pt2, qtol: 1", "tolerance.qtol"),
        ("model: model.pte, quantize: {calibration: xs.npy}", "already compiled"),
    ],
)
def test_a_mistake_beside_a_model_is_named(files, job, said):
    (files / "bad.yaml").write_text(f"{{target: u55, {job}}}")
    with pytest.raises(SuiteError) as raised:
        load_suite(files / "bad.yaml")
    assert said in str(raised.value)


class Two(nn.Module):
    def forward(self, X, input, mask=None):
        return {"sum": X + input * (1 if mask is None else mask), "less": X - input}


@pytest.mark.parametrize("exported", [False, True])
def test_capture_matches_an_archive_by_the_modules_own_names(tmp_path, exported):
    np.savez(tmp_path / "in.npz", mask=2 * X, input=Y.astype(np.float64), X=X)
    np.savez(tmp_path / "out.npz", less=X.astype(np.float64), sum=Y)
    examples = tuple(torch.ones(2, 4) for _ in range(3))
    module = torch.export.export(Two(), examples) if exported else Two()
    with np.load(tmp_path / "in.npz") as opened:
        for inputs in (str(tmp_path / "in.npz"), opened):
            job, _ = capture(module, inputs, target="u55", expect={"outputs": tmp_path / "out.npz"})
            assert job.to_json()["inputs"] == [described(X), described(Y), described(2 * X)]
            assert job.to_json()["expect"]["outputs"] == [described(Y), described(X)]


@pytest.mark.parametrize(
    ("module", "given", "target", "dtype"),
    [
        (nn.Linear(4, 1), np.ones((2, 4)), "portable", "float32"),
        (nn.Linear(4, 1).double(), np.ones((2, 4)), "u55", "float64"),
        (torch.tanh, np.ones(2), "u55", "float32"),
        (torch.tanh, np.ones(2), "portable", "float64"),
        (torch.tanh, torch.ones(2).double(), "u55", "float64"),
    ],
)
def test_a_float64_array_takes_the_modules_dtype(module, given, target, dtype):
    assert capture(module, given, target=target).job.inputs[0].dtype == dtype


def test_a_program_gets_the_dtypes_that_it_was_compiled_for():
    class Mixed(nn.Module):
        def forward(self, a, n, b, c):
            return a + n, b + 1, c + 1

    examples = torch.ones(2).double(), 2, torch.ones(2), torch.ones(2, dtype=torch.int32)
    pte = to_edge(torch.export.export(Mixed(), examples)).to_executorch().buffer
    arrays = np.ones(2), np.ones(2), np.arange(2)
    job, _ = capture(pte, arrays, target="portable", expect={"outputs": arrays})
    for tensors in (job.inputs, job.expect.outputs):
        assert [tensor.dtype for tensor in tensors] == ["float64", "float32", "int32"]
    with pytest.raises(CaptureError, match="2147483648, which int32 cannot"):
        capture(pte, (*arrays[:2], np.array([0, 2**31])), target="portable")
    rng, answers = random.Random(0), set()
    for _ in range(500):
        damaged = bytearray(pte[: rng.choice([len(pte), rng.randrange(9, len(pte))])])
        for _ in range(5):
            damaged[rng.randrange(8, len(damaged))] = rng.randrange(256)
        try:
            answers.add(len(capture(damaged, arrays, target="portable").job.inputs))
        except CaptureError as error:
            answers.add(str(error))
    assert answers == {3, "this .pte is damaged or cut short: its tables cannot be read"}


def test_a_program_without_right_outputs_says_so(run):
    code, _, err = run("model.pte --target portable --input x.npy --input y.npy")
    assert code == 0
    assert "no number is checked" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("model.pt2", "name a target"),
        ("model.pt2 --target u55 --target u58", "u58"),
        ("model.pt2 x.npy --target u55", "after --input"),
        ("missing.pt2 --target u55", "No such file"),
        ("text.pt2 --target u55", "a Git LFS pointer"),
        ("checkpoint.pt2 --target u55", "torch.save"),
        ("text.pte --target u55", "a Git LFS pointer"),
        ("model.pt2 --target u55 --input missing.npy", "missing.npy: No such file"),
        ("model.pt2 --target u55 --input text.npy", "text.npy: cannot be read"),
        ("model.pt2 --target u55 --input x.npy", "takes (x, other), but got 1"),
        ("model.pt2 --target u55 --input whole.npy y.npy", "but is int32[2, 4]"),
        ("model.pt2 --target u55 --input huge.npy y.npy", "-1e+300, which float32 cannot"),
        ("model.pt2 --target u55 --input crossed.npz", "'other' stands where x should"),
        ("model.pt2 --target u55 --input named.npz:othr", "did you mean 'other'?"),
        ("model.pt2 --target u55 --calibration many.npz", "max_samples is 100,000"),
        ("model.pt2 listed.npz --target u55", "after --input"),
        ("model.pt2 --target u55 --input x.npy y.npy --calibration xs.npy", "one file for each"),
        ("model.pt2 --target u55 --input x.npy y.npy --calibration xs.npy odd.npy", "no stack"),
        ("model.pt2 --target u55 --input x.npy y.npy --calibration xs.npy y.npy", "[1, 3] samples"),
        ("model.pt2 --target u55 --set qtol", "FIELD=VALUE"),
        ("model.pt2 --target u55 --set qtol=2", "tolerance.qtol"),
        ("model.pt2 --target u55 --quantize false --set quantize.epsilon=1", "quantize is false"),
        ("model.pte --target u55 --calibration xs.npy", "already compiled"),
        ("suite.json --target u55", "--target does not apply"),
    ],
)
def test_bad_usage_names_its_cause(run, line, cause):
    code, jobs, err = run(line)
    assert (code, jobs) == (2, None)
    assert cause in err
