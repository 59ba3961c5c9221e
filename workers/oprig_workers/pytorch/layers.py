"""A quantized graph, cut at its quantize nodes: what is computed between two roundings."""

from dataclasses import dataclass

import torch

from oprig_workers.judging.grid import Grid
from oprig_workers.judging.op_kinds import keeps_values
from oprig_workers.pytorch.graphs import DEQUANTIZE, QUANTIZE, Graph, Node

# TOSA defines these as an exact sum of products, and one rescale.
SUMS = ("conv1d", "conv2d", "conv3d", "conv_transpose2d", "convolution", "linear")
CLAMPS = ("relu", "relu6", "hardtanh", "clamp")
# Any other function of one tensor is looked up in a table.
ARITHMETIC = (*CLAMPS, "abs", "add", "div", "mul", "neg", "rsub", "sub")
UNTAGGED_CURVES = ("celu", "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "selu", "silu")


@dataclass(frozen=True)
class Stretch:
    """The nodes that lead up to one quantize node."""

    nodes: list[Node]
    grid: Grid
    table_input: Grid | None
    """Where it is a curve of one 16-bit tensor, that tensor's grid."""
    is_given: bool
    """What it quantizes is an input or a constant."""

    @property
    def computing(self) -> list[Node]:
        return [n for n in self.nodes if not (keeps_values(n.kind) or n.kind == "getitem")]

    @property
    def is_sum(self) -> bool:
        first, *rest = [node.kind.rstrip("_") for node in self.computing] or [""]
        return first in SUMS and all(kind in CLAMPS for kind in rest)


def stretches(graph: Graph) -> dict[str, Stretch]:
    """By the name of the quantize node."""
    places = {node.name: place for place, node in enumerate(graph.nodes)}
    found = {}
    for node in graph.nodes:
        if node.op == QUANTIZE:
            nodes = sorted(_leading_up_to(graph, node), key=lambda one: places[one.name])
            grid, given = Grid(*node.args[1:5]), node.uses[0] not in graph.by_name
            found[node.name] = Stretch(nodes, grid, _table_input(graph, nodes), given)
    return found


def _leading_up_to(graph: Graph, end: Node) -> list[Node]:
    nodes, left = {}, list(end.uses)
    while left:
        node = graph.by_name.get(left.pop())
        if node and node.name not in nodes and not node.op.startswith("quantized_decomposed"):
            nodes[node.name] = node
            left += node.uses
    return list(nodes.values())


def _table_input(graph: Graph, nodes: list[Node]) -> Grid | None:
    if len(nodes) != 1 or len(nodes[0].uses) != 1:
        return None
    node, source = nodes[0], graph.by_name.get(nodes[0].uses[0])
    kind = node.kind.rstrip("_")
    pointwise = torch.Tag.pointwise in getattr(node.function, "tags", ())
    curve = kind in UNTAGGED_CURVES or (pointwise and kind not in ARITHMETIC)
    grid = Grid(*source.args[1:5]) if curve and source and source.op == DEQUANTIZE else None
    return grid if grid and not grid.is_8_bit and not keeps_values(kind) else None
