"""Runs a graph's blocks, one operator at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from oprig_simulators.errors import Corrupt, Fault, SimulatorError, Unsupported
from oprig_simulators.tosa import samples
from oprig_simulators.tosa.checks import check_size
from oprig_simulators.tosa.control_flow import CONTROL_FLOW
from oprig_simulators.tosa.dtypes import SHAPE, Array
from oprig_simulators.tosa.graph import Block, Graph, Node, TensorSpec
from oprig_simulators.tosa.operators import OPERATORS
from oprig_simulators.tosa.reader import load
from oprig_simulators.tosa.schedule import Turn, schedule

Watch = Callable[[str, TensorSpec, Array], None]
"""This is shown each tensor that is made, with its operator and its declaration."""

# A flatbuffer does not state its level, so this is the limit of level "none".
MAX_RANK = 32
# Our own limits, so that a damaged graph can neither loop nor recurse for ever.
MAX_BLOCK_CALLS = 200_000
MAX_NESTING = 32

_schedules = WeakKeyDictionary[Block, list[Turn]]()


def run(blob: bytes | Graph, inputs: Sequence[Array], *, watch: Watch | None = None) -> list[Array]:
    """Runs a TOSA flatbuffer, or one that is loaded. Inputs and outputs are in graph order."""
    graph = blob if isinstance(blob, Graph) else load(blob)
    _refuse_unsupported(graph)
    graph.check_inputs(inputs)
    return _run(graph, inputs, watch)


def run_samples(
    graph: Graph, inputs: Sequence[Array], *, watch: Watch | None = None
) -> list[Array]:
    """Runs samples side by side. They lie along an extra first axis of the inputs and outputs.

    A fault does not say which sample has it, so `run` them one by one for that.
    """
    _refuse_unsupported(graph)
    if not inputs or graph.operators.intersection(CONTROL_FLOW):
        raise Unsupported("several samples at once, in a graph with control flow or no input")
    count = len(inputs[0])
    for number in range(count):
        graph.check_inputs([array[number, ...] for array in inputs])

    def for_each(tensor: TensorSpec, values: Array) -> Array:
        shared = not samples.has_samples(tensor, values)
        return np.broadcast_to(values, (count, *tensor.shape)) if shared else values

    return list(map(for_each, graph.outputs, _run(graph, inputs, watch)))


def _run(graph: Graph, inputs: Sequence[Array], watch: Watch | None) -> list[Array]:
    try:
        # Infinities and NaNs are results like any other.
        with np.errstate(all="ignore"):
            outputs = GraphInterpreter(graph, watch).call(graph.main, inputs)
    except Fault as fault:
        if graph.version == (1, 0) or isinstance(fault, Corrupt):
            raise
        # A later minor version keeps the results of 1.0, but may allow what 1.0 forbids.
        major, minor = graph.version
        raise Unsupported(
            f"only the 1.0 part of TOSA {major}.{minor} is supported: {fault}"
        ) from None
    # An output can be a view of an input, of the blob or of another output.
    return [np.array(output, order="C") for output in outputs]


class GraphInterpreter:
    """Holds the state of one run."""

    def __init__(self, graph: Graph, watch: Watch | None = None) -> None:
        self.blocks = graph.blocks
        self._watch = watch
        self._calls = 0
        self._depth = 0

    def call(self, block: Block, inputs: Sequence[Array]) -> list[Array]:
        self._calls += 1
        if self._calls > MAX_BLOCK_CALLS:
            raise Unsupported(f"control flow calls more than {MAX_BLOCK_CALLS} blocks")
        if self._depth > MAX_NESTING:
            raise Unsupported(f"control flow nests more than {MAX_NESTING} deep")
        # Like the reference model, this finds no fault in a block that never runs.
        if block not in _schedules:
            _check_declarations(block)
            _schedules[block] = schedule(block)

        self._depth += 1
        values = dict(zip(block.inputs, inputs, strict=True))
        for turn in _schedules[block]:
            node = turn.node
            with _blaming(node):
                results = self._evaluate(node, [values[tensor] for tensor in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
            if self._watch:
                for tensor in node.outputs:
                    self._watch(node.operator, tensor, values[tensor])
            for tensor in turn.last_uses:
                del values[tensor]
        self._depth -= 1
        return [values[tensor] for tensor in block.outputs]

    def _evaluate(self, node: Node, operands: list[Array]) -> list[Array]:
        if node.operator in CONTROL_FLOW:
            return CONTROL_FLOW[node.operator](self, node, operands)
        return samples.evaluate(node, operands)


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except SimulatorError as error:
        raise type(error)(f"{node}: {error}") from None
    except MemoryError:
        raise Unsupported(f"{node}: it needs more memory than there is") from None


def _refuse_unsupported(graph: Graph) -> None:
    missing = {
        f"{node.operator} {node.attributes.operator_name}".strip()
        for block in graph.blocks.values()
        for node in block.nodes
        if node.operator not in OPERATORS and node.operator not in CONTROL_FLOW
    }
    if missing:
        raise Unsupported(f"the TOSA simulator lacks {', '.join(sorted(missing))}")


def _check_declarations(block: Block) -> None:
    for tensor in block.inputs:
        _check_tensor(tensor)
    for node in block.nodes:
        with _blaming(node):
            for tensor in node.outputs:
                _check_tensor(tensor)
            if node.operator in OPERATORS:
                OPERATORS[node.operator].check_types(node)


def _check_tensor(tensor: TensorSpec) -> None:
    name = f"tensor '{tensor.name}'"
    if len(tensor.shape) > MAX_RANK:
        raise Fault(f"{name} has rank {len(tensor.shape)}, and MAX_RANK is {MAX_RANK}")
    # The shape of a rank-0 tensor is the one value that may be empty.
    least = 0 if tensor.type is SHAPE else 1
    if any(size < least for size in tensor.shape):
        raise Fault(f"{name} has shape {list(tensor.shape)}, but dimensions must be at least 1")
    check_size(tensor.shape, name)
