"""Keeps the kernels that stand in for composite ops during a trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._subclasses.fake_impls import _deregister_op_impl, register_op_impl
from torch._subclasses.fake_impls import op_implementations_dict as FAKE_RULES
from torch.export import exported_program

_override = exported_program._override_composite_implicit_decomp


class _Override(NamedTuple):
    before: dict[Any, Any]
    during: dict[Any, Any]
    fake_rule: Any


_overrides: dict[OpOverload, _Override] = {}


@contextmanager
def override_composites(replacements: dict[OpOverload, Any]) -> Iterator[None]:
    """The original makes the same 15 kernels for each of 500 ops, six times a job."""
    known = {
        op: override
        for op in replacements
        if (override := _overrides.get(op)) and op.py_kernels == override.before
        if op not in FAKE_RULES
    }
    rest = {op: kernel for op, kernel in replacements.items() if op not in known}
    before = {op: op.py_kernels.copy() for op in rest if op not in FAKE_RULES}
    with _override(rest):
        for op, kernels in before.items():
            _overrides[op] = _Override(kernels, op.py_kernels.copy(), FAKE_RULES[op])
        for op, override in known.items():
            op.py_kernels.update(override.during)
            op.py_kernels[DispatchKey.CompositeImplicitAutograd] = replacements[op]
            op._dispatch_cache.clear()
            register_op_impl(op)(override.fake_rule)
        try:
            yield
        finally:
            for op, override in known.items():
                op.py_kernels.clear()
                op.py_kernels.update(override.before)
                op._dispatch_cache.clear()
                _deregister_op_impl(op)
