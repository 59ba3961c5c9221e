"""What the ways to install oprig do with an old pip, and with a Python that is too new."""

import hashlib
import os
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from oprig import ServiceError
from oprig.cli.command import needs_extra
from tests.serving import PATIENCE_S, ROOT


def make(folder, *arguments):
    command = ["make", "--no-print-directory", f"VENV={folder}/venv", *arguments, "install"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def publish(index, name, version, requires=""):
    """An empty package, listed as PyTorch's index lists them: with its metadata beside it."""
    folder, file = index / name.replace("_", "-"), f"{name}-{version}-py3-none-any.whl"
    folder.mkdir(parents=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
    parts = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}
    with zipfile.ZipFile(folder / file, "w") as wheel:
        for part, text in parts.items():
            wheel.writestr(f"{name}-{version}.dist-info/{part}", text)
    (folder / f"{file}.metadata").write_text(metadata)
    digest = hashlib.sha256(metadata.encode()).hexdigest()
    link = f'<a href="{file}" data-dist-info-metadata="sha256={digest}">{file}</a>'
    (folder / "index.html").write_text(f"<!DOCTYPE html>{link}")


def test_only_torch_itself_comes_from_its_index(tmp_path):
    """pip 23.0 takes `typing_extensions` there for another package than `typing-extensions`."""
    index = tmp_path / "index"
    publish(index, "torch", "2.13.0+cpu", "Requires-Dist: typing-extensions\n")
    publish(index, "typing_extensions", "4.15.0")
    steps = make(tmp_path, "--dry-run", f"TORCH_INDEX={index.as_uri()}").stdout.splitlines()
    (step,) = (line.split() for line in steps if "torch==" in line)
    target = tmp_path / "installed"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PIP_")}
    subprocess.run(
        [sys.executable, "-m", "pip", *step[1:], f"--target={target}"],
        env=environment | {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        check=True,
        timeout=PATIENCE_S,
    )
    assert [path.name for path in target.iterdir()] == ["torch-2.13.0+cpu.dist-info"]


def test_make_refuses_python_3_14_before_it_installs_anything(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 14, 0)")
    done = make(tmp_path, f"PYTHON=PYTHONPATH={tmp_path} {sys.executable}")
    assert done.returncode != 0
    assert "needs Python 3.11 to 3.13" in done.stderr
    assert not (tmp_path / "venv").exists()


@pytest.mark.parametrize(("minor", "fits"), [(11, True), (13, True), (14, False)])
def test_where_pip_leaves_the_toolchain_out_a_command_says_why(monkeypatch, minor, fits):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    markers = [Requirement(text).marker for text in extras["worker"] if "torch" in text]
    assert [marker.evaluate({"python_version": f"3.{minor}"}) for marker in markers] == [fits] * 2
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor, 0))
        with pytest.raises(ServiceError) as raised, needs_extra("worker"):
            raise ModuleNotFoundError(name="torch")
    assert ("under Python 3.11 to 3.13" not in str(raised.value)) == fits
