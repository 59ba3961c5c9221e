"""A job with no options compiles as ExecuTorch's own export script does."""

import argparse
import io
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.targets import NPUS
from oprig_simulators import ethosu, tosa
from oprig_workers.frontends.pte import reading
from oprig_workers.targets import ethos_u
from tests.jobs import COSH, normal, op
from tests.serving import outcome, run_all
from tests.workers.stock_script import script, stock_export

WEIGHT = torch.linspace(-1, 1, 8 * 4 * 9).reshape(8, 4, 3, 3) ** 3
IMAGE = {"shape": [1, 4, 8, 8], "normal": [0, 0.5]}
# By the script's name for each.
TARGETS = {
    "ethos-u55-128": {"target": "u55"},
    "ethos-u65-256": {"target": "u65"},
    "ethos-u85-128": {"target": "u85"},
    "TOSA-1.0+INT+int16": {"target": "tosa", "quantize": "16a8w"},
}


class Convolution(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(WEIGHT, requires_grad=False)

    def forward(self, x):
        return torch.nn.functional.conv2d(x, self.weight)


def stock_arguments(target) -> argparse.Namespace:
    with mock.patch.object(sys, "argv", ["aot", "-m", "add", "-d", "-q", "-t", target]):
        return script()._get_args()


@pytest.fixture(scope="module")
def records(client):
    job = op("conv2d", IMAGE, {"data": WEIGHT.tolist(), "constant": True})
    return run_all(client, {name: job | fields for name, fields in TARGETS.items()})


@pytest.mark.parametrize("target", TARGETS)
def test_the_delegate_is_the_scripts(client, records, target):
    record = records[target]
    assert outcome(record) == "pass"
    x = torch.from_numpy(np.load(io.BytesIO(client.artifact(record, "input0.npy"))))
    stock = stock_export(Convolution(), (x,), "-d", "-t", target)
    programs = stock, client.artifact(record, "program.pte")
    (theirs,), (ours,) = (reading.load(program).delegates for program in programs)
    if target.startswith("TOSA"):
        # The graphs name their tensors after the modules' own attributes.
        steps = [np.random.default_rng(0).integers(-3000, 3000, x.shape, np.int16)]
        np.testing.assert_array_equal(tosa.run(ours.blob, steps), tosa.run(theirs.blob, steps))
        assert scales(programs[0]) == scales(programs[1])
    else:
        assert ethosu.load(ours.blob) == ethosu.load(theirs.blob)


def test_the_result_shows_the_recipe(records):
    recipe = records["ethos-u85-128"].result.recipe
    assert (recipe.target, recipe.vela.memory_mode) == ("ethos-u85-128", "Sram_Only")
    assert "--system-config=Ethos_U85_SYS_DRAM_Mid" in recipe.vela.flags
    recipe = records["TOSA-1.0+INT+int16"].result.recipe
    assert (recipe.tosa_spec, recipe.quantizer.epsilon) == ("TOSA-1.0+INT+int16", 2**-12)


def scales(program):
    values = (value.val for value in reading.load(program).plan.values)
    return [value.double_val for value in values if hasattr(value, "double_val")]


@pytest.mark.parametrize("npu", NPUS.values(), ids=NPUS)
def test_velas_flags_are_the_scripts(npu):
    for target in (f"{npu.name}-{macs}" for macs in npu.sizes):
        flags = script()._get_compile_spec(stock_arguments(target)).compiler_flags
        recipe = Recipe.of(Job.parse(COSH | {"target": target}))
        assert recipe.vela.flags == [flag for flag in flags if not flag.startswith("--verbose")]


def test_the_recipe_has_the_flags_that_vela_gets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ini = "[Memory_Mode.Own]\ninherit=Memory_Mode.Shared_Sram\n"
    options = {"vela_ini": ini, "memory_mode": "Own", "arena_cache_size": 0, "optimise": "size"}
    job = Job.parse(op("relu", normal(4), target="u85", options=options))
    settings = Recipe.of(job).vela
    assert settings.flags == ethos_u.compile_spec(job).compiler_flags
    assert settings.extra_flags == ["--arena-cache-size=0", "--optimise=Size"]
