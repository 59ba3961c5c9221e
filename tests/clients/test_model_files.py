import json
import signal

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from oprig.cli import main

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
Y = X[::-1] ** 2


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
        "odd": X[:, :3],
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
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
        ("text.pt2 --target u55", "not a program saved by torch.export.save"),
        ("checkpoint.pt2 --target u55", "torch.save"),
        ("text.pte --target u55", "not an ExecuTorch program"),
        ("model.pt2 --target u55 --input missing.npy", "missing.npy: No such file"),
        ("model.pt2 --target u55 --input text.npy", "text.npy: cannot be read"),
        ("model.pt2 --target u55 --input x.npy", "takes (x, other), but got 1"),
        ("model.pt2 --target u55 --input wide.npy y.npy", "but is float64[2, 4]"),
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
