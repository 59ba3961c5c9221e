"""Registers a Python kernel without the checks that always pass."""

import functools
from collections.abc import Callable
from typing import Any

from torch._C import DispatchKey
from torch._ops import OperatorBase

_py_impl = OperatorBase.py_impl


def register_kernel(op: OperatorBase, key: Any) -> Callable[[Any], Any]:
    """The original evaluates generic annotations on each of its 36,000 calls a job."""
    if type(key) is not DispatchKey or key in op.py_kernels:
        return _py_impl(op, key)
    return functools.partial(_store_kernel, op, key)


def _store_kernel(op: OperatorBase, key: DispatchKey, kernel: Any) -> Any:
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
    return kernel
