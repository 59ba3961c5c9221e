"""Patches that spare lowering its repeated work, since a sweep lowers thousands of tests."""

import functools
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from executorch.backends.arm.tosa.backend import TOSABackend
from executorch.exir.program._program import contains_any_call_fn_target_op
from torch._C import DispatchKey
from torch._export.utils import _collect_all_valid_cia_ops
from torch._ops import OperatorBase, OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torchao.quantization.pt2e.observer import HistogramObserver

_cached_composite_ops = functools.cache(_collect_all_valid_cia_ops)
_cumsum = torch.cumsum
_decompose = ExportedProgram.run_decompositions
_py_impl = OperatorBase.py_impl
_recompile = GraphModule.recompile
_search_range = HistogramObserver._non_linear_param_search
_to_tosa = TOSABackend._preprocess


def _composite_ops() -> set[OperatorBase]:
    """The original walks every op namespace, five times a test."""
    return set(_cached_composite_ops())


def _decompose_if_needed(program: ExportedProgram, table: Any = None) -> ExportedProgram:
    """Lowering traces a graph three times, though most have nothing to gain from two of them."""
    module = program.graph_module
    if table is None or not _is_functional(module) or contains_any_call_fn_target_op(module, table):
        program = _decompose(program, table)
    return program


def _is_functional(module: GraphModule) -> bool:
    return all(
        node.target is operator.getitem
        or (isinstance(node.target, OpOverload) and not _aliases(node.target))
        for node in module.graph.nodes
        if node.op == "call_function"
    )


def _aliases(op: OpOverload) -> bool:
    declared = any(arg.alias_info is not None for arg in op._schema.arguments)
    return declared or torch.Tag.maybe_aliasing_or_mutating in op.tags


def _export_without_dynamo(*args: Any, strict: bool, **kwargs: Any) -> Any:
    return torch.export.export(*args, strict=False, **kwargs)


def _register_kernel(op: OperatorBase, key: Any) -> Any:
    """The original evaluates generic annotations on each of its 36,000 calls a test."""
    if type(key) is not DispatchKey or key in op.py_kernels:
        return _py_impl(op, key)

    def register(kernel: Any) -> Any:
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
        return kernel

    return register


def _search_range_in_numpy(observer: HistogramObserver) -> Any:
    """The search indexes its cumulative sum an element at a time, which tensors do slowly."""
    with mock.patch.object(torch, "cumsum", lambda values, dim: _cumsum(values, dim).numpy()):
        return _search_range(observer)


def _recompile_on_call(module: GraphModule) -> None:
    def forward(self: GraphModule, *args: Any, **kwargs: Any) -> Any:
        _recompile(self)
        return self.forward(*args, **kwargs)

    type(module).forward = forward


def _recompile_unless_empty(module: GraphModule) -> Any:
    """Every pass starts by building an empty module, which it never calls."""
    return _recompile(module) if len(module.graph.nodes) else _recompile_on_call(module)


def _to_tosa_without_codegen(*args: Any) -> Any:
    """The back end's passes interpret their graphs, and have no use for Python code of each."""
    with mock.patch.object(GraphModule, "recompile", _recompile_on_call):
        return _to_tosa(*args)


PATCHES: dict[str, Any] = {
    "executorch.backends.arm.test.tester.quantize.export": _export_without_dynamo,
    "executorch.backends.arm.tosa.backend.TOSABackend._preprocess": _to_tosa_without_codegen,
    "executorch.backends.test.harness.stages.export.export": _export_without_dynamo,
    "torch._ops.OperatorBase.py_impl": _register_kernel,
    "torch.export.ExportedProgram.run_decompositions": _decompose_if_needed,
    "torch.export.decomp_utils._collect_all_valid_cia_ops": _composite_ops,
    "torch.export.exported_program._collect_all_valid_cia_ops": _composite_ops,
    "torch.fx.GraphModule.recompile": _recompile_unless_empty,
    # Each pass deep-copies every node's whole ancestry, which nothing changes afterwards.
    "torch.fx.traceback.NodeSource.__deepcopy__": lambda source, _memo: source,
    "torchao.quantization.pt2e.observer.HistogramObserver._non_linear_param_search": (
        _search_range_in_numpy
    ),
}


@contextmanager
def applied() -> Iterator[None]:
    with ExitStack() as stack:
        for target, replacement in PATCHES.items():
            stack.enter_context(mock.patch(target, replacement, create=target.endswith("__")))
        yield
