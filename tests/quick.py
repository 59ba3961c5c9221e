"""`pytest --quick`: a test is left out at the moment when it reaches for something slow.

That is when it or its module imports the toolchain or the browser, when it starts a service with
workers, and when it starts a lab of several processes. Only a test that has a command start a
private service must say so, with the marker `toolchain`.
"""

import sys

import pytest

from tools.lab.processes import Lab

SLOW = {
    **dict.fromkeys(
        ["torch", "executorch", "ethosu", "tosa_serializer", "tosa_reference_model"],
        "the toolchain",
    ),
    "playwright": "a browser",
}


class _Guard:
    def find_spec(self, name, path=None, target=None):
        if name in SLOW:
            needs(SLOW[name])


def keep_quick(patch):
    patch.setattr(sys, "meta_path", [_Guard(), *sys.meta_path])
    patch.setattr(Lab, "__enter__", lambda lab: needs("a lab"))


def needs(what):
    if any(isinstance(finder, _Guard) for finder in sys.meta_path):
        pytest.skip(f"needs {what}", allow_module_level=True)
