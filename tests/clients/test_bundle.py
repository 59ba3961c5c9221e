"""`oprig bundle`: its C is compiled, and its bundled program is loaded by ExecuTorch."""

import json
import subprocess

import numpy as np
import pytest
import torch
from executorch.devtools.bundled_program.serialize import (
    deserialize_from_flatbuffer_to_bundled_program,
)
from executorch.exir import to_edge
from executorch.extension.pybindings import portable_lib

from oprig.cli import main
from tests.jobs import normal, op, step, weight

DUMP = """
#include <stdio.h>
#include "oprig_bundle.h"
static int dump(const void *data, size_t size) {
    fwrite(data, 1, size, stdout);
    return (uintptr_t)data % 16 != 0;
}
int main(void) {
    int unaligned = dump(oprig_program, OPRIG_PROGRAM_SIZE);
    for (int n = 0; n < OPRIG_INPUT_COUNT; n++)
        unaligned |= dump(oprig_inputs[n], oprig_input_sizes[n]);
    for (int n = 0; n < OPRIG_OUTPUT_COUNT; n++)
        unaligned |= dump(oprig_outputs[n], oprig_output_sizes[n]);
    return unaligned;
}
"""
CONV = op("conv2d", normal(1, 3, 6, 6), weight(4, 3, 3, 3), target=None, board="himax-we2")
CALIBRATION = {"calibration": [[normal(1, 3, 6, 6)]]}


@pytest.fixture
def bundle(service, tmp_path):
    def make(job, *flags, status=0):
        if isinstance(job, dict):
            (path := tmp_path / "job.json").write_text(json.dumps(job))
            job = path
        words = ["bundle", str(job), *flags, "--server", service.url]
        assert main([*words, "--out", str(tmp_path / "out")]) == status
        return tmp_path / "out"

    return make


def check_c(folder):
    """The arrays hold the bytes of the raw files, each at an aligned address."""
    (folder / "main.cpp").write_text(DUMP)
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["gcc", "-std=c99", *strict, "-c", "oprig_bundle.c"], cwd=folder, check=True)
    subprocess.run(["g++", *strict, "main.cpp", "oprig_bundle.o"], cwd=folder, check=True)
    dumped = subprocess.run([folder / "a.out"], capture_output=True, check=True).stdout
    files = [*folder.glob("program.[pt]*"), *sorted(folder.glob("*.bin"))]
    assert dumped == b"".join(path.read_bytes() for path in files)


def verify_with_executorch(folder):
    module = portable_lib._load_bundled_program_from_buffer((folder / "program.bpte").read_bytes())
    return module.verify_result_with_bundled_expected_output("forward", 0)


def test_the_integers_in_a_bundle_are_what_its_program_gives(client, bundle):
    record = client.run(CONV | {"quantize": {"io": "quantized"} | CALIBRATION})
    folder = bundle(record.id)
    check_c(folder)
    given = {
        "program": {"blob": client.upload((folder / "program.pte").read_bytes())},
        "tolerance": {"qtol": 0},
    }
    x, y = (
        {"blob": client.upload((folder / f"{name}.bin").read_bytes()), "dtype": "int8", "shape": s}
        for name, s in (("input0", [1, 3, 6, 6]), ("output0", [1, 4, 4, 4]))
    )
    assert client.run(given | {"inputs": [x], "expect": {"outputs": [y]}}).verdict == "pass"
    bundled = deserialize_from_flatbuffer_to_bundled_program((folder / "program.bpte").read_bytes())
    assert bytes(bundled.program) == client.artifact(record, "program.pte")
    assert "OPRIG_OUTPUT0_ZERO_POINT" in (folder / "oprig_bundle.h").read_text()


def test_executorch_runs_a_bundle_and_finds_its_outputs(bundle):
    odd = {"data": ["inf", "-inf", "nan", -0.0, 1e-45, 3.4e38, 0.1]}
    folder = bundle(
        {
            "graph": [
                step("a", "mul_", "$0", 2.0),
                step("b", "neg", "$1"),
                step("c", "clone", "$2"),
                step("d", "gt", "$a", 0),
                step("e", "clone", "$3"),
                step("f", "clone", "$4"),
            ],
            "inputs": [
                normal(2, 3),
                normal(1, 2, 3, 4) | {"layout": "channels_last"},
                {"data": [-(2**63), 2**63 - 1], "dtype": "int64"},
                odd,
                normal(3) | {"dtype": "bfloat16"},
            ],
            "outputs": ["$b", "$c", "$d", "$e", "$f"],
            "target": "portable",
        }
    )
    check_c(folder)
    assert len(verify_with_executorch(folder)) == 6


class Scaling(torch.nn.Module):
    def forward(self, x, factor):
        return x * factor


def test_wrong_or_unchecked_outputs_are_never_called_right(bundle, tmp_path, capsys):
    x = torch.arange(4.0)
    program = to_edge(torch.export.export(Scaling(), (x, 3))).to_executorch().buffer
    (path := tmp_path / "scaling.pte").write_bytes(program)
    folder = bundle(path)
    assert "NOT checked" in capsys.readouterr().out
    verify_with_executorch(folder)
    np.save(tmp_path / "x.npy", x.numpy())
    folder = bundle(path, "--input", f"{tmp_path}/x.npy", "--expect", f"{tmp_path}/x.npy", status=1)
    assert (folder / "output0.bin").read_bytes() == x.numpy().tobytes()
    with pytest.raises(RuntimeError):
        verify_with_executorch(folder)


def test_a_job_with_no_outputs_makes_no_bundle(bundle, capsys):
    folder = bundle(CONV | {"runner": "none"}, status=2)
    assert "gives no outputs" in capsys.readouterr().err
    assert not folder.exists()


def test_a_bundle_leaves_nothing_of_an_earlier_one(bundle):
    job = {"op": "add", "inputs": [{"shape": [4], "normal": [0, 1]}] * 2, "target": "u55"}
    (bundle(job) / "main.c").write_text("")
    left = {
        path.name for path in bundle(job | {"op": "abs", "inputs": job["inputs"][:1]}).iterdir()
    }
    assert ("main.c" in left, "input0.bin" in left, "input1.bin" in left) == (True, True, False)
