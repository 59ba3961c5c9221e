"""Remembers the shape of a node from one pass to the next."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import torch
from executorch.exir.pass_base import ProxyValue, _ExportPassBase
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx.immutable_collections import immutable_list
from torch.utils._pytree import tree_leaves

PURE_NAMESPACES = ("aten", "dim_order_ops", "quantized_decomposed", "tosa")
PLAIN_ARGUMENTS = {
    *(type(None), bool, int, float, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
}

_replay = _ExportPassBase._fx
_shapes: WeakKeyDictionary[Any, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()


class _Unusual(Exception):
    """Only the toolchain's own code should handle this argument."""


def replay_node(pass_: Any, kind: str, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    """Each of 30 passes works out every node's shape anew, though it changes few of them."""
    try:
        if kind != "call_function" or not _is_pure(op):
            raise _Unusual
        traits: list[Any] = [op, *kwargs]
        nodes = _as_nodes(args, traits)
        keywords = {name: _as_nodes(value, traits) for name, value in kwargs.items()}
    except _Unusual:
        return _replay(pass_, kind, op, args, kwargs, meta)
    # A fake mode lasts for one job, and so for one TOSA specification.
    mode, key = pass_.fake_tensor_mode, tuple(traits)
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


def _as_nodes(value: Any, traits: list[Any]) -> Any:
    """Converts an argument to a graph's form. What a shape may depend on goes into `traits`."""
    kind = type(value)
    if kind in PLAIN_ARGUMENTS:
        traits += kind, value
        return value
    if kind in (tuple, list, immutable_list):
        traits.append(len(value))
        return kind([_as_nodes(item, traits) for item in value])
    if kind is not ProxyValue or not _is_plain(value.data):
        raise _Unusual
    traits += value.data.shape, value.data.stride(), value.data.dtype
    return value.node
