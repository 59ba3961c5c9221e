"""The graphs that a worker draws for a hunt, and the branches that it counts."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from oprig import Job
from oprig.diagnosis.patterns import contains
from oprig.hunting.settings import Drawn, HuntSettings
from oprig.job.draw import DRAWN, Draw, PatternNode
from oprig.job.limits import Limits
from oprig_workers.frontends.pytorch.model import build_and_run_eager
from oprig_workers.fuzzing import branches, op_pool
from oprig_workers.fuzzing.batch import draw_graphs
from oprig_workers.tensors.job_data import load_job_data

A_PASS = """\
class Pass:
    @staticmethod
    def sign(x):
        if x < 0:
            return -1
        return 1 if x else 0
"""


def draw(folder, count, target="ethos-u85", scheme=None, seed=7, **steering):
    brief = HuntSettings(target=target, seed=seed, scheme=scheme)
    draw_graphs(Job.parse(brief.drawing(0, count, steering)), folder)
    return [Drawn(**one) for one in json.loads((folder / DRAWN).read_text())]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return draw(tmp_path_factory.mktemp("drawn"), 120)


def test_pytorch_takes_every_job(drawn):
    for one in drawn:
        job = Job.parse(one.job)
        _, outputs = build_and_run_eager(job.plan, load_job_data(job, Path()), Limits())
        assert all(np.isfinite(output).all() for output in outputs), one.job


def test_the_jobs_are_of_every_kind(drawn):
    parts = [part for one in drawn for part in one.form]
    assert len({part.ops[0] for part in parts}) >= 90
    traits = {trait for part in parts for trait in part.traits}
    assert traits >= {
        *("16a8w", "in place", "broadcast", "high rank", "several readers", "does nothing"),
        *("self is bool", "self is integer", "self is constant", "dim from the end"),
    }
    for ending in ("<0", "=0", "has rank 0", "is whole"):
        assert any(trait.endswith(ending) for trait in traits), ending
    jobs = [one.job for one in drawn]
    assert any(job["quantize"].get("layers") for job in jobs)
    assert any(job["outputs"][1:] for job in jobs)
    assert len({job.get("options", {}).get("memory_mode") for job in jobs}) == 4


def test_a_job_follows_from_the_seed_and_the_jobs_before_it(drawn, tmp_path):
    assert draw(tmp_path, 4) == drawn[:4]
    assert not any(one in drawn for one in draw(tmp_path, 2, seed=8))


@pytest.mark.parametrize(
    ("target", "asked", "schemes"),
    [
        ("tosa", "16a8w", {"16a8w"}),
        ("TOSA-1.0+FP", None, {"float"}),
        ("portable", None, {"float"}),
        ("vgf", "float", {"float"}),
        ("u55", "int8", {"int8"}),
    ],
)
def test_a_target_gets_the_schemes_that_it_takes(tmp_path, target, asked, schemes):
    assert {Job.parse(one.job).scheme for one in draw(tmp_path, 2, target, asked)} == schemes


def test_a_known_form_is_seldom_drawn(drawn, tmp_path):
    form = [PatternNode(ops=["any op"], traits=["int8"])]
    avoiding = draw(tmp_path, 10, avoid=[[part.to_json() for part in form]])
    before, after = (sum(contains(o.form, form) for o in jobs) for jobs in (drawn[:10], avoiding))
    assert after <= before / 2


def test_an_op_is_drawn_more_while_its_passes_have_branches_left():
    def weights(**fields):
        return op_pool.weights(Draw(seed=0, first=0, count=1, **fields))

    done = dict.fromkeys(branches.passes(), 0)
    rest = weights(untaken=done | {"decompose_cumsum_pass": 30})
    assert rest["cumsum"] > 1.5 * weights(untaken=done)["cumsum"]
    assert weights(barren={"cumsum": 2})["cumsum"] < weights()["cumsum"] / 4


def test_each_answer_of_each_condition_is_a_branch(tmp_path):
    (path := tmp_path / "a_pass.py").write_text(A_PASS)
    spec = importlib.util.spec_from_file_location("a_pass", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    watched = {"a_pass": branches.instrument(module)}
    with branches.watching(watched) as taken:
        assert [module.Pass.sign(-2), module.Pass.sign(2)] == [-1, 1]
    assert module.Pass.sign(0) == 0
    assert (watched["a_pass"].branches, taken) == (4, {"a_pass": {0, 1, 3}})


def test_networks_of_blocks_are_large_and_short_of_memory(tmp_path):
    brief = HuntSettings(target="ethos-u55-32", seed=3, blocks=True)
    draw_graphs(Job.parse(brief.drawing(0, 12, {})), tmp_path)
    jobs = [Job.parse(one["job"]) for one in json.loads((tmp_path / DRAWN).read_text())]
    assert max(np.prod(job.inputs[0].shape) for job in jobs) > 20_000
    assert sum(bool(job.options.optimise or job.options.arena_cache_size) for job in jobs) >= 6
    assert {"conv2d", "cat", "linear"} <= {node.op for job in jobs for node in job.graph}
