"""`oprig hunt` from end to end, on the shared service."""

import json
import re

import pytest

from oprig import load_suite
from tests.serving import oprig

# One of the first jobs of this seed fails.
SEED, JOBS = 2, 4


def hunt(service, folder, *more, jobs=JOBS):
    usual = {"--target": "u85", "--seed": SEED, "--jobs": jobs, "--server": service.url}
    given = {str(flag).partition("=")[0] for flag in more}
    flags = [f"{flag}={value}" for flag, value in usual.items() if flag not in given]
    return oprig("hunt", *flags, "--out", folder, *more)


def files(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def run_sizes(service):
    runs = service.client.runs(labels={"hunt": str(SEED)})
    return [len(service.client.get_run(run).jobs) for run in runs]


@pytest.fixture(scope="module")
def folder(service, tmp_path_factory):
    """A hunt that was made in two parts."""
    folder = tmp_path_factory.mktemp("hunt") / "found"
    hunt(service, folder, jobs=2)
    done = hunt(service, folder)
    assert done.returncode == 1, done.stderr
    assert run_sizes(service) == [JOBS - 2, 2]
    return folder


def test_each_file_is_a_small_job_that_fails(service, folder):
    paths = sorted(folder.glob("*.json"))
    assert paths
    reports = (f"reports/{path.stem}/{n}" for path in paths for n in ("report.md", "repro.py"))
    texts = {name for name in files(folder) if not name.endswith("/tensors.npz")}
    assert texts == {"report.md", *(path.name for path in paths), *reports}
    for path in paths:
        (record,) = service.client.wait(service.client.submit_run(load_suite(path))).jobs
        assert (record.result.verdict, record.result.cause) == ("fail", path.stem.split("-")[1])
        assert len(json.loads(path.read_text())["graph"]) <= 3
        assert f"## {path.stem}" in (folder / "report.md").read_text()


def test_the_report_has_the_coverage(folder):
    said = re.search(r"took ([\d,]+) of the ([\d,]+) branches", (folder / "report.md").read_text())
    taken, total = (int(number.replace(",", "")) for number in said.groups())
    assert 100 < taken < total / 2


def test_a_hunt_of_an_earlier_release_is_refused(service, tmp_path):
    (tmp_path / ".journal").write_text('{"key": "job 0", "value": {"kind": "right"}}')
    done = hunt(service, tmp_path)
    assert (done.returncode, "an earlier release" in done.stderr) == (2, True)


def test_the_same_seed_gives_the_same_folder(service, folder, tmp_path):
    hunt(service, tmp_path)
    assert files(tmp_path) == files(folder)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--seed=99", "holds another hunt (seed"),
        ("--target=u58", "--target"),
        ("--quantize=false", "--quantize"),
        ("--toolchain=a b", "--toolchain"),
        ("--toolchain=other", "holds another hunt (toolchains"),
        ("--jobs=0", "--jobs"),
    ],
)
def test_bad_arguments_leave_a_hunt_as_it_was(service, folder, flag, said):
    before = files(folder)
    done = hunt(service, folder, flag)
    assert (done.returncode, files(folder)) == (2, before)
    assert said in done.stderr


def test_a_folder_of_other_files_is_refused(service, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    done = hunt(service, tmp_path)
    assert (done.returncode, files(tmp_path)) == (2, {"mine.json": b"{}"})
