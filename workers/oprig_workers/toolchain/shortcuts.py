"""Spares PyTorch work that it repeats for every export. The `.pte` stays the same."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from torch._C import DispatchKey
from torch._export.utils import _collect_all_valid_cia_ops
from torch._ops import OperatorBase

_cached_composite_ops = functools.cache(_collect_all_valid_cia_ops)
_py_impl = OperatorBase.py_impl


def _composite_ops() -> set[OperatorBase]:
    """The original walks every op namespace, five times a job."""
    return set(_cached_composite_ops())


def _register_kernel(op: OperatorBase, key: Any) -> Callable[[Any], Any]:
    """The original evaluates generic annotations on each of its 36,000 calls a job."""
    if type(key) is not DispatchKey or key in op.py_kernels:
        return _py_impl(op, key)

    def register(kernel: Any) -> Any:
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
        return kernel

    return register


PATCHES: dict[str, Any] = {
    "torch._ops.OperatorBase.py_impl": _register_kernel,
    "torch.export.decomp_utils._collect_all_valid_cia_ops": _composite_ops,
    "torch.export.exported_program._collect_all_valid_cia_ops": _composite_ops,
}


def apply() -> ExitStack:
    """The patches hold until what this returns is closed."""
    stack = ExitStack()
    for target, replacement in PATCHES.items():
        stack.enter_context(mock.patch(target, replacement))
    return stack
