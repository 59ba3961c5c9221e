"""A graph without its tensors: its ops, what is particular about each call, and who reads whom."""

from collections.abc import Collection, Iterator, Sequence

from oprig.diagnosis.specimen import Values
from oprig.diagnosis.steps import PlainStep, source_of, steps_of
from oprig.diagnosis.traits import is_incidental, traits_by_step
from oprig.job.draw import Form, Part
from oprig.job.ops import split_name
from oprig.job.schema import Job

# Ops that a compiler lowers in much the same way. Any other op is its own kin.
KINS = {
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
_KIN_OF = {op: kin for kin, ops in KINS.items() for op in ops.split()}


def plain_op(text: str) -> str:
    """Without its overload, and whether it writes in place or copies."""
    op = split_name(text)[0]
    op = op if op.endswith("__") else op.removesuffix("_")
    return op if op in ("index_copy", "_to_copy") else op.removesuffix("_copy")


def kin_of(op: str) -> str:
    return _KIN_OF.get(op, op)


def form_of(graph: Job, values: Values) -> Form:
    """`graph` is from `as_graph`."""
    traits = traits_by_step(graph, values)
    steps = steps_of(graph)
    return [
        part.model_copy(update={"traits": traits[step.name]})
        for step, part in zip(steps, outline(steps), strict=True)
    ]


def outline(steps: Sequence[PlainStep]) -> Form:
    """A form with no traits."""
    places = {step.name: place for place, step in enumerate(steps)}
    return [
        Part(
            ops=[plain_op(step.op)],
            reads=sorted({places[s] for s in map(source_of, step.uses) if s in places}),
        )
        for step in steps
    ]


def features(form: Form) -> set[str]:
    """Each op with each of its traits, and each pair of kins that meet."""
    kins = [kin_of(part.ops[0]) for part in form]
    met = (f"{kins[read]} > {kins[at]}" for at, part in enumerate(form) for read in part.reads)
    return {*met, *(f"{part.ops[0]} {trait}" for part in form for trait in part.traits)}


def essence(core: Form, ignored: Collection[str] = ()) -> Form:
    """What another graph must have to be taken for the same fault as this shrunk one."""
    return [
        Part(
            ops=[kin_of(op) for op in part.ops] if core[1:] else part.ops,
            traits=[
                trait for trait in part.traits if not (is_incidental(trait) or trait in ignored)
            ],
            reads=part.reads,
        )
        for part in core
    ]


def widened(form: Form) -> Form:
    """The kin of each op, with tensors of the same types."""
    return [
        Part(
            ops=[kin_of(op) for op in part.ops],
            traits=[trait for trait in part.traits if trait.endswith((" is bool", " is integer"))],
            reads=part.reads,
        )
        for part in form
    ]


def contains(graph: Form, form: Form) -> bool:
    return next(places_of(form, graph), None) is not None


def places_of(form: Form, graph: Form) -> Iterator[list[int]]:
    """Each way to find the form's parts among the graph's. Views may lie between them."""
    fitting = [[at for at, own in enumerate(graph) if _fits(part, own)] for part in form]

    def extend(chosen: list[int]) -> Iterator[list[int]]:
        if len(chosen) == len(form):
            yield chosen
            return
        wanted = {chosen[read] for read in form[len(chosen)].reads}
        for at in fitting[len(chosen)]:
            if at not in chosen and wanted <= sources(graph, at):
                yield from extend([*chosen, at])

    return extend([]) if all(fitting) else iter(())


def sources(graph: Form, at: int) -> set[int]:
    """The parts that this one reads, and those that it reads through views."""
    found, left = set[int](), list(graph[at].reads)
    while left:
        found.add(read := left.pop())
        if kin_of(graph[read].ops[0]) == "a view":
            left += [earlier for earlier in graph[read].reads if earlier not in found]
    return found


def _fits(part: Part, own: Part) -> bool:
    op = own.ops[0]
    named = not {op, kin_of(op), ANY_OP}.isdisjoint(part.ops)
    return named and set(part.traits) <= set(own.traits)
