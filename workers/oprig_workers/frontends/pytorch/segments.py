"""Cuts a quantized graph at its quantize nodes. A segment lies between two roundings."""

from dataclasses import dataclass
from functools import cached_property

import torch

from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, QUANTIZE, FxGraph, FxNode
from oprig_workers.judging.op_kinds import keeps_values
from oprig_workers.judging.quant_params import QuantParams

# TOSA defines these as an exact sum of products, and one rescale.
SUMS = ("conv1d", "conv2d", "conv3d", "conv_transpose2d", "convolution", "linear")
CLAMPS = ("relu", "relu6", "hardtanh", "clamp")
# Any other function of one tensor is looked up in a table.
ARITHMETIC = (*CLAMPS, "abs", "add", "div", "mul", "neg", "rsub", "sub")
UNTAGGED_CURVES = ("celu", "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "selu", "silu")


@dataclass(frozen=True)
class QuantizedSegment:
    """Holds the nodes that lead up to one quantize node."""

    nodes: list[FxNode]
    qparams: QuantParams
    table_input: QuantParams | None
    """If it is a curve of one 16-bit tensor, that tensor is quantized like this."""
    is_given: bool
    """This is true if it quantizes an input or a constant."""

    @cached_property
    def computing(self) -> list[FxNode]:
        return [n for n in self.nodes if not (keeps_values(n.kind) or n.kind == "getitem")]

    @cached_property
    def is_sum(self) -> bool:
        first, *rest = [node.kind.rstrip("_") for node in self.computing] or [""]
        return first in SUMS and all(kind in CLAMPS for kind in rest)


def segments(graph: FxGraph) -> dict[str, QuantizedSegment]:
    """Returns the segments by the names of their quantize nodes."""
    places = {node.name: place for place, node in enumerate(graph.nodes)}
    found = {}
    for node in graph.nodes:
        if node.op == QUANTIZE:
            nodes = sorted(_leading_up_to(graph, node), key=lambda one: places[one.name])
            qparams, given = QuantParams(*node.args[1:5]), node.uses[0] not in graph.by_name
            found[node.name] = QuantizedSegment(nodes, qparams, _table_input(graph, nodes), given)
    return found


def _leading_up_to(graph: FxGraph, end: FxNode) -> list[FxNode]:
    nodes, left = {}, list(end.uses)
    while left:
        node = graph.by_name.get(left.pop())
        if node and node.name not in nodes and not node.op.startswith("quantized_decomposed"):
            nodes[node.name] = node
            left += node.uses
    return list(nodes.values())


def _table_input(graph: FxGraph, nodes: list[FxNode]) -> QuantParams | None:
    if len(nodes) != 1 or len(nodes[0].uses) != 1:
        return None
    node, source = nodes[0], graph.by_name.get(nodes[0].uses[0])
    kind = node.kind.rstrip("_")
    pointwise = torch.Tag.pointwise in getattr(node.function, "tags", ())
    curve = kind in UNTAGGED_CURVES or (pointwise and kind not in ARITHMETIC)
    qparams = (
        QuantParams(*source.args[1:5]) if curve and source and source.op == DEQUANTIZE else None
    )
    return qparams if qparams and not qparams.is_8_bit and not keeps_values(kind) else None
