"""Spares PyTorch and ExecuTorch work that they repeat for every job. The `.pte` stays the same.

The patches are loaded only on the versions that they were checked on. OPRIG_SHORTCUTS=0 turns them
off.
"""

import functools
import linecache
import pkgutil
from contextlib import ExitStack
from importlib.metadata import version
from unittest import mock

from oprig import settings

CHECKED_ON = {"torch": "2.13.0", "torchao": "0.18.0", "executorch": "1.5.1"}
# These have no bound, and each keeps a whole graph of every job, weights and all.
GRAPH_CACHES = (
    "executorch.exir.backend.utils:is_same_node.cache_clear",
    "torch.ao.quantization.fx.utils:assert_and_get_unique_device.cache_clear",
    "torchao.utils:_assert_and_get_unique_device.cache_clear",
)
# Nor have these, but later jobs gain from the first.
SHARED_CACHES = (
    "torch._subclasses.fake_tensor:FakeTensorMode.cache_clear",
    "torch.fx.graph_module:_loader.eval_cache.clear",
)


def forget(*, everything: bool) -> None:
    """Let go of what the toolchain keeps from jobs that are over."""
    if wanted():
        for clear in GRAPH_CACHES + everything * SHARED_CACHES:
            pkgutil.resolve_name(clear)()
    if everything:
        linecache.clearcache()


@functools.cache
def _installed(tool: str) -> str:
    return version(tool).partition("+")[0]


def wanted() -> bool:
    checked = all(_installed(tool) == number for tool, number in CHECKED_ON.items())
    return checked and bool(settings.SHORTCUTS.read())


def apply() -> ExitStack:
    """The patches hold until what this returns is closed."""
    stack = ExitStack()
    patches = pkgutil.resolve_name(f"{__package__}.patches:PATCHES") if wanted() else {}
    for target, replacement in patches.items():
        stack.enter_context(mock.patch(target, replacement, create=target.endswith("__")))
    return stack
