"""One table holds every setting, and the flags and the code follow it."""

import re
import subprocess
import sys

import pytest

from oprig import InvalidRequest, settings
from oprig.cli import build_parser
from oprig.job.limits import Limits
from tests.serving import ROOT

EVERY = [*settings.ALL, *settings.limits_of(Limits)]
VARIABLE = re.compile(r"\bOPRIG_[A-Z][A-Z_]*")


def test_the_code_names_no_variable_that_the_table_lacks():
    folders = ("clients", "service", "workers", "simulators")
    paths = {path for name in folders for path in (ROOT / name).rglob("*.py")}
    # Its names are macros of the C that it writes.
    paths.remove(ROOT / "clients/oprig/bundles/c_arrays.py")
    code = "".join(path.read_text() for path in paths)
    assert set(VARIABLE.findall(code)) <= {setting.variable for setting in EVERY}


def test_a_flag_outranks_its_variable_and_an_empty_one_is_unset(monkeypatch):
    monkeypatch.setenv("OPRIG_PORT", "tcp://10.0.0.1:8000")
    monkeypatch.setenv("OPRIG_LEASE_S", "20")
    monkeypatch.setenv("OPRIG_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("OPRIG_STALL_S", "")
    given = build_parser("serve").parse_args(["serve", "--port=1"])
    assert (given.port, given.lease_s, given.log_level, given.stall_s) == (1, 20, "debug", 60)


@pytest.mark.parametrize(
    ("setting", "text", "expected"),
    [
        (settings.PORT, "65536", "a whole number from 0 to 65535"),
        (settings.CACHE_MIB, "2 GiB", "a whole number from 0 up"),
        (settings.KEEP_DAYS, "0", "a number above 0"),
        (settings.KEEP_DAYS, "nan", "a number above 0"),
        (settings.SHORTCUTS, "of", "0 or 1"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(monkeypatch, setting, text, expected):
    monkeypatch.setenv(setting.variable, text)
    with pytest.raises(InvalidRequest) as raised:
        setting.read()
    assert str(raised.value) == f"{setting.variable}: expected {expected}, not {text!r}"


def test_help_does_not_load_what_reads_the_settings():
    command = [sys.executable, "-X", "importtime", "-m", "oprig", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "oprig.settings" in imported
    assert "pydantic" not in imported
