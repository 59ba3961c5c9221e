"""Runs pytest on files that a test writes, as a user would, and reads its JUnit XML."""

import subprocess
import sys
import textwrap
from dataclasses import dataclass
from xml.etree import ElementTree

from tests.serving import PATIENCE_S, ROOT, clean_environment

EXAMPLES = ROOT / "examples" / "pytest"
# Whatever other plugins are installed take seconds to load. `oprig` is the entry point's name.
NO_PLUGINS = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
PYTEST = [*NO_PLUGINS, "-p", "oprig"]


@dataclass
class Finished:
    code: int
    output: str
    cases: dict
    """The `testcase` elements, by name."""

    @property
    def outcomes(self):
        return {name: _outcome(case) for name, case in self.cases.items()}

    def text(self, name):
        return "".join(self.cases[name].itertext())

    def jobs(self, name):
        found = self.cases[name].iterfind("properties/property[@name='oprig_job']")
        return [element.get("value") for element in found]


def _outcome(case):
    for element in case:
        if element.tag in ("failure", "error", "skipped"):
            return "xfail" if element.get("type") == "pytest.xfail" else element.tag
    return "pass"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def run_pytest(folder, *arguments, files=None, command=PYTEST, **settings):
    write(folder, files or {})
    report = folder / "junit.xml"
    report.unlink(missing_ok=True)
    done = subprocess.run(
        [*command, f"--junitxml={report}", "-ra", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=folder,
        env=clean_environment(COLUMNS="200", **settings),
        timeout=3 * PATIENCE_S,
    )
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return Finished(done.returncode, done.stdout + done.stderr, {c.get("name"): c for c in cases})
