"""`pytest --without-toolchain`: a test is left out at the moment when it reaches for the toolchain.

That is when it or its module imports PyTorch, or when it starts a service with workers. A test
that has a command start a private service says so with the marker `toolchain`.
"""

import sys

import pytest


class NoToolchain:
    def find_spec(self, name, path=None, target=None):
        if name in ("torch", "executorch"):
            needs_toolchain()


def needs_toolchain():
    if any(isinstance(finder, NoToolchain) for finder in sys.meta_path):
        pytest.skip("needs the toolchain", allow_module_level=True)
