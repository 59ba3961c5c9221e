"""Spares PyTorch and ExecuTorch work that they repeat for every job. The `.pte` stays the same.

Every reach into their internals for the sake of speed is here. OPRIG_SHORTCUTS=0 turns it all off.
"""

import functools
import operator
import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any
from unittest import mock
from weakref import WeakSet

import torch
from torch._C import DispatchKey
from torch._export.utils import _collect_all_valid_cia_ops
from torch._ops import OperatorBase, OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen
from torchao.quantization.pt2e.observer import HistogramObserver

CHECKED_ON = {"torch": "2.13.0", "torchao": "0.18.0", "executorch": "1.5.1"}
MOST_RANGES = 256
# What a log line shows for such a module.
NOT_GENERATED = "# The code of this module has not been generated."

_cumsum = torch.cumsum
_decompose = ExportedProgram.run_decompositions
_generate_code = GraphModule.recompile
_py_impl = OperatorBase.py_impl
_search = HistogramObserver._non_linear_param_search

_EMPTY = torch.tensor(())
_ranges: dict[tuple[Any, ...], Any] = {}
_retraced: WeakSet[GraphModule] = WeakSet()


@functools.lru_cache(maxsize=1)
def _composite_ops_among(ops_seen: int) -> frozenset[OperatorBase]:
    return frozenset(_collect_all_valid_cia_ops())


def _composite_ops() -> set[OperatorBase]:
    """The original walks every op namespace, five times a job. They only ever grow."""
    ops_seen = sum(len(getattr(torch.ops, namespace)._dir) for namespace in torch.ops._dir)
    return set(_composite_ops_among(ops_seen))


def _register_kernel(op: OperatorBase, key: Any) -> Callable[[Any], Any]:
    """The original evaluates generic annotations on each of its 36,000 calls a job."""
    if type(key) is not DispatchKey or key in op.py_kernels:
        return _py_impl(op, key)
    return functools.partial(_store_kernel, op, key)


def _store_kernel(op: OperatorBase, key: DispatchKey, kernel: Any) -> Any:
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
    return kernel


def _decompose_if_needed(program: ExportedProgram, table: Any = None) -> ExportedProgram:
    """Lowering traces a graph three times. After the first, most have nothing left to change."""
    settled = (
        table is not None
        and program.graph_module in _retraced
        and all(
            spec.kind == OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs
        )
        and all(_traces_to_itself(node, table) for node in program.graph.nodes)
    )
    if not settled:
        program = _decompose(program, table)
        _retraced.add(program.graph_module)
    return program


def _traces_to_itself(node: torch.fx.Node, table: Any) -> bool:
    op = node.target
    if node.op in ("placeholder", "output") or op is operator.getitem:
        return True
    return (
        isinstance(op, OpOverload)
        and op.namespace in ("aten", "quantized_decomposed")
        and op not in table
        and torch.Tag.maybe_aliasing_or_mutating not in op.tags
        and all(argument.alias_info is None for argument in op._schema.arguments)
    )


def _generate_code_when_needed(module: GraphModule) -> None:
    """Passes interpret their graphs, so nearly all of 400 generated functions are never called."""
    if isinstance(module.graph._codegen, _PyTreeCodeGen):
        # Export reads the signature of these.
        _generate_code(module)
        return

    def forward(self: GraphModule, *args: Any, **kwargs: Any) -> Any:
        _generate_code(self)
        return self.forward(*args, **kwargs)

    module._code = NOT_GENERATED
    type(module).forward = forward


def _code(module: GraphModule) -> str:
    if module._code is NOT_GENERATED:
        _generate_code(module)
    return str(module._code)


def _search_range(observer: HistogramObserver) -> Any:
    """The targets of one case observe the same values, and tensors are slow to index singly."""
    bounds = (observer.min_val, observer.max_val)
    seen = (observer.histogram, *bounds)
    key = (observer.dst_nbins, *((t.dtype, t.double().numpy().tobytes()) for t in seen))
    if key not in _ranges:
        if len(_ranges) == MOST_RANGES:
            _ranges.clear()
        in_numpy = observer.histogram.dtype == torch.float32
        with mock.patch.object(torch, "cumsum", _cumsum_in_numpy if in_numpy else _cumsum):
            _ranges[key] = _search(observer)
    return tuple(bound.clone() for bound in _ranges[key])


def _cumsum_in_numpy(values: torch.Tensor, dim: int) -> Any:
    return _cumsum(values, dim).numpy()


def _reset_random_state(state: Any) -> None:
    """The original makes fake tensors, which only a graph that draws random numbers reads."""
    state.seed = state.base_offset = _EMPTY
    state.relative_offset = 0
    state.offset_advanced_at_least_once = False


PATCHES: dict[str, Any] = {
    "torch._decomp.decompositions_for_rng.PhiloxState.reset": _reset_random_state,
    "torch._ops.OperatorBase.py_impl": _register_kernel,
    "torch.export.ExportedProgram.run_decompositions": _decompose_if_needed,
    "torch.export.decomp_utils._collect_all_valid_cia_ops": _composite_ops,
    "torch.export.exported_program._collect_all_valid_cia_ops": _composite_ops,
    "torch.fx.GraphModule.code": property(_code),
    "torch.fx.GraphModule.recompile": _generate_code_when_needed,
    # Each pass deep-copies every node's whole ancestry, which nothing changes afterwards.
    "torch.fx.traceback.NodeSource.__deepcopy__": lambda source, _memo: source,
    "torchao.quantization.pt2e.observer.HistogramObserver._non_linear_param_search": _search_range,
}


def wanted() -> bool:
    checked = all(version(tool).partition("+")[0] == number for tool, number in CHECKED_ON.items())
    return checked and os.environ.get("OPRIG_SHORTCUTS", "1").lower() not in ("0", "off", "false")


def apply() -> ExitStack:
    """The patches hold until what this returns is closed."""
    stack = ExitStack()
    for target, replacement in PATCHES.items() if wanted() else ():
        stack.enter_context(mock.patch(target, replacement, create=target.endswith("__")))
    return stack
