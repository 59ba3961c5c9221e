"""The program under test is the one that the toolchain would make without us."""

import random

from oprig_workers.internals import shortcuts
from tests.serving import run_all, serving
from tests.workers.test_jobs import CASES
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


def test_they_apply_only_where_they_were_checked(monkeypatch):
    monkeypatch.delenv("OPRIG_SHORTCUTS", raising=False)
    assert shortcuts.wanted()
    monkeypatch.setenv("OPRIG_SHORTCUTS", "0")
    assert not shortcuts.wanted()
    monkeypatch.delenv("OPRIG_SHORTCUTS")
    monkeypatch.setitem(shortcuts.fingerprints(), "late-code", "0" * 16)
    assert set(shortcuts.SHORTCUTS) - set(shortcuts.wanted()) == {"late-code"}
