"""A trait says what is particular about a call: `dim<0`, `broadcast`, `other is bool`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oprig.diagnosis.editable_job import Array, Values
from oprig.diagnosis.nodes import nodes_of
from oprig.job.arguments import Call, NodeResult, Operand, TorchName
from oprig.job.schema import Job

HIGH_RANK = 5
# The NPUs have no larger stride, and most arguments are smaller.
LARGE = 3
AXES = ("dim", "dims", "dim0", "dim1", "start_dim", "end_dim", "dimension", "source", "destination")
INDICES = ("index", "indices")
# Most calls have some of these, so a shrunk job may have them by chance.
INCIDENTAL = ("batched", "int8", "floats", "several readers", "shares an input", "axis of one")
INCIDENTAL_ENDINGS = (" given", " inner", f">{LARGE}", "=false", " is whole", " from the end")


class _Seen(NamedTuple):
    reference: str
    array: Array
    constant: bool
    channels_last: bool


def is_incidental(trait: str) -> bool:
    return trait in INCIDENTAL or trait.endswith(INCIDENTAL_ENDINGS)


def traits_by_node(graph: Job, values: Values) -> dict[str, list[str]]:
    """`graph` is from `as_graph`."""
    nodes, schemes = nodes_of(graph), graph.node_schemes
    readers = Counter([*(r for node in nodes for r in node.uses), *map(str, graph.outputs or ())])
    found = {}
    for node in nodes:
        call, scheme = graph.plan.calls[node.name], schemes.get(node.name, graph.scheme)
        results = [name for name in (node.reference, f"{node.reference}[0]") if name in values]
        traits = [
            "floats" if scheme in (False, "float") else str(scheme),
            *_of_call(call, values, values[results[0]] if results else None),
        ]
        traits += _holding(
            ("in place", node.writes),
            ("writes an input", node.writes and _is_fed(call.arguments.get("self"))),
            ("several readers", readers[node.reference] > 1),
            ("shares an input", any(readers[reference] > 1 for reference in node.uses)),
        )
        found[node.name] = sorted(set(traits))
    return found


def _holding(*traits: tuple[str, bool]) -> list[str]:
    return [trait for trait, holds in traits if holds]


def _is_fed(value: Any) -> bool:
    return isinstance(value, Operand) and not value.tensor.constant


def _of_call(call: Call, values: Values, result: Array | None) -> Iterator[str]:
    tensors = {name: list(_tensors(value, values)) for name, value in call.arguments.items()}
    every = [seen for own in tensors.values() for seen in own]
    first = every[0].array if every else None
    for name, value in call.arguments.items():
        for seen in tensors[name]:
            yield from _of_tensor(name, seen)
        if value is not None:
            yield f"{name} given"
        if value is not None and not tensors[name]:
            yield from _of_plain(name, value, first)
    for parameter in call.overload.parameters:
        given = call.arguments.get(parameter.name)
        if parameter.type in ("int[2]", "int[3]") and isinstance(given, list) and len(given) == 1:
            yield f"one {parameter.name} for all axes"
    pair = [
        seen for name in ("condition", "self", "other", "src") for seen in tensors.get(name, ())
    ]
    yield from _holding(
        ("broadcast", len({seen.array.shape for seen in pair}) > 1),
        ("ranks differ", len({seen.array.ndim for seen in pair}) > 1),
        ("one tensor twice", len({seen.reference for seen in every}) < len(every)),
    )
    if first is not None and result is not None:
        same = first.dtype == result.dtype and np.array_equal(first, result)
        yield from _holding(
            ("does nothing", same and first.size > 1),
            ("batched", first.ndim >= 4 and first.shape[0] > 1),
        )
    if result is not None:
        yield from _holding(("gives rank 0", result.ndim == 0), ("gives nothing", result.size == 0))


def _tensors(value: Any, values: Values) -> Iterator[_Seen]:
    if isinstance(value, list):
        for item in value:
            yield from _tensors(item, values)
    elif isinstance(value, NodeResult):
        name = f"${value.step}" + ("" if value.index is None else f"[{value.index}]")
        yield from [_Seen(name, values[name], False, False)] if name in values else []
    elif isinstance(value, Operand) and value.location[0] == "inputs":
        name = f"${value.location[1]}" + "".join(f"[{index}]" for index in value.location[2:])
        yield _Seen(name, values[name], value.tensor.constant, value.tensor.layout != "contiguous")


def _of_tensor(name: str, seen: _Seen) -> Iterator[str]:
    array = seen.array
    if name in INDICES and array.dtype.kind == "i":
        if (array < 0).any():
            yield f"{name}<0"
    elif array.dtype.kind in "biu":
        yield f"{name} is {'bool' if array.dtype.kind == 'b' else 'integer'}"
    yield from _holding(
        (f"{name} is constant", seen.constant and name not in ("weight", "bias")),
        (f"{name} has rank 0", array.ndim == 0),
        (f"{name} is empty", array.size == 0),
        ("high rank", array.ndim >= HIGH_RANK),
        ("channels last", seen.channels_last),
    )


def _of_plain(name: str, value: Any, first: Array | None) -> Iterator[str]:
    if isinstance(value, TorchName | str | bool):
        yield f"{name}={str(value.name if isinstance(value, TorchName) else value).lower()[:40]}"
        return
    numbers = value if isinstance(value, list) else [value]
    if not numbers:
        yield f"{name}=[]"
    for number in (number for number in numbers if isinstance(number, int | float)):
        if name in AXES and first is not None and first.ndim:
            axis = int(number) % first.ndim
            yield from _holding(
                (f"{name} from the end", number < 0),
                (f"{name} inner", axis != first.ndim - 1),
                ("axis of one", first.shape[axis] == 1),
            )
            continue
        yield from _holding(
            (f"{name}<0", number < 0),
            (f"{name}=0", number == 0 and not isinstance(value, list)),
            (f"{name}>{LARGE}", number > LARGE),
        )
        if first is not None and not isinstance(value, list):
            floats = first.dtype.kind not in "biu"
            yield from _holding(
                (f"{name} is whole", floats and isinstance(number, int)),
                (f"{name} is float", not floats and isinstance(number, float)),
            )
