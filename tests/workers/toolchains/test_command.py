"""`oprig toolchain` with bad input, and when it fails: nothing is left behind, and nothing lost."""

import os
import signal
import subprocess
import sys

import pytest

from oprig.cli import main
from oprig_workers.toolchains import adding
from oprig_workers.toolchains.checkout import link_checkout
from oprig_workers.toolchains.installed import Checkout
from oprig_workers.toolchains.sources import Sources
from tests.serving import OPRIG, clean_environment, until


@pytest.fixture
def toolchains(tmp_path, monkeypatch):
    monkeypatch.setenv("OPRIG_TOOLCHAIN_DIR", str(folder := tmp_path / "data" / "toolchains"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return folder


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{root.name}/{name}")
    return root


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("add new", "say what to make it from"),
        ("add default --with numpy", "installed beside oprig"),
        ("add ../up --with numpy", "is no name for a toolchain"),
        ("add new --with=--index-url=here", "--with: expected a wheel's file, or a requirement"),
        ("add new --with absent-1-py3-none-any.whl", "--with: expected a wheel's file"),
        ("add new --checkout /", "has no backends/arm"),
        ("add new --python /absent/python", "is not a program"),
        ("remove ..", "is no name for a toolchain"),
        ("remove new", "unknown toolchain 'new'"),
        ("python new", "the toolchains are default"),
    ],
)
def test_bad_input_is_refused(toolchains, capsys, words, message):
    assert main(["toolchain", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not toolchains.parent.exists()


def test_a_program_that_is_no_python_leaves_nothing(toolchains, capsys):
    assert main(["toolchain", "add", "new", "--python=true"]) == 3
    assert "does not answer as a Python does" in capsys.readouterr().err
    assert not toolchains.parent.exists()


def test_a_failed_install_leaves_nothing(toolchains, tmp_path, capsys):
    wheel = write(tmp_path, "torn-1-py3-none-any.whl") / "torn-1-py3-none-any.whl"
    assert main(["toolchain", "add", "new", f"--with={wheel}"]) == 3
    assert "pip failed" in capsys.readouterr().err
    assert not toolchains.parent.exists()


def test_a_toolchain_that_does_not_load_leaves_nothing(toolchains, tmp_path, capsys, monkeypatch):
    (tmp_path / "broken_toolchain.py").write_text("import a_missing_module")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("oprig_workers.toolchains.child_process.MODULE", "broken_toolchain")
    monkeypatch.setattr(Sources, "installs", lambda _: [])
    assert main(["toolchain", "add", "new", f"--python={sys.executable}"]) == 3
    assert "No module named 'a_missing_module'" in capsys.readouterr().err
    assert not toolchains.parent.exists()


def test_being_stopped_leaves_nothing_and_a_second_command_is_kept_out(
    toolchains, tmp_path, capsys
):
    slow = tmp_path / "python"
    slow.write_text(f"#!/bin/sh\ntouch '{tmp_path}/begun'\nsleep 600\n")
    slow.chmod(0o755)
    command = [*OPRIG, "toolchain", "add", "new", f"--python={slow}"]
    environment = clean_environment(OPRIG_TOOLCHAIN_DIR=str(toolchains))
    with subprocess.Popen(command, env=environment) as adding:
        until((tmp_path / "begun").exists)
        codes = [main(["toolchain", *words]) for words in (command[-3:], ["remove", "new"])]
        adding.terminate()
    assert (codes, adding.returncode) == ([2, 2], 130)
    assert capsys.readouterr().err.count("another command is at work") == 2
    assert not toolchains.parent.exists()


def test_only_a_toolchains_own_folder_is_ever_deleted(toolchains, tmp_path, capsys):
    write(toolchains, "notes/mine.txt", f"old/{adding.MARK}", "old/toolchain.json")
    (toolchains / "old/link").symlink_to(write(tmp_path / "checkout", "pass.py"))
    commands = ("add notes --with=numpy", "remove notes", "add old --with=numpy", "remove old")
    assert [main(["toolchain", *words.split()]) for words in commands] == [2, 2, 2, 0]
    assert "there is a toolchain `old`" in capsys.readouterr().err
    assert [str(path.relative_to(toolchains)) for path in toolchains.rglob("*")] == [
        "notes",
        "notes/mine.txt",
    ]
    assert (tmp_path / "checkout/pass.py").exists()


def test_executorch_brings_its_own_vela_unless_another_is_named():
    sources = Sources.of(["ethos_u_vela==5.2.0", "executorch==1.4.1"], None, None)
    assert sources.installs() == [["torch", "executorch[ethos-u]==1.4.1"], ["ethos_u_vela==5.2.0"]]


def test_a_python_of_ones_own_gets_what_oprig_needs_and_keeps_its_toolchain():
    (call,) = Sources.of([], sys.executable, None).installs()
    assert any(text.startswith("pydantic") for text in call)
    assert [text for text in call if "torch" in text or "vela" in text or ";" in text] == []


def test_a_checkout_gives_its_sources_and_a_wheel_what_is_built(tmp_path):
    ours = ["backends/arm/new.py", "backends/arm/both.py", "exir/both.py", "version.txt"]
    theirs = ["backends/other/a.py", "exir/program.fbs", "extension/runtime.so"]
    unseen = ["backends/arm/deleted.py", "backends/arm/both.py", "exir/both.py"]
    sources = write(tmp_path / "sources", *ours, "extension/runtime.cpp", "exir/.both.py.swp")
    built = write(tmp_path / "built", *theirs, *unseen)
    link_checkout(Checkout(sources=sources, built=built), package := tmp_path / "executorch")
    walk = os.walk(package, followlinks=True)
    files = [f"{folder}/{name}" for folder, _, names in walk for name in names]
    files.remove(f"{package}/__init__.py")
    expected = [f"sources/{name}" for name in ours] + [f"built/{name}" for name in theirs]
    assert sorted(os.path.relpath(os.path.realpath(f), tmp_path) for f in files) == sorted(expected)
