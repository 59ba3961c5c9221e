"""Reads the ops that a job may call from a table that is generated from their schemas."""

import functools
import json
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

from oprig.spelling import unknown

QUANTIZED = "quantized_decomposed"
# A problem has this code if an op is random because training has turned it on.
TRAINING_MODE = "training_mode"
# The table gives this reason for an op that is always random.
RANDOM = "it draws random numbers, so it has no right answer"
# Ops outside ATen that quantizing and lowering bring into a graph.
LOWERED_OPS = {
    QUANTIZED: (
        "quantize_per_tensor",
        "dequantize_per_tensor",
        "quantize_per_channel",
        "dequantize_per_channel",
    ),
    "dim_order_ops": ("_to_dim_order_copy", "_clone_dim_order", "_empty_dim_order"),
}
# Those of them that a model holds once it is quantized. Arm's quantizer casts indices to int32.
CALLABLE_OPS = {QUANTIZED: LOWERED_OPS[QUANTIZED], "dim_order_ops": ("_to_dim_order_copy",)}
# What the edge dialect calls an ATen op, where that is not just the name with `_copy`.
EDGE_NAMES = {"_to_copy": "_to_dim_order_copy", "clone": "_clone_dim_order"}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """This is written as in a schema: `Tensor`, `int[2]`, `Scalar?`, `Tensor?[]`."""
    required: bool
    keyword_only: bool


@dataclass(frozen=True)
class Overload:
    op: str
    name: str
    parameters: tuple[Parameter, ...]
    returns: tuple[str, ...]
    takes_numbers: bool
    """PyTorch takes a plain number for a tensor here, as in `x + 1`."""
    random_unless: dict[str, bool]
    """These switches turn its randomness off. Each says whether it is off by default."""
    namespace: str = "aten"

    def __str__(self) -> str:
        return f"{self.namespace}.{self.op}.{self.name}".removeprefix("aten.")

    @property
    def signature(self) -> str:
        listed = (f"{p.type} {p.name}{'' if p.required else '=...'}" for p in self.parameters)
        return f"{self}({', '.join(listed)})"


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(
        resources.files("oprig.job").joinpath("ops.json").read_bytes()
    )
    return table


def _dotted(text: str) -> str:
    return text.strip().replace("::", ".").removeprefix("torch.").removeprefix("ops.")


def namespace_of(text: str) -> str:
    first = _dotted(text).partition(".")[0]
    return first if first in CALLABLE_OPS else "aten"


def is_quantizing(text: str) -> bool:
    """Says whether only a quantized graph holds this op. ATen has some ops of the same names."""
    return namespace_of(text) == QUANTIZED


def split_name(text: str) -> tuple[str, str | None]:
    """Splits any spelling of an op into its name and its overload, if it has one."""
    name = _dotted(text)
    for namespace in ("aten", *LOWERED_OPS):
        name = name.removeprefix(f"{namespace}.")
    op, dot, overload = name.partition(".")
    return op, overload if dot else None


def is_random(text: str) -> bool:
    return bool(_table()["refused"].get(split_name(text)[0]) == RANDOM)


def find_overloads(text: str) -> list[Overload]:
    """Returns the overloads that a name can mean, in the order in which to try them."""
    op, wanted = split_name(text)
    namespace = namespace_of(text)
    if namespace == "aten" and op in _table()["refused"]:
        raise ValueError(f"aten.{op} is not allowed: {_table()['refused'][op]}")
    if op not in _rows(namespace):
        raise ValueError(unknown("op", op, _rows(namespace)) + _from_which_torch())
    overloads = _overloads(namespace, op)
    if wanted is None:
        return list(overloads.values())
    if wanted not in overloads:
        known = [*map(str, overloads.values())]
        raise ValueError(unknown("overload", f"{op}.{wanted}", known) + _from_which_torch())
    return [overloads[wanted]]


def _from_which_torch() -> str:
    return f" (oprig's table has the ops of torch {_table()['torch']}, and none that came later)"


def _rows(namespace: str) -> dict[str, Any]:
    rows: dict[str, Any] = _table()["allowed" if namespace == "aten" else namespace]
    return rows


@functools.cache
def _overloads(namespace: str, op: str) -> dict[str, Overload]:
    return {
        name: Overload(
            op,
            name,
            tuple(map(_read_parameter, row["parameters"])),
            tuple(row["returns"]),
            row.get("takes_numbers", False),
            row.get("random_unless", {}),
            namespace,
        )
        for name, row in _rows(namespace)[op].items()
    }


def _read_parameter(text: str) -> Parameter:
    """Reads `Tensor self`. A leading `*` means keyword-only, and a trailing `=` a default."""
    kind, name = text.strip("*=").split()
    return Parameter(name, kind, not text.endswith("="), text.startswith("*"))


TFLITE_OP = re.compile(r"[A-Z]\w{0,99}", re.ASCII)


def check_graph_op(text: str) -> str:
    """Refuses a name that no graph can hold, as a count of 0 for a misspelt op could never fail."""
    op, _ = split_name(text)
    if TFLITE_OP.fullmatch(text):
        # The worker knows TFLite's ops.
        return text
    if op not in _table()["refused"] and not any(op in names for names in LOWERED_OPS.values()):
        find_overloads(text)
    return text


def names_op(text: str, found: str) -> bool:
    """Says whether a user's spelling names an op that a graph holds, given as `op.overload`."""
    op, overload = split_name(text)
    found_op, found_overload = split_name(found)
    return found_op in (op, EDGE_NAMES.get(op, f"{op}_copy")) and overload in (None, found_overload)
