import importlib.util
import os
import random
import shutil
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from oprig import Job
from oprig.job.arguments import TorchName
from oprig.protocol.result import HostOp
from oprig_workers.frontends.pytorch.build import CacheEntry, LoweredProgram
from oprig_workers.frontends.pytorch.cache_keys import KINDS, keys_of
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph
from oprig_workers.frontends.pytorch.graphs import Constant, FxGraph, FxNode, Use
from oprig_workers.frontends.pytorch.oracle import QuantizedModel
from oprig_workers.pipeline.cache import Cache
from oprig_workers.programs.program import DelegateSource
from oprig_workers.tensors.job_data import load_job_data
from oprig_workers.toolchains.child import files
from tests.jobs import COSH, NEG_OF_RELU, normal, step, weight
from tests.serving import outcome, serving
from tests.simulators.corstone.checkout import write_script


def key(**change):
    job = Job.parse(COSH | change)
    return keys_of(job, load_job_data(job, Path()), []).program


JOB = key()
BUILD = LoweredProgram(
    b"pte" * 300, ["a"], ["b"], [HostOp(op="c", reason="d")], {b"x": DelegateSource(b"y", {"n": 1})}
)
CONSTANTS = {
    "one": Constant(np.array(1.5, ml_dtypes.bfloat16), []),
    "none": Constant(np.zeros((0, 2), bool), [1, 0]),
}
NODE = FxNode("y", "aten.to.dtype", [Use("x"), TorchName("int8")], {"at": [-np.inf, None]}, "step")
FORM = FrozenGraph(FxGraph(["x"], CONSTANTS, [NODE], ["y"]), ["one", None])
COMPILED = CacheEntry(BUILD, [3, None], QuantizedModel(FORM, None, [np.ones(2)], [0.5]))


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path, 2**20, "toolchain")
    cache.put(JOB, COMPILED, KINDS)
    return cache


def test_an_entry_comes_back_as_it_went(cache):
    assert repr(cache.get(JOB, KINDS)) == repr(COMPILED)


@pytest.mark.parametrize(
    "change",
    [
        {"op": "sinh"},
        {"inputs": [normal(10, 10)]},
        {"seed": 1},
        {"target": "ethos-u55-256"},
        {"quantize": {"per_channel": False}},
        {"options": {"optimise": "Size"}},
        {"outputs": [0]},
    ],
)
def test_another_job_misses(cache, change):
    assert cache.get(key(**change), KINDS) is None


@pytest.mark.parametrize(
    "settings",
    [{"quantize": {"calibration": [[{"shape": [10, 10], "fill": 2}]]}}, {"quantize": False}],
)
def test_other_inputs_for_the_same_calibration_hit(settings):
    assert key(**settings) == key(**settings, inputs=[normal(10, 10)], seed=3)
    assert key(**settings) != key(**settings, inputs=[normal(10, 10)], op="sinh")


def test_numbers_that_are_equal_in_python_are_not_the_same_job(cache):
    jobs = [key(op="add", inputs=[normal(2), n]) for n in (0, 0.0, -0.0, False)]
    for job in jobs:
        assert cache.get(job, KINDS) is None
        cache.put(job, COMPILED, KINDS)


def test_another_toolchain_misses(cache):
    assert Cache(cache.folder, 2**20, "edited").get(JOB, KINDS) is None


def test_a_damaged_entry_is_a_miss_or_unharmed(cache):
    (path,) = cache.folder.iterdir()
    whole, rng, misses = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged[: rng.choice([len(whole), rng.randrange(len(whole))])])
        found = cache.get(JOB, KINDS)
        misses += found is None
        assert found is None or repr(found) == repr(COMPILED)
    assert misses > 200


def test_the_entry_used_longest_ago_goes_first(tmp_path):
    cache = Cache(tmp_path, 20_000, "toolchain")
    jobs = [key(seed=seed) for seed in range(20)]
    for job in jobs:
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.put(job, COMPILED, KINDS)
        assert cache.get(jobs[0], KINDS)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 20_000
    assert (cache.get(jobs[1], KINDS), bool(cache.get(jobs[-1], KINDS))) == (None, True)


def test_a_folder_that_cannot_be_written_costs_nothing(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file/cache", 2**20, "toolchain")
    cache.put(JOB, COMPILED, KINDS)
    assert cache.get(JOB, KINDS) is None


def test_a_repeat_is_run_and_judged_again(client):
    # The workers are shared, and no other test calibrates on these values.
    job = NEG_OF_RELU | {"inputs": [{"data": [-1.8, -1, 1, 2]}]}
    first, again, lenient, bypassed = (
        client.run(job | more) for more in ({}, {}, {"tolerance": {"atol": 1}}, {"cache": False})
    )
    assert [r.result.cached for r in (first, again, lenient, bypassed)] == [
        False,
        True,
        True,
        False,
    ]
    assert (outcome(again), outcome(lenient)) == ("fail/mismatch", "pass")
    same = {"timings", "cached", "artifacts"}
    assert again.result.model_dump(exclude=same) == first.result.model_dump(exclude=same)


def editable_copy(package, folder, name):
    """A package of links, but for one file of its own."""
    installed = importlib.util.find_spec(package).submodule_search_locations[0]
    copy = folder.joinpath(*package.split("."))
    shutil.copytree(installed, copy, copy_function=os.symlink, ignore=lambda *_: ["__pycache__"])
    text = (copy / name).read_text()
    (copy / name).unlink()
    (copy / name).write_text(text)
    return copy / name


def test_an_edit_to_the_toolchain_takes_effect_at_the_next_job(tmp_path):
    # Both are namespace packages, so a checkout's parts come before the wheel's.
    checkout = tmp_path / "checkout"
    arm_pass = editable_copy("executorch.backends", checkout, "arm/arm_vela.py")
    ini = editable_copy("ethosu", checkout, "config_files/Arm/vela.ini")
    with serving(tmp_path / "data", workers=1, PYTHONPATH=str(checkout)) as served:
        before = served.client.run(COSH)
        ini.write_text(ini.read_text().replace("Sram_clock_scale=1.0", "Sram_clock_scale=0.01"))
        slower = served.client.run(COSH)
        with arm_pass.open("a") as file:
            file.write("\ndef vela_compile(*args, **kwargs): raise RuntimeError('my edit')\n")
        after = served.client.run(COSH)
    assert (outcome(before), outcome(slower), slower.result.cached) == ("pass", "pass", False)
    assert slower.result.performance.cycles.value > before.result.performance.cycles.value
    assert outcome(after) == "fail/compile"
    assert after.result.message == "RuntimeError in arm_vela.py: my edit"
    assert before.result.versions != slower.result.versions != after.result.versions


def test_the_key_follows_the_tools_and_settings_outside_the_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PACKAGES", ())
    converter = write_script(tmp_path / "converter", "true")
    digests = [files.Files().digest]
    for name, value in {"MODEL_CONVERTER_PATH": converter, "TORCHDYNAMO_DISABLE": "1"}.items():
        monkeypatch.setenv(name, str(value))
        digests.append((latest := files.Files()).digest)
    monkeypatch.setenv("CI_JOB_ID", "7")
    assert (files.Files().digest, latest.edited()) == (latest.digest, False)
    write_script(converter, "exit 1")
    # The last look serves a job that was sent before it, and none that was sent after the edit.
    monkeypatch.setattr(files, "LOOK_LASTS_S", 600)
    assert (latest.edited(before=0), latest.edited(before=time.monotonic())) == (False, True)
    assert len({*digests, files.Files().digest}) == 4


def test_for_another_size_or_mode_only_vela_runs_again(client):
    job = {
        "graph": [
            step("a", "linear", "$0", "$1"),
            step("b", "atan2", "$a", "$a"),
            step("w", "copy_", "$2", "$b"),
            step("y", "tanh", "$b"),
        ],
        "inputs": [normal(2, 7), weight(5, 7), weight(2, 5) | {"role": "buffer"}],
        "quantize": {"io": "quantized"},
        "expect": {"delegates": "any"},
    }
    assert "quantize" in client.run(job | {"target": "u55"}).result.timings
    for other in (
        {"board": {"like": "himax-we2", "firmware": {"kernels": None}}},
        {"target": "u55", "options": {"memory_mode": "Sram_Only"}},
    ):
        again, afresh = (client.run(job | other | {"cache": c}).result for c in (True, False))
        assert (again.verdict, "quantize" in again.timings) == ("pass", False), again.message
        assert again.artifacts["program.pte"] == afresh.artifacts["program.pte"]
        assert again.performance == afresh.performance
    assert "quantize" in client.run(job | {"target": "u85"}).result.timings
