"""Reads the header of a `.pte`. See ExecuTorch's program.fbs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from oprig.capture.headers.header import ProgramHeader
from oprig.capture.headers.tables import FlatbufferTable
from oprig.capture.ports import TensorSpec
from oprig.job.programs import choose_method
from oprig.job.targets import BACKENDS, read_target

PLANS = 1
NAME, CONTAINERS, VALUES, INPUTS, OUTPUTS, CHAINS, DELEGATES = 0, 1, 2, 3, 4, 5, 7
INPUT_TREE, OUTPUT_TREE = 0, 1
INSTRUCTIONS = 2
BACKEND, COMPILE_SPECS = 0, 2
KIND, BODY = 0, 1
SCALAR_TYPE, SIZES, DIM_ORDER = 0, 2, 3

KIND_TENSOR = 5
DICTS = ("builtins.dict", "collections.OrderedDict")
MOST_TREE_BYTES = 2**16
SCALAR_TYPES = dict(
    enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
) | {11: "bool", 15: "bfloat16"}


def read(data: bytes, method: str | None) -> ProgramHeader:
    plans = {plan.text(NAME).decode(): plan for plan in FlatbufferTable.root(data).items(PLANS)}
    methods = [name for name, plan in plans.items() if _computes(plan)] or list(plans)
    try:
        plan = plans[choose_method(methods, method)]
    except ValueError:
        # The worker says which methods there are.
        return ProgramHeader("pte", _target(plans[methods[0]]))
    return ProgramHeader(
        "pte",
        _target(plan),
        inputs=_specs(plan, INPUTS, "input"),
        outputs=_specs(plan, OUTPUTS, "output"),
        input_names=_names(plan, INPUTS, INPUT_TREE),
        output_names=_names(plan, OUTPUTS, OUTPUT_TREE),
    )


def _names(plan: FlatbufferTable, field: int, tree: int) -> list[list[str]]:
    """A `.pte` names only keyword arguments and the items of dicts, in the pytrees of its call."""
    if not plan.has(CONTAINERS):
        return []
    try:
        _, root = json.loads(plan.child(CONTAINERS).text(tree, MOST_TREE_BYTES))
        keys = list(_leaf_keys(root))
    except (LookupError, TypeError, ValueError, RecursionError):
        return []
    rows = plan.integers(field)
    # The inputs that a method writes to come before the outputs that it returns.
    rows = rows[len(rows) - len(keys) :] if field == OUTPUTS else rows
    if len(rows) != len(keys):
        return []
    kinds = (plan.item(VALUES, row).byte(KIND) for row in rows)
    return [[key for key, kind in zip(keys, kinds, strict=True) if kind == KIND_TENSOR]]


def _leaf_keys(node: Any, key: str = "") -> Iterator[str]:
    if node["type"] is None:
        yield key
    children = node["children_spec"]
    keys = json.loads(node["context"]) if node["type"] in DICTS else [""] * len(children)
    for child, own in zip(children, keys, strict=True):
        yield from _leaf_keys(child, str(own))


def _computes(plan: FlatbufferTable) -> bool:
    return bool(plan.count(INPUTS) or any(c.count(INSTRUCTIONS) for c in plan.items(CHAINS)))


def _target(plan: FlatbufferTable) -> str | None:
    if not plan.count(DELEGATES):
        return "portable"
    delegate = plan.item(DELEGATES, 0)
    specs = {spec.text(0): spec.text(1).decode() for spec in delegate.items(COMPILE_SPECS)}
    npu = re.search(r"--accelerator-config[= ](\S+)", specs.get(b"compile_flags", ""))
    families = {row.delegate.encode(): name for name, row in BACKENDS.items() if row.delegate}
    family = families.get(delegate.text(BACKEND), "")
    # The compile specs say which NPU, or which TOSA profile.
    exact = {"ethos-u": npu and npu[1], "tosa": specs.get(b"tosa_spec")}
    try:
        return read_target(exact.get(family, family) or "").name
    except ValueError:
        return None


def _specs(plan: FlatbufferTable, field: int, side: str) -> list[TensorSpec]:
    values = [plan.item(VALUES, row) for row in plan.integers(field)]
    tensors = [value.child(BODY) for value in values if value.byte(KIND) == KIND_TENSOR]
    return [_spec(f"{side} {at}", tensor) for at, tensor in enumerate(tensors)]


def _spec(name: str, tensor: FlatbufferTable) -> TensorSpec:
    shape, order = tuple(tensor.integers(SIZES)), tuple(tensor.text(DIM_ORDER))
    if min(shape, default=0) < 0 or sorted(order) != list(range(len(shape))):
        raise ValueError(shape, order)
    return TensorSpec(name, shape, SCALAR_TYPES.get(tensor.byte(SCALAR_TYPE), ""), order)
