"""Every pytest beside oprig loads this entry point, so it must import under any version."""

import pytest

FITS = hasattr(pytest, "StashKey")

pytest_plugins = ["oprig_pytest.hooks", "oprig_pytest.fixtures"] if FITS else []


def pytest_report_header() -> list[str]:
    return [] if FITS else ["oprig: the plugin is off, as it needs pytest 7 or later"]
