"""The sweep of upstream's tests: its loop on a small folder, and its table on made-up rows."""

import re
import subprocess
import sys

import pytest

from tests.clients.pytest_runs import write
from tests.serving import PATIENCE_S, ROOT, clean_environment
from tools.sweeps.upstream.__main__ import main
from tools.sweeps.upstream.journal import Journal, Launch, Row
from tools.sweeps.upstream.table import Cause, Tally, load_causes, markdown

TESTS = """
    import os
    from pathlib import Path

    import oprig
    import pytest
    import torch
    from executorch.backends.arm.test.tester.test_pipeline import EthosU85PipelineINT

    class NegOfRelu(torch.nn.Module):
        def forward(self, x):
            return -x.relu()

    def test_miscompile_u85():
        EthosU85PipelineINT(NegOfRelu(), (torch.tensor([-2.0, -1.0, 1.0, 2.0]),), []).run()

    def test_crash_u55():
        os.abort()

    @pytest.mark.xfail(strict=True)
    def test_mended_u55(): ...

    def test_needs_shortcuts_u55():
        assert torch.fx.GraphModule.recompile.__module__.startswith("oprig_workers.")

    def test_done_u55(): ...

    def test_redone_u55(): ...

    # The only function with a second turn, so the service goes at the very end.
    @pytest.mark.parametrize("case", "ab")
    def test_service_goes_u55(case):
        Path(__file__).with_suffix(f".{case}").touch()
        if len(list(Path(__file__).parent.glob("*.[ab]"))) == 2:
            raise oprig.Unreachable("no answer")

    @pytest.mark.parametrize("name", ["u55"])
    def test_tosa(name): ...
"""


@pytest.fixture(scope="module")
def swept(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    write(folder, {"ops/test_a.py": TESTS})
    journal = Journal(folder)
    journal.add(Row(test="test_a.py::test_done_u55", outcome="skipped"))
    journal.add(Row(test="test_a.py::test_redone_u55", outcome="error"))
    with (folder / "rows.jsonl").open("a") as file:
        file.write('\n{"test": "cut sho')
    flags = [f"--directory={folder}", f"--tests={folder / 'ops'}", f"--server={service.url}"]
    done = subprocess.run(
        [sys.executable, "-m", "tools.sweeps.upstream", *flags, "--redo=^error", "--audit-every=1"],
        cwd=ROOT,
        env=clean_environment(),
        timeout=3 * PATIENCE_S,
    )
    rows = {re.split(r"::|\[", test)[1]: row for test, row in journal.rows().items()}
    return done.returncode, journal, rows


def test_the_sweep_resumes_and_outlives_a_crash(swept):
    code, _, rows = swept
    assert {name: row.outcome for name, row in rows.items()} == {
        "test_miscompile_u85": "failed",
        "test_crash_u55": "error",
        "test_mended_u55": "strict xpass",
        "test_needs_shortcuts_u55": "failed",
        "test_done_u55": "skipped",
        "test_redone_u55": "passed",
        "test_service_goes_u55": "passed",
    }
    assert code == 1


def test_a_test_that_found_no_service_is_left_for_next_time(swept):
    _, journal, _ = swept
    (left,) = set(journal.planned()) - set(journal.rows())
    assert "test_service_goes_u55" in left


def test_the_shortcuts_are_audited(swept):
    _, _, rows = swept
    assert rows["test_miscompile_u85"].same_without_shortcuts is True
    assert rows["test_needs_shortcuts_u55"].same_without_shortcuts is False


def test_a_failure_leaves_its_evidence(swept):
    _, journal, rows = swept
    assert [name for name, row in rows.items() if row.compared] == ["test_miscompile_u85"]
    (evidence,) = (journal.directory / "evidence").iterdir()
    assert {"program.pte", "input0.npy", "output0.npy"} <= {p.name for p in evidence.iterdir()}


LAUNCH = Launch(job="job-1", program="0" * 64, outcome="pass", executed="command_stream")
GOOD = Row(test="test_a.py::test_u55", outcome="passed", launches=[LAUNCH], compared=True)
BAD = GOOD.model_copy(update={"outcome": "failed", "message": "AssertionError: off by 2"})


def numbered(*rows):
    return [row.model_copy(update={"test": f"{row.test}[{n}]"}) for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("rows", "left", "code"),
    [
        ([GOOD], 0, 0),
        ([GOOD], 1, 3),
        ([], 0, 3),
        ([GOOD, BAD], 1, 1),
        ([GOOD.model_copy(update={"same_without_shortcuts": False})], 0, 1),
        ([GOOD] * 49 + [GOOD.model_copy(update={"compared": False})], 0, 0),
        ([GOOD] * 48 + [GOOD.model_copy(update={"compared": False})], 0, 1),
    ],
)
def test_only_a_whole_and_explained_sweep_exits_with_0(tmp_path, rows, left, code):
    journal, rows = Journal(tmp_path), numbered(*rows)
    journal.plan([row.test for row in rows] + ["test_a.py::test_left_u85"] * left)
    for row in rows:
        journal.add(row)
    assert main(["--table-only", f"--directory={tmp_path}"]) == code


@pytest.mark.parametrize(
    ("change", "traced"),
    [
        ({}, True),
        ({"tests": "test_b"}, False),
        ({"outcome": "error"}, False),
        ({"message": "RuntimeError"}, False),
    ],
)
def test_a_cause_explains_only_what_it_describes(change, traced):
    fields = {"tests": "test_a", "outcome": "failed", "message": "off by", "cause": "Rounding."}
    text = markdown(Tally([BAD.test], [BAD], [Cause(**fields | change), *load_causes()]))
    assert ("| 1 | failed | `test_a.py` | Rounding. |" in text) == traced
    assert ("Not traced" in text) != traced
    assert "| Failed | 1 | 0 | 1 |" in text
