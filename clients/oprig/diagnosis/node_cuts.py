"""Proposes smaller graphs that may fail in the same way, the smallest first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from oprig.diagnosis.editable_job import EditableJob, Values
from oprig.diagnosis.nodes import PlainNode, references_in, source_of

WINDOW = 6


def windows(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    """Keeps a few nodes from anywhere in a long graph. Each is quick to try."""
    nodes = editable.nodes
    for start in range(0, len(nodes) - WINDOW // 2, WINDOW // 2) if len(nodes) > WINDOW else ():
        inside, after = nodes[start : start + WINDOW], nodes[start + WINDOW :]
        read = [*(reference for node in after for reference in node.uses), *editable.outputs]
        head = replace(editable, outputs=_results_of(inside, read))
        yield _without(head, nodes[:start], values)


def single_outputs(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    outputs = editable.outputs
    items = [name for name in values if name.partition("[")[0] in outputs and name not in outputs]
    choices = [[output] for output in [*(outputs if outputs[1:] else ()), *items]]
    choices += [[o for o in outputs if o != dropped] for dropped in outputs if outputs[2:]]
    return (replace(editable, outputs=choice).pruned() for choice in choices)


def tails(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    """Keeps the last nodes, and feeds them what the earlier ones gave."""
    for kept in _lengths(len(editable.nodes)):
        yield _without(editable, editable.nodes[:-kept], values)


def heads(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    """Makes an earlier node the output."""
    for kept in _lengths(len(editable.nodes)):
        read = [reference for node in editable.nodes[kept:] for reference in node.uses]
        if outputs := _results_of(editable.nodes[kept - 1 : kept], read):
            yield replace(editable, outputs=outputs).pruned()


def single_nodes(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    """Replaces one node by its value, or bypasses it."""
    read = [*(r for node in editable.nodes for r in node.uses), *editable.outputs]
    for node in editable.nodes:
        results = _results_of([node], read)
        if not set(results) & set(editable.outputs):
            yield _without(editable, [node], values)
        for argument in node.uses:
            operand = editable.operands.get(argument)
            if not (operand and operand.traits.get("constant")):
                yield editable.rewired(dict.fromkeys(results, argument)).pruned()


def fewer_keywords(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    return _with_simpler(editable, _without_keywords)


def fewer_arguments(editable: EditableJob, values: Values) -> Iterator[EditableJob]:
    """Drops a node's last argument, a constant, or an item of a list of tensors."""
    constants = [name for name, o in editable.operands.items() if o.traits.get("constant")]
    return _with_simpler(editable, lambda node: _simpler_calls(node, constants))


def _with_simpler(
    editable: EditableJob, calls: Callable[[PlainNode], Iterator[PlainNode]]
) -> Iterator[EditableJob]:
    for index, node in enumerate(editable.nodes):
        for simpler in calls(node):
            nodes = [*editable.nodes[:index], simpler, *editable.nodes[index + 1 :]]
            yield replace(editable, nodes=nodes).pruned()


def _without_keywords(node: PlainNode) -> Iterator[PlainNode]:
    if len(node.kwargs) > 1:
        yield replace(node, kwargs={})
    for name in node.kwargs:
        yield replace(node, kwargs={k: v for k, v in node.kwargs.items() if k != name})


def _simpler_calls(node: PlainNode, constants: Sequence[str]) -> Iterator[PlainNode]:
    if node.args[1:]:
        yield replace(node, args=node.args[:-1])
    for place, argument in enumerate(node.args):
        before, after = node.args[:place], node.args[place + 1 :]
        if argument in constants and after:
            yield replace(node, args=[*before, None, *after])
        elif isinstance(argument, list) and len(list(references_in(argument))) > 2:
            for dropped in range(len(argument)):
                fewer = argument[:dropped] + argument[dropped + 1 :]
                yield replace(node, args=[*before, fewer, *after])


def _lengths(total: int) -> list[int]:
    """Tries each length below a small total. For a large one, it doubles from either end."""
    powers = [3, *(2**power for power in range(total.bit_length()))]
    return sorted({n for power in powers for n in (power, total - power) if 0 < n < total})


def _results_of(nodes: Sequence[PlainNode], read: Sequence[str]) -> list[str]:
    names = {node.name for node in nodes}
    return [reference for reference in dict.fromkeys(read) if source_of(reference) in names]


def _without(editable: EditableJob, nodes: Sequence[PlainNode], values: Values) -> EditableJob:
    kept = [o for o in editable.outputs if o not in _results_of(nodes, editable.outputs)]
    read = [reference for node in editable.nodes for reference in node.uses]
    return replace(editable, outputs=kept).with_inputs_for(_results_of(nodes, read), values)
