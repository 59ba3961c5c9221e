"""What `oprig bundle` refuses, and what it says was checked."""

import asyncio
import json

import numpy as np
import pytest

from oprig import Job
from oprig.bundles.contents import check_job, describe_origin, gather
from oprig.cli import main
from oprig.errors import SuiteError
from tests.clients.results import OUTPUT, from_format_3, record
from tests.jobs import COSH, NEG_OF_RELU, normal, op, weight

LINEAR = op("linear", normal(1, 4), weight(2, 4), target="ethos-u55")
FIXED = op("linear", {"data": [[1, 2, 3, 4]]}, weight(2, 4), target="ethos-u55")
RAN = {"runner": "numpy", "outputs": [OUTPUT]}
RAN |= {"program": {"format": "pte", "inputs": [], "outputs": [], "kernels": []}}
RIGHT = "checked to be right"


@pytest.mark.parametrize(
    "job",
    [
        LINEAR,
        LINEAR | {"samples": {"inputs": [normal(1, 4)]}},
        FIXED | {"quantize": {"calibration": [FIXED["inputs"][:1]]}},
    ],
)
def test_a_model_calibrated_on_its_example_is_refused_before_it_runs(job, tmp_path, capsys):
    (path := tmp_path / "job.json").write_text(json.dumps(job))
    assert main(["bundle", str(path), "--out", str(tmp_path / "out")]) == 2
    assert "--calibration" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "job",
    [
        COSH,
        NEG_OF_RELU,
        LINEAR | {"target": "portable"},
        LINEAR | {"samples": {"inputs": [normal(8, 4)]}},
        LINEAR | {"quantize": {"calibration": [[normal(1, 4)]]}},
    ],
)
def test_a_test_vector_and_a_calibrated_model_are_not(job):
    check_job(Job.parse(job))


def test_a_finished_job_is_refused_by_its_result_or_else_by_its_fields():
    seen = record(job=LINEAR | {"quantize": {"calibration": [[normal(1, 4)]]}}, **RAN)
    seen.result.calibrated_on = "input"
    for job in (seen, from_format_3(record(job=LINEAR, **RAN))):
        with pytest.raises(SuiteError, match="--calibration"):
            asyncio.run(gather(None, job))


@pytest.mark.parametrize(
    ("found", "completed", "said"),
    [
        ([], {"numbers", "accuracy", "fit"}, [RIGHT, "NOT checked: speed."]),
        ([], {"numbers"}, [RIGHT, "Passed: numbers.", "NOT checked: accuracy, fit, speed."]),
        (["budget"], {"numbers"}, [RIGHT, "FAILED: fit."]),
        ([], set(), ["NOT checked: numbers, accuracy, fit, speed."]),
        (["mismatch/layer"], {"numbers"}, ["FAILED: numbers."]),
        (["quantization/accuracy"], {"numbers"}, ["FAILED: accuracy."]),
    ],
)
def test_only_what_was_checked_is_called_right(found, completed, said):
    origin = " ".join(describe_origin(record(*found, completed=completed, **RAN).result, None))
    assert [words for words in said if words not in origin] == []
    assert (RIGHT in origin) == (RIGHT in said)


def test_an_exported_module_needs_data_even_without_weights(service, tmp_path, capsys):
    import torch

    exported = torch.export.export(torch.nn.Tanh(), (torch.zeros(1, 8),))
    torch.export.save(exported, tmp_path / "net.pt2")
    np.save(data := tmp_path / "x.npy", np.linspace(-2, 2, 32, dtype=np.float32).reshape(4, 8))
    out = tmp_path / "out"
    where = ["--server", service.url, "--out", str(out)]
    command = ["bundle", str(tmp_path / "net.pt2"), "--board", "himax-we2", *where]
    assert main(command) == 2
    assert main(["bundle", service.client.submit(LINEAR).id, *where]) == 2
    assert (capsys.readouterr().err.count("--calibration"), out.exists()) == (2, False)
    for flag, words in (
        ("--samples", "on the test samples"),
        ("--calibration", "calibration data"),
    ):
        assert main([*command, flag, str(data)]) == 0
        for text in (capsys.readouterr().out, (out / "oprig_bundle.h").read_text()):
            assert all(part in text for part in (RIGHT, "NOT checked: accuracy, speed.", words))
    assert "calibration sample 1; outputs NOT checked" in (out / "oprig_self_test.h").read_text()


def test_an_expected_failure_is_no_good_bundle(service, tmp_path, capsys):
    (path := tmp_path / "job.json").write_text(json.dumps(NEG_OF_RELU | {"xfail": "known"}))
    assert main(["bundle", str(path), "--server", service.url, "--out", str(tmp_path)]) == 1
    said = capsys.readouterr().out
    assert ("calibrated on these inputs alone" in said, RIGHT in said) == (True, False)
