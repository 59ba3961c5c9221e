"""Spares PyTorch and ExecuTorch work that they repeat for every job. The `.pte` stays the same.

A shortcut is on only where the code that it replaces, and the code whose effect it takes for
granted, is letter for letter code that it was proven against. `proven.json` has the digests, and
`python -m tools.generators.proven_shortcuts` adds a toolchain's. OPRIG_SHORTCUTS=0 turns all off.
"""

import functools
import hashlib
import inspect
import json
import linecache
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from oprig import settings

PROVEN = Path(__file__).with_name("proven.json")
PROGRAM = "torch.export.exported_program"
PASSES = "executorch.exir.pass_base"
ARM_PASSES = "executorch.backends.arm._passes.arm_pass_manager"
HISTOGRAM = "torchao.quantization.pt2e.observer.HistogramObserver"


class Shortcut(NamedTuple):
    patches: dict[str, str]
    """This maps each name that is replaced to its replacement in the package `patches`."""
    relies_on: tuple[str, ...] = ()


SHORTCUTS = {
    "composite-ops": Shortcut(
        {
            "torch.export.decomp_utils._collect_all_valid_cia_ops": "composite_ops:composite_ops",
            f"{PROGRAM}._collect_all_valid_cia_ops": "composite_ops:composite_ops",
        },
        (
            "torch._export.utils._collect_all_valid_cia_ops_for_namespace",
            "torch._ops._OpNamespace.__getattr__",
            "torch._ops._Ops.__getattr__",
        ),
    ),
    "kernel-registration": Shortcut({"torch._ops.OperatorBase.py_impl": "kernels:register_kernel"}),
    "composite-overrides": Shortcut(
        {f"{PROGRAM}._override_composite_implicit_decomp": "overrides:override_composites"},
        (
            "torch._subclasses.fake_impls.register_op_impl",
            "torch._subclasses.fake_impls._deregister_op_impl",
        ),
    ),
    "settled-graphs": Shortcut(
        {f"{PROGRAM}.ExportedProgram.run_decompositions": "decompositions:decompose_if_needed"},
        (
            f"{PROGRAM}._decompose_exported_program",
            f"{PROGRAM}._decompose_and_get_gm_with_new_signature_constants",
        ),
    ),
    "known-shapes": Shortcut(
        {f"{PASSES}._ExportPassBase._fx": "shapes:replay_node"},
        (
            f"{PASSES}._ExportPassBase.ExportTracer.create_arg",
            f"{PASSES}._ExportPassBase.ExportTracer.set_metadata",
            f"{PASSES}.ProxyValue",
            "torch._subclasses.fake_tensor.in_kernel_invocation_manager",
        ),
    ),
    "late-code": Shortcut(
        {
            "torch.fx.GraphModule.recompile": "late_code:generate_code_when_needed",
            "torch.fx.GraphModule.code": "late_code:code",
        }
    ),
    "late-code-in-annotation": Shortcut(
        {
            f"{ARM_PASSES}.ArmPassManager.transform_for_annotation_pipeline": (
                "annotation:transform_for_annotation"
            )
        },
        ("torch.fx.GraphModule.recompile",),
    ),
    "shared-ancestry": Shortcut(
        {"torch.fx.traceback.NodeSource.__deepcopy__": "idle_work:same_source"},
    ),
    "no-random-state": Shortcut(
        {"torch._decomp.decompositions_for_rng.PhiloxState.reset": "idle_work:reset_random_state"},
        ("torch._decomp.decompositions_for_rng.PhiloxState",),
    ),
    "known-ranges": Shortcut(
        {f"{HISTOGRAM}._non_linear_param_search": "ranges:search_range"},
        (f"{HISTOGRAM}._compute_quantization_error", f"{HISTOGRAM}._get_norm"),
    ),
}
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
    """Frees what the toolchain keeps from jobs that are over."""
    for clear in GRAPH_CACHES + everything * SHARED_CACHES if settings.SHORTCUTS.read() else ():
        # A toolchain without such a cache has nothing to let go of.
        with suppress(AttributeError):
            if clear.partition(":")[0] in sys.modules:
                pkgutil.resolve_name(clear)()
    if everything:
        linecache.clearcache()


@functools.cache
def fingerprints() -> dict[str, str | None]:
    """These are kept by shortcut, as the code is no longer the toolchain's once it is patched."""
    return {name: fingerprint(shortcut) for name, shortcut in SHORTCUTS.items()}


def fingerprint(shortcut: Shortcut) -> str | None:
    """Returns None where the toolchain lacks some of the code."""
    try:
        sources = [_source(name) for name in (*shortcut.patches, *shortcut.relies_on)]
    except (ImportError, AttributeError, OSError, TypeError):
        return None
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]


def _source(name: str) -> str:
    # A special method is added, and so it is the class that counts.
    found = pkgutil.resolve_name(name.removesuffix(".__deepcopy__"))
    code: Any = found.fget if isinstance(found, property) else found
    return inspect.getsource(code)


def wanted() -> list[str]:
    if not settings.SHORTCUTS.read():
        return []
    proven = json.loads(PROVEN.read_bytes())
    return [name for name, own in fingerprints().items() if own in proven.get(name, ())]


def apply(names: Iterable[str] | None = None) -> ExitStack:
    """Applies the wanted shortcuts, by default. They hold until the returned stack is closed."""
    # All are loaded before any is put in place, as each keeps the original that it falls back on.
    patches = {
        target: pkgutil.resolve_name(f"{__package__}.patches.{replacement}")
        for name in (wanted() if names is None else names)
        for target, replacement in SHORTCUTS[name].patches.items()
    }
    stack = ExitStack()
    for target, replacement in patches.items():
        stack.enter_context(mock.patch(target, replacement, create=target.endswith("__")))
    return stack
