"""The program under test is the one that the toolchain would make without us."""

import random

import pytest

from oprig_workers.internals import shortcuts
from tests.serving import run_all, serving
from tests.workers.pipeline.test_jobs import CASES
from tools.benchmarks.mixed_jobs import mixed_jobs

ODD_ONES = (
    "conv 16a8w",
    "scalar output",
    "chosen outputs",
    "integers",
    "bfloat16",
    "in place",
    "channels last",
    "two delegates",
    "quantized state",
    "portable",
    "wide calibration",
)


def programs(client, jobs, seed):
    shuffled = random.Random(seed).sample(list(jobs.items()), len(jobs))
    records = run_all(client, {name: job | {"cache": False} for name, job in shuffled})
    kept = ("program.pte", "reference0.npy")
    return {name: [records[name].result.artifacts[file] for file in kept] for name in jobs}


def test_programs_are_byte_identical_without_the_shortcuts(client, tmp_path):
    # Every subject, and every target.
    jobs = {f"{job['name']} {job['target']}": job for job in mixed_jobs()[::3]}
    jobs |= {name: CASES[name][0] for name in ODD_ONES}
    with serving(tmp_path, workers=2, OPRIG_SHORTCUTS="0") as plain:
        assert programs(client, jobs, 0) == programs(plain.client, jobs, 1)


def test_a_setting_turns_them_off(monkeypatch):
    monkeypatch.delenv("OPRIG_SHORTCUTS", raising=False)
    assert shortcuts.wanted()
    monkeypatch.setenv("OPRIG_SHORTCUTS", "0")
    assert not shortcuts.wanted()


@pytest.mark.parametrize(
    ("name", "stand_in", "off"),
    [
        ("executorch.exir.pass_base._ExportPassBase._fx", programs, {"known-shapes"}),
        ("torch._subclasses.fake_impls.register_op_impl", None, {"composite-overrides"}),
        ("torch.fx.GraphModule.recompile", programs, {"late-code", "late-code-in-annotation"}),
    ],
)
def test_other_code_turns_off_only_the_shortcuts_that_count_on_it(monkeypatch, name, stand_in, off):
    monkeypatch.delenv("OPRIG_SHORTCUTS", raising=False)
    assert shortcuts.wanted() == list(shortcuts.SHORTCUTS)
    monkeypatch.setattr(name, stand_in)
    monkeypatch.setattr(shortcuts, "fingerprints", shortcuts.fingerprints.__wrapped__)
    assert set(shortcuts.SHORTCUTS) - set(shortcuts.wanted()) == off
