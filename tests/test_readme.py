"""The manual's examples, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from tests.jobs import FILL
from tests.serving import ROOT, clean_environment

README = (ROOT / "README.md").read_text()
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def blocks(language, page=README):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def printed(script):
    """What a script's comments say that it prints."""
    return re.findall(r"print\(.*\)  # (.*)", script)


def shows(shown, output):
    """A `…` in the manual stands for any text."""
    return re.match(".*".join(map(re.escape, shown.split("…"))), output, re.DOTALL)


def shell(script, cwd, **settings):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, **settings)
    command = ["bash", "-e", "-c", script]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_demos_table(service):
    def cells(table):
        """Estimates may vary from one compile to the next."""
        return [re.sub(r"[\d,.]+ (?=estimated|ms)", "", row).split() for row in table.splitlines()]

    done = shell("oprig run examples/first.yaml", ROOT, OPRIG_SERVER=service.url)
    _, shown = blocks("text")
    missing = [row for row in cells(shown) if row not in cells(done.stdout)]
    assert missing == [["…"]], done.stdout


def test_the_curl_example(service, tmp_path):
    (script,) = [block for block in blocks("sh") if block.startswith("curl")]
    done = shell(script.replace("http://127.0.0.1:8000", service.url), tmp_path)
    result = json.loads(done.stdout)["result"]
    assert (result["verdict"], result["executed"]) == ("pass", "command_stream")


def test_the_python_examples(service, tmp_path):
    script = "\n".join(blocks("python"))
    (tmp_path / "example.py").write_text(script)
    done = shell("python example.py", tmp_path, OPRIG_SERVER=service.url)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == printed(script) != []


def test_the_tutorial(service, tmp_path):
    script = "\n".join(blocks("python", TUTORIAL))
    (tmp_path / "tutorial.py").write_text(script)
    done = shell("python tutorial.py", tmp_path, OPRIG_SERVER=service.url)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    failure = [line for line in lines if line.startswith(("fail/", " "))]
    assert [line for line in lines if line not in failure] == printed(script)
    (shown,) = blocks("text", TUTORIAL)
    assert shows(shown, "\n".join(failure))

    (suite,), (command,) = blocks("yaml", TUTORIAL), blocks("sh", TUTORIAL)
    (tmp_path / "lines.yaml").write_text(suite)
    done = shell(command, tmp_path, OPRIG_SERVER=service.url)
    assert done.returncode == 0, done.stdout + done.stderr
    report = ElementTree.parse(tmp_path / "oprig.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", "0")

    done = shell(blocks("sh")[0], tmp_path, OPRIG_SERVER=service.url)
    assert shows(blocks("text")[0], done.stdout), done.stdout + done.stderr


def ci_commands(name):
    """What an example runs, without the step that installs oprig."""
    if name.endswith(".sh"):
        return f"sh '{ROOT}/examples/ci/{name}' tests/ops.json"
    document = YAML(typ="safe").load(ROOT / "examples/ci" / name)
    steps = document.get("jobs", {}).get("oprig", {}).get("steps", [])
    lines = [step["run"] for step in steps if "run" in step] or document["oprig"]["script"]
    return "\n".join(line for line in lines if not line.startswith("pip install"))


@pytest.mark.parametrize("name", ["github.yml", "gitlab.yml", "curl.sh"])
def test_a_ci_example_follows_the_verdicts(service, tmp_path, name):
    (tmp_path / "tests").mkdir()
    settings = {"OPRIG_SERVER": service.url, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    for want, status in (([3, 3], 0), ([0, 0], 1)):
        job = FILL | {"expect": {"outputs": [{"data": want}]}}
        (tmp_path / "tests/ops.json").write_text(json.dumps({"jobs": [job]}))
        done = shell(ci_commands(name), tmp_path, **settings)
        assert done.returncode == status, done.stderr
        assert ElementTree.parse(tmp_path / "oprig.xml").getroot().get("failures") == str(status)


@pytest.mark.toolchain
def test_the_github_example_needs_no_lab(tmp_path):
    """GitHub gives a fork's pull request an empty value for each variable and secret."""
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/ops.json").write_text(json.dumps({"jobs": [FILL]}))
    empty = {"OPRIG_SERVER": "", "OPRIG_TOKEN": "", "GITHUB_STEP_SUMMARY": str(tmp_path / "s.md")}
    done = shell(ci_commands("github.yml"), tmp_path, **empty)
    assert (done.returncode, "1 pass" in done.stdout) == (0, True), done.stderr
