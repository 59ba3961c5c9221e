"""The shortcuts themselves. Only `shortcuts` loads this, and only where its names all exist."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from unittest import mock
from weakref import WeakKeyDictionary, WeakSet

import torch
from executorch.backends.arm._passes.arm_pass_manager import ArmPassManager
from executorch.exir.pass_base import ProxyValue, _ExportPassBase
from torch._C import DispatchKey
from torch._export.utils import _collect_all_valid_cia_ops
from torch._ops import OperatorBase, OpOverload
from torch._subclasses.fake_impls import op_implementations_dict as FAKE_RULES
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.export import ExportedProgram, exported_program
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen
from torch.fx.immutable_collections import immutable_list
from torch.utils._pytree import tree_leaves
from torchao.quantization.pt2e.observer import HistogramObserver

MOST_RANGES = 256
PURE_NAMESPACES = ("aten", "dim_order_ops", "quantized_decomposed", "tosa")
PLAIN_ARGUMENTS = {
    *(type(None), bool, int, float, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
}
# What a log line shows for such a module.
NOT_GENERATED = "# The code of this module has not been generated."

_cumsum = torch.cumsum
_decompose = ExportedProgram.run_decompositions
_generate_code = GraphModule.recompile
_override = exported_program._override_composite_implicit_decomp
_py_impl = OperatorBase.py_impl
_replay = _ExportPassBase._fx
_run_annotation_passes = ArmPassManager.transform_for_annotation_pipeline
_search = HistogramObserver._non_linear_param_search


class _Override(NamedTuple):
    before: dict[Any, Any]
    during: dict[Any, Any]
    fake_rule: Any


_EMPTY = torch.tensor(())
_in_passes = ContextVar("in_passes", default=False)
_overrides: dict[OpOverload, _Override] = {}
_shapes: WeakKeyDictionary[Any, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()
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


@contextmanager
def _override_composites(replacements: dict[OpOverload, Any]) -> Iterator[None]:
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
            FAKE_RULES[op] = override.fake_rule
        try:
            yield
        finally:
            for op, override in known.items():
                op.py_kernels.clear()
                op.py_kernels.update(override.before)
                op._dispatch_cache.clear()
                FAKE_RULES.pop(op, None)


class _Unusual(Exception):
    """An argument that only the toolchain's own code should handle."""


def _replay_node(pass_: Any, kind: str, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    """Each of 30 passes works out every node's shape anew, though it changes few of them."""
    try:
        if kind != "call_function" or not _is_pure(op):
            raise _Unusual
        facts: list[Any] = [op, *kwargs]
        nodes = _as_nodes(args, facts)
        keywords = {name: _as_nodes(value, facts) for name, value in kwargs.items()}
    except _Unusual:
        return _replay(pass_, kind, op, args, kwargs, meta)
    # A fake mode lasts for one job, and so for one TOSA specification.
    mode, key = pass_.fake_tensor_mode, tuple(facts)
    shapes = _shapes.setdefault(mode, {})
    if key not in shapes:
        result = _replay(pass_, kind, op, args, kwargs, meta)
        given = [getattr(leaf, "data", None) for leaf in tree_leaves((args, kwargs))]
        made = result.data
        if _is_plain(made) and made.fake_mode is mode and not any(made is one for one in given):
            shapes[key] = made.shape, made.stride(), made.dtype, made.device
        return result
    shape, strides, dtype, device = shapes[key]
    with in_kernel_invocation_manager(mode):
        empty = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    tracer, value = pass_.tracer, FakeTensor(mode, empty, device)
    is_aten = isinstance(op, OpOverload)
    name = tracer.graph._target_to_str(op.overloadpacket.__name__) if is_aten else None
    node = tracer.create_node(kind, op, nodes, keywords, name)
    node.meta.update(meta.data, val=value, tensor_meta=None)
    return ProxyValue(value, tracer.proxy(node))


@functools.cache
def _is_pure(op: Any) -> bool:
    schema = getattr(op, "_schema", None)
    return (
        schema is not None
        and schema.name.partition("::")[0] in PURE_NAMESPACES
        and torch.Tag.maybe_aliasing_or_mutating not in op.tags
        and all(argument.alias_info is None for argument in schema.arguments)
    )


def _is_plain(value: Any) -> bool:
    return (
        type(value) is FakeTensor
        and value.constant is None
        and not (value._has_symbolic_sizes_strides or value.requires_grad or value.storage_offset())
    )


def _as_nodes(value: Any, facts: list[Any]) -> Any:
    """An argument as a graph holds it. What a result's shape may depend on goes into `facts`."""
    kind = type(value)
    if kind in PLAIN_ARGUMENTS:
        facts += kind, value
        return value
    if kind in (tuple, list, immutable_list):
        facts.append(len(value))
        return kind([_as_nodes(item, facts) for item in value])
    if kind is not ProxyValue or not _is_plain(value.data):
        raise _Unusual
    facts += value.data.shape, value.data.stride(), value.data.dtype
    return value.node


def _transform_for_annotation(manager: Any, graph_module: GraphModule) -> GraphModule:
    """Between these passes nothing reads a module's signature, so its code can wait."""
    token = _in_passes.set(True)
    try:
        transformed: GraphModule = _run_annotation_passes(manager, graph_module)
    finally:
        _in_passes.reset(token)
    _generate_code(transformed)
    return transformed


def _generate_code_when_needed(module: GraphModule) -> None:
    """Passes interpret their graphs, so nearly all of 400 generated functions are never called."""
    if isinstance(module.graph._codegen, _PyTreeCodeGen) and not _in_passes.get():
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
    f"{ArmPassManager.__module__}.ArmPassManager.transform_for_annotation_pipeline": (
        _transform_for_annotation
    ),
    "executorch.exir.pass_base._ExportPassBase._fx": _replay_node,
    "torch.export.exported_program._override_composite_implicit_decomp": _override_composites,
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
