"""A pattern is a graph without its tensors: its ops, each call's traits, and its wiring."""

from collections.abc import Collection, Iterator, Sequence

from oprig.diagnosis.editable_job import Values
from oprig.diagnosis.nodes import PlainNode, nodes_of, source_of
from oprig.diagnosis.traits import is_incidental, traits_by_node
from oprig.job.draw import GraphPattern, PatternNode
from oprig.job.ops import split_name
from oprig.job.schema import Job

# A compiler lowers the ops of one group in much the same way. Any other op is its own group.
OP_GROUPS = {
    "a curve": "sigmoid tanh hardsigmoid hardswish silu gelu elu selu celu exp expm1 cosh sinh log "
    "log1p log10 sqrt rsqrt reciprocal sin cos tan erf erfinv asin acos atan asinh acosh atanh "
    "floor ceil pow",
    "a clamp": "relu relu6 hardtanh clamp clip clamp_min clamp_max",
    "a view": "view reshape _unsafe_view flatten unflatten squeeze unsqueeze view_as reshape_as "
    "clone contiguous alias detach dropout ravel quantize_per_tensor dequantize_per_tensor",
    "a permutation": "permute transpose t movedim moveaxis swapaxes swapdims",
    "a slice": "slice narrow select split split_with_sizes chunk unbind",
    "a join": "cat concat concatenate stack",
    "a convolution": "conv1d conv2d conv3d convolution linear",
    "a product": "mm bmm matmul",
    "a sum": "add sub rsub",
    "an extreme": "maximum minimum",
    "a comparison": "eq ne gt ge lt le",
    "a logical op": "logical_and logical_or logical_xor",
    "a bitwise op": "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__",
    "a reduced extreme": "amax amin",
}
ANY_OP = "any op"
_GROUP_OF = {op: group for group, ops in OP_GROUPS.items() for op in ops.split()}


def plain_op(text: str) -> str:
    """Drops the op's overload, and whether it writes in place or copies."""
    op = split_name(text)[0]
    op = op if op.endswith("__") else op.removesuffix("_")
    return op if op in ("index_copy", "_to_copy") else op.removesuffix("_copy")


def op_group(op: str) -> str:
    return _GROUP_OF.get(op, op)


def pattern_of(graph: Job, values: Values) -> GraphPattern:
    """`graph` is from `as_graph`."""
    traits = traits_by_node(graph, values)
    nodes = nodes_of(graph)
    return [
        part.model_copy(update={"traits": traits[node.name]})
        for node, part in zip(nodes, outline(nodes), strict=True)
    ]


def outline(nodes: Sequence[PlainNode]) -> GraphPattern:
    """Returns a pattern with no traits."""
    places = {node.name: place for place, node in enumerate(nodes)}
    return [
        PatternNode(
            ops=[plain_op(node.op)],
            reads=sorted({places[s] for s in map(source_of, node.uses) if s in places}),
        )
        for node in nodes
    ]


def features(pattern: GraphPattern) -> set[str]:
    """Lists each op with each of its traits, and each pair of op groups that meet."""
    groups = [op_group(part.ops[0]) for part in pattern]
    met = (
        f"{groups[read]} > {groups[at]}" for at, part in enumerate(pattern) for read in part.reads
    )
    return {*met, *(f"{part.ops[0]} {trait}" for part in pattern for trait in part.traits)}


def signature_of(core: GraphPattern, ignored: Collection[str] = ()) -> GraphPattern:
    """Returns what another graph must have to be taken for the same fault as this shrunk one."""
    return [
        PatternNode(
            ops=[op_group(op) for op in part.ops] if core[1:] else part.ops,
            traits=[
                trait for trait in part.traits if not (is_incidental(trait) or trait in ignored)
            ],
            reads=part.reads,
        )
        for part in core
    ]


def widened(pattern: GraphPattern) -> GraphPattern:
    """Widens each op to its group, with tensors of the same types."""
    return [
        PatternNode(
            ops=[op_group(op) for op in part.ops],
            traits=[trait for trait in part.traits if trait.endswith((" is bool", " is integer"))],
            reads=part.reads,
        )
        for part in pattern
    ]


def contains(graph: GraphPattern, pattern: GraphPattern) -> bool:
    return next(places_of(pattern, graph), None) is not None


def places_of(pattern: GraphPattern, graph: GraphPattern) -> Iterator[list[int]]:
    """Yields each match of the pattern in the graph. Views may lie between its nodes."""
    fitting = [[at for at, own in enumerate(graph) if _fits(part, own)] for part in pattern]

    def extend(chosen: list[int]) -> Iterator[list[int]]:
        if len(chosen) == len(pattern):
            yield chosen
            return
        wanted = {chosen[read] for read in pattern[len(chosen)].reads}
        for at in fitting[len(chosen)]:
            if at not in chosen and wanted <= sources(graph, at):
                yield from extend([*chosen, at])

    return extend([]) if all(fitting) else iter(())


def sources(graph: GraphPattern, at: int) -> set[int]:
    """Returns the nodes that this one reads, directly or through views."""
    found, left = set[int](), list(graph[at].reads)
    while left:
        found.add(read := left.pop())
        if op_group(graph[read].ops[0]) == "a view":
            left += [earlier for earlier in graph[read].reads if earlier not in found]
    return found


def _fits(part: PatternNode, own: PatternNode) -> bool:
    op = own.ops[0]
    named = not {op, op_group(op), ANY_OP}.isdisjoint(part.ops)
    return named and set(part.traits) <= set(own.traits)
