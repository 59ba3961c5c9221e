"""An operator is defined by a function, and the types that the specification allows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oprig_simulators.errors import Fault
from oprig_simulators.tosa.checks import check_output_shape
from oprig_simulators.tosa.dtypes import DTYPES, Array, TosaDType
from oprig_simulators.tosa.graph import Node

Types = tuple[TosaDType, ...]


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Array | tuple[Array, ...]]
    """Takes the node and its operands, which it must not change. Its results may be wider than
    the outputs: they are then rounded (floats) or cut to their low bits (integers)."""
    signature: str
    """This types each input and output, as in "BOOL t t -> t". "t ..." is one or more."""
    types: Sequence[TosaDType | Types]
    """The signature's lower-case names may stand for these, in the order they first appear."""

    @cached_property
    def forms(self) -> list[tuple[Types, Types]]:
        """Lists each allowed pair of input types and output types. A list counts as one input."""
        inputs, outputs = (side.split() for side in self.signature.replace("...", "").split("->"))
        variables = dict.fromkeys(name for name in inputs + outputs if name not in DTYPES)
        forms = []
        for row in self.types:
            values = (row,) if isinstance(row, TosaDType) else row
            types = DTYPES | dict(zip(variables, values, strict=True))
            forms.append((tuple(types[n] for n in inputs), tuple(types[n] for n in outputs)))
        return forms

    def check_types(self, node: Node) -> None:
        inputs = tuple(tensor.type for tensor in node.inputs)
        outputs = tuple(tensor.type for tensor in node.outputs)
        form = (tuple(set(inputs)) if "..." in self.signature else inputs, outputs)
        if form not in self.forms:
            raise Fault(f"it is not defined from {list(inputs)} to {list(outputs)}")

    def evaluate(self, node: Node, operands: Sequence[Array]) -> list[Array]:
        returned = self.function(node, *operands)
        results = []
        for result in returned if isinstance(returned, tuple) else (returned,):
            check_output_shape(node, np.shape(result))
            # numpy gives scalars for rank 0.
            results.append(np.asarray(result).astype(node.output.dtype, copy=False))
        return results
