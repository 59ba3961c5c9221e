"""Measures how much a short document expands to, in time that grows only with the document."""

import re
from collections.abc import Iterator
from typing import Any

INPUT_REFERENCE = re.compile(r"\$([0-9]{1,9})(?:\[(-?\d{1,9})\])?")
# A node reads its arguments anew for each overload that it tries.
VALUES_PER_ITEM = 10


def count_values(document: Any) -> int:
    """Counts the lists, objects and plain values of a JSON document."""
    count, level = 0, [document]
    while level:
        count += len(level)
        level = [
            value
            for item in level
            if isinstance(item, dict | list)
            for value in (item.values() if isinstance(item, dict) else item)
        ]
    return count


def repeated_by_nodes(graph: Any, inputs: Any) -> int:
    """Counts the values that nodes repeat by referring to lists among the inputs.

    This comes before the job is checked, so it passes over whatever is malformed.
    """
    if not (isinstance(graph, list) and isinstance(inputs, list)):
        return 0
    if not any(isinstance(given, list) for given in inputs):
        return 0
    lengths: dict[int, int] = {}
    items = 0
    for text in _arguments(graph):
        if isinstance(text, str) and isinstance(listed := _referred_to(text, inputs), list):
            if id(listed) not in lengths:
                lengths[id(listed)] = sum(1 for _ in _items(listed))
            items += lengths[id(listed)]
    # The first reading of a list repeats nothing.
    return VALUES_PER_ITEM * (items - sum(lengths.values()))


def _arguments(graph: list[Any]) -> Iterator[Any]:
    for node in graph:
        if isinstance(node, dict):
            kwargs = node.get("kwargs")
            keywords = [*kwargs.values()] if isinstance(kwargs, dict) else []
            yield from _items([node.get("args"), keywords])


def _items(values: list[Any]) -> Iterator[Any]:
    while values:
        yield from values
        values = [item for value in values if isinstance(value, list) for item in value]


def _referred_to(text: str, inputs: list[Any]) -> Any:
    if not (reference := INPUT_REFERENCE.fullmatch(text)):
        return None
    value: Any = inputs
    for index in map(int, filter(None, reference.groups())):
        if not (isinstance(value, list) and -len(value) <= index < len(value)):
            return None
        value = value[index]
    return value
