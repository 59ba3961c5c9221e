"""Real toolchains: another Vela, another ExecuTorch and an edited Arm back end, on one torch."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oprig import load_suite
from oprig_workers.internals.shortcuts import SHORTCUTS
from tests.clients.pytest_runs import PYTEST
from tests.jobs import COSH
from tests.serving import PATIENCE_S, ROOT, clean_environment, oprig, serving
from tests.workers.tflite_models import classifier

pytestmark = pytest.mark.toolchain

FLOAT_COSH = COSH | {"target": "TOSA-1.0+FP", "quantize": False}
COSH_PASS = "backends/arm/_passes/decompose_cosh_pass.py"
UPSTREAM_TEST = """
import torch
from executorch.backends.arm.test import common
from executorch.backends.arm.test.tester.test_pipeline import EthosU55PipelineINT
from importlib.metadata import version

@common.XfailIfNoCorstone300
def test_relu_u55_INT():
    assert version("executorch") == "1.4.1"
    EthosU55PipelineINT(torch.nn.ReLU(), (torch.tensor([-1.0, 2.0]),), aten_ops=[]).run()
"""


def git(folder, *arguments, **settings):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *author, *map(str, arguments)],
        cwd=folder,
        env=clean_environment(GIT_CONFIG_GLOBAL=os.devnull, **settings),
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_S,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("the checkout")
    (installed,) = importlib.util.find_spec("executorch").submodule_search_locations
    unused = shutil.ignore_patterns("__pycache__", "test")
    shutil.copytree(f"{installed}/backends/arm", folder / "backends/arm", ignore=unused)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "good")
    return folder


@pytest.fixture(scope="module")
def toolchains(tmp_path_factory, checkout):
    own = {"OPRIG_TOOLCHAIN_DIR": str(tmp_path_factory.mktemp("the shelf"))}
    for flags in (
        ["old", "--with=executorch==1.4.1"],
        ["mine", "--with=ethos-u-vela==5.2.0", f"--checkout={checkout}"],
    ):
        done = oprig("toolchain", "add", *flags, **own)
        assert done.returncode == 0, done.stderr
        assert "Successfully installed" in done.stderr
    return own


@pytest.fixture(scope="module")
def lab(tmp_path_factory, toolchains):
    warm = {"OPRIG_FIRST_TOOLCHAIN": "old", "OPRIG_WARM_TOOLCHAINS": "2"}
    with serving(tmp_path_factory.mktemp("data"), workers=1, **toolchains, **warm) as served:
        yield served


def test_they_are_listed_and_hold_no_torch_of_their_own(toolchains):
    rows = [
        line.split()[:3] for line in oprig("toolchain", "list", **toolchains).stdout.splitlines()
    ]
    assert rows[1:] == [
        ["default", "1.5.1", "5.1.0"],
        ["mine", "1.5.1", "5.2.0"],
        ["old", "1.4.1", "5.1.0"],
    ]
    assert list(Path(toolchains["OPRIG_TOOLCHAIN_DIR"]).glob("*/lib/*/site-packages/torch")) == []


def test_an_older_executorch_borrows_no_module_from_the_newer(toolchains):
    ask = "import importlib.util as u; print(u.find_spec('executorch.lib'))"
    assert importlib.util.find_spec("executorch.lib")
    assert oprig("toolchain", "python", "old", "-c", ask, **toolchains).stdout == "None\n"


def test_a_run_on_two_toolchains_ends_with_what_changed(lab, tmp_path):
    known = load_suite(ROOT / "examples/known-faults.yaml").run.entries()
    (fault,) = (job for job in known if job["name"] == "batched-conv-with-stride-4")
    fault["xfail"] = {"cause": "mismatch", "versions": {"ethos-u-vela": "<5.2"}}
    (suite := tmp_path / "suite.json").write_text(json.dumps([fault, COSH]))
    done = oprig("run", suite, "--toolchain=old", "--toolchain=mine", f"--server={lab.url}")
    assert done.returncode == 0, done.stdout
    changes = done.stdout.partition("from old to mine")[2]
    assert changes.startswith(" (executorch 1.4.1 -> 1.5.1, ethos-u-vela 5.1.0 -> 5.2.0)")
    assert (
        "fixed  batched-conv-with-stride-4  ethos-u85-128 int8: xfail/mismatch -> pass" in changes
    )
    assert "newly wrong" not in changes
    results = [job.result for job in lab.client.get_run(lab.client.runs()[0]).jobs]
    assert {(r.toolchain, r.versions["executorch"], r.executed) for r in results} == {
        ("old", "1.4.1", "command_stream"),
        ("mine", "1.5.1", "command_stream"),
    }
    assert [result.shortcuts for result in results] == [list(SHORTCUTS)] * 4


def test_a_toolchain_that_mends_a_known_fault_is_the_way_out(lab):
    known = load_suite(ROOT / "examples/known-faults.yaml").run.entries()
    (fault,) = (job for job in known if job["name"] == "batched-conv-with-stride-4")
    result = lab.client.run(fault | {"xfail": None, "toolchain": "old", "explain": True}).result
    assert (result.verdict, result.known_fault.mended_in) == ("fail", "ethos-u-vela 5.2.0")
    assert result.way_out.paste == "toolchain: mine"


def test_a_hunt_runs_each_job_on_each_toolchain(lab, tmp_path):
    flags = ["--target=u85", "--jobs=2", "--toolchain=old", "--toolchain=mine"]
    done = oprig("hunt", *flags, f"--out={tmp_path}", f"--server={lab.url}")
    assert done.returncode in (0, 1), done.stderr
    (run,) = lab.client.runs(labels={"hunt": "0"})
    assert [job.toolchain for job in lab.client.get_run(run).jobs] == ["old", "old", "mine", "mine"]
    assert "## Where the toolchains differ" in (tmp_path / "report.md").read_text()


def test_upstreams_tests_are_compiled_by_the_toolchain_that_is_named(lab, toolchains, tmp_path):
    (tmp_path / "test_relu.py").write_text(UPSTREAM_TEST)
    done = subprocess.run(
        [*PYTEST, "--oprig", "--oprig-toolchain=old", f"--oprig-server={lab.url}"],
        cwd=tmp_path,
        env=clean_environment(**toolchains),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "executed command_stream" in done.stdout
    assert "runner numpy, toolchain old" in done.stdout
    assert "1 passed" in done.stdout


def test_an_edit_shows_in_the_next_job_and_git_bisect_finds_it(lab, checkout, tmp_path):
    job, source = FLOAT_COSH | {"toolchain": "mine"}, checkout / COSH_PASS
    good, was = source.read_text(), source.stat()
    assert [lab.client.run(job).result.cached for _ in range(2)] == [False, True]

    def commit(message, text):
        source.write_text(text)
        git(checkout, "commit", "--all", "--allow-empty", "-m", message)

    commit("broken", good + "(")
    commit("good again", good)
    commit("bad", good.replace("(numer, 0.5)", "(numer, 0.6)"))
    # Python itself would take this for the file whose bytecode it has.
    os.utime(source, ns=(was.st_atime_ns, was.st_mtime_ns))
    edited = lab.client.run(job)
    assert (edited.outcome, edited.result.cached) == ("fail/mismatch", False)

    (suite := tmp_path / "suite.json").write_text(json.dumps(FLOAT_COSH))
    git(checkout, "bisect", "start", "HEAD", "HEAD~3")
    # As git might have chosen.
    git(checkout, "checkout", "--detach", "refs/bisect/bad~2")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = [ROOT / "examples/bisect.sh", suite, "--toolchain=mine"]
    printed = git(checkout, "bisect", "run", *script, PATH=path, OPRIG_SERVER=lab.url)
    assert "does not load (SyntaxError: '(' was never closed" in printed
    assert f"{source}:" in printed
    log = [line.split() for line in git(checkout, "bisect", "log").splitlines()]
    told = [(words[1], words[-1]) for words in log if words[0] == "#" and words[1] != "status:"]
    assert told[-3:] == [("skip:", "broken"), ("good:", "again"), ("first", "bad")]


def test_a_vela_that_is_too_old_for_executorch_serves_tflite_files(tmp_path):
    own = {"OPRIG_TOOLCHAIN_DIR": str(tmp_path / "toolchains")}
    added = oprig("toolchain", "add", "vendor", "--with=ethos-u-vela==4.3.0", **own)
    assert (added.returncode, "for .tflite models alone" in added.stderr) == (0, True), added.stderr
    with serving(tmp_path / "data", workers=1, OPRIG_FIRST_TOOLCHAIN="vendor", **own) as served:
        client, on_it = served.client, {"target": "u55", "toolchain": "vendor"}
        result = client.run({"program": {"blob": client.upload(classifier())}} | on_it).result
        assert (result.verdict, result.versions["ethos-u-vela"]) == ("pass", "4.3.0")
        refused = client.run(COSH | on_it).result
        assert (refused.cause, ".tflite models alone" in refused.message) == ("no_runner", True)
