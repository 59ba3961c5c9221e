import importlib.util
import os
import random
import shutil

import ml_dtypes
import numpy as np
import pytest

from oprig import Job
from oprig.result import HostOp
from oprig_workers.cache import Cache
from oprig_workers.compiling.build import Build, Compiled, Source
from oprig_workers.judging.grid import Grid
from tests.jobs import COSH, NEG_OF_RELU, normal
from tests.serving import outcome, serving

JOB = Job.parse(COSH)
BUILD = Build(
    b"pte" * 300, ["a"], ["b"], [HostOp(op="c", reason="d")], {b"x": Source(b"y", {"n": 1})}
)
COMPILED = Compiled(
    BUILD,
    [np.array(1.5, ml_dtypes.bfloat16), np.zeros((0, 2), bool)],
    [],
    [Grid(0.1, 3, -128, 127), None],
)


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path, 2**20, "toolchain")
    cache.put(JOB, COMPILED)
    return cache


def test_an_entry_comes_back_as_it_went(cache):
    assert repr(cache.get(JOB)) == repr(COMPILED)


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
        {"cache": False},
    ],
)
def test_another_job_misses(cache, change):
    assert cache.get(Job.parse(COSH | change)) is None


def test_numbers_that_are_equal_in_python_are_not_the_same_job(cache):
    jobs = [
        Job.parse(COSH | {"op": "add", "inputs": [normal(2), n]}) for n in (0, 0.0, -0.0, False)
    ]
    for job in jobs:
        assert cache.get(job) is None
        cache.put(job, COMPILED)


def test_another_toolchain_misses(cache):
    assert Cache(cache.folder, 2**20, "edited").get(JOB) is None


def test_a_damaged_entry_is_a_miss_or_unharmed(cache):
    (path,) = cache.folder.iterdir()
    whole, rng, misses = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged[: rng.choice([len(whole), rng.randrange(len(whole))])])
        found = cache.get(JOB)
        misses += found is None
        assert found is None or repr(found) == repr(COMPILED)
    assert misses > 200


def test_the_entry_used_longest_ago_goes_first(tmp_path):
    cache = Cache(tmp_path, 10_000, "toolchain")
    jobs = [Job.parse(COSH | {"seed": seed}) for seed in range(20)]
    for job in jobs:
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.put(job, COMPILED)
        assert cache.get(jobs[0])
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10_000
    assert (cache.get(jobs[1]), bool(cache.get(jobs[-1]))) == (None, True)


def test_a_folder_that_cannot_be_written_costs_nothing(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file/cache", 2**20, "toolchain")
    cache.put(JOB, COMPILED)
    assert cache.get(JOB) is None


def test_a_repeat_is_run_and_judged_again(client):
    job = NEG_OF_RELU | {"seed": 8}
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


def test_an_edit_to_an_arm_pass_takes_effect_at_the_next_job(tmp_path):
    # ExecuTorch is a namespace package, so a checkout's `backends` comes before the wheel's.
    installed = importlib.util.find_spec("executorch.backends").submodule_search_locations[0]
    backends = tmp_path / "checkout/executorch/backends"
    shutil.copytree(
        installed, backends, copy_function=os.symlink, ignore=lambda *_: ["__pycache__"]
    )
    edited = backends / "arm/arm_vela.py"
    source = edited.read_text()
    edited.unlink()
    edited.write_text(source)
    with serving(tmp_path / "data", workers=1, PYTHONPATH=str(tmp_path / "checkout")) as served:
        before = served.client.run(COSH)
        with edited.open("a") as file:
            file.write("\ndef vela_compile(*args, **kwargs): raise RuntimeError('my edit')\n")
        after = served.client.run(COSH)
    assert outcome(before) == "pass"
    assert outcome(after) == "fail/compile"
    assert after.result.message == "RuntimeError in arm_vela.py: my edit"
    assert after.result.versions != before.result.versions
