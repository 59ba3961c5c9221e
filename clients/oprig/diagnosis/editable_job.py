"""Holds a graph job with its tensors, so that any part can be cut and the rest stay the same."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig.capture.blobs import Blobs
from oprig.diagnosis.nodes import (
    PlainNode,
    needed,
    nodes_of,
    source_of,
    split_reference,
    without_lost_layers,
)
from oprig.job.numbers import write_number
from oprig.job.schema import Job
from oprig.job.tensor import Tensor

Array = NDArray[Any]
Values = Mapping[str, Array]
"""The artifact `values.npz` holds these."""

MOST_INLINE = 4096
OWN_FIELDS = ("graph", "inputs", "outputs", "seed")


@dataclass(frozen=True, eq=False)
class InputTensor:
    array: Array
    dtype: str
    """The array itself is float32 where numpy lacks this type."""
    traits: dict[str, Any] = field(default_factory=dict)
    """These are `constant`, `role` and `layout`, as a job says them."""
    samples: tuple[Array, ...] = ()
    """These are its calibration samples."""

    def changed(self, change: Callable[[Array], Array]) -> "InputTensor":
        array, samples = change(self.array), tuple(map(change, self.samples))
        traits = {k: v for k, v in self.traits.items() if k != "layout" or array.ndim in (4, 5)}
        return replace(self, array=array, samples=samples, traits=traits)


@dataclass(frozen=True, eq=False)
class EditableJob:
    nodes: list[PlainNode]
    outputs: list[str]
    operands: dict[str, InputTensor]
    """The keys are references such as `$3`, which may have gaps."""
    settings: dict[str, Any]
    """These are the job's other fields."""

    @classmethod
    def of(cls, graph: Job, values: Values) -> "EditableJob":
        """`graph` is from `as_graph`."""
        operands: dict[str, InputTensor] = {}

        def take(value: Any, key: str) -> Any:
            if key in values:
                reference = f"${len(operands)}"
                operands[reference] = _operand(value, key, values, len(graph.plan.calibration))
                return reference
            if isinstance(value, list):
                return [take(item, f"{key}[{index}]") for index, item in enumerate(value)]
            return value

        inputs = {str(n): take(value, f"${n}") for n, value in enumerate(graph.inputs)}

        def follow(reference: str) -> Any:
            source, index = split_reference(reference)
            if not source.isdecimal():
                return reference
            return inputs[str(int(source))] if index is None else inputs[str(int(source))][index]

        return cls(
            [node.rewired(follow) for node in nodes_of(graph)],
            [follow(str(output)) for output in graph.outputs or ()],
            operands,
            {name: value for name, value in graph.to_json().items() if name not in OWN_FIELDS},
        )

    @classmethod
    def beside(cls, parts: Sequence["EditableJob"]) -> "EditableJob":
        """Joins graphs that share no tensor into one. Nodes of one name must be the same."""
        nodes: dict[str, PlainNode] = {}
        outputs, operands = list[str](), dict[str, InputTensor]()
        for part in parts:
            changes = {name: f"${len(operands) + n}" for n, name in enumerate(part.operands)}
            moved = part.rewired(changes)
            nodes |= {node.name: node for node in moved.nodes if node.name not in nodes}
            outputs += moved.outputs
            operands |= {changes[name]: operand for name, operand in part.operands.items()}
        return cls(list(nodes.values()), outputs, operands, parts[0].settings).pruned()

    @property
    def elements(self) -> int:
        return sum(operand.array.size for operand in self.operands.values())

    @property
    def inputs(self) -> Values:
        """Returns the inputs by their references in `to_job`."""
        return {f"${n}": operand.array for n, operand in enumerate(self.operands.values())}

    def pruned(self) -> "EditableJob":
        """Drops the nodes and the tensors that no output needs."""
        nodes = needed(self.nodes, self.outputs)
        used = {*self.outputs, *(reference for node in nodes for reference in node.uses)}
        operands = {name: operand for name, operand in self.operands.items() if name in used}
        return replace(self, nodes=nodes, operands=operands)

    def rewired(self, changes: Mapping[str, str]) -> "EditableJob":
        def change(reference: str) -> str:
            return changes.get(reference, reference)

        outputs = list(dict.fromkeys(map(change, self.outputs)))
        return replace(self, nodes=[node.rewired(change) for node in self.nodes], outputs=outputs)

    def with_inputs_for(self, references: Sequence[str], values: Values) -> "EditableJob":
        """Feeds the graph the values that these results had, in place of computing them."""
        first = 1 + max((int(source_of(name)) for name in self.operands), default=-1)
        known = [reference for reference in dict.fromkeys(references) if reference in values]
        changes = {reference: f"${first + n}" for n, reference in enumerate(known)}
        fed = {
            new: InputTensor(values[old], values[old].dtype.name) for old, new in changes.items()
        }
        return replace(self.rewired(changes), operands=self.operands | fed).pruned()

    def to_job(self, blobs: Blobs | None = None) -> dict[str, Any]:
        """Large tensors go into `blobs`, if it is given."""
        numbered = self.rewired({name: f"${n}" for n, name in enumerate(self.operands)})
        operands = list(self.operands.values())
        job = {
            "graph": [node.to_json() for node in numbered.nodes],
            "inputs": [_tensor(o.array, o.dtype, blobs) | o.traits for o in operands],
            "outputs": numbered.outputs,
        }
        settings = dict(self.settings)
        if isinstance(settings.get("quantize"), dict):
            samples = [
                [
                    _tensor(o.samples[n] if o.samples else o.array, o.dtype, blobs)
                    for o in operands
                    if not o.traits.get("constant")
                ]
                for n in range(max((len(o.samples) for o in operands), default=0))
            ]
            rest = {k: v for k, v in settings["quantize"].items() if k != "calibration"}
            settings["quantize"] = rest | ({"calibration": samples} if samples else {})
        first = {name: settings.pop(name) for name in ("name",) if name in settings}
        return without_lost_layers(first | job | settings)


def read_values(data: bytes) -> Values:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


def _operand(given: Any, key: str, values: Values, samples: int) -> InputTensor:
    array = values[key]
    drawn = tuple(values[name] for n in range(samples) if (name := f"{key} {n}") in values)
    if not isinstance(given, Tensor):
        return InputTensor(array, array.dtype.name, samples=drawn)
    traits = given.model_dump(include={"constant", "role", "layout"}, exclude_defaults=True)
    return InputTensor(array, given.element_type, traits, drawn)


def _tensor(array: Array, dtype: str, blobs: Blobs | None) -> dict[str, Any]:
    typed = {} if dtype == "float32" else {"dtype": dtype}
    if array.size == 0:
        return {"shape": list(array.shape), "fill": 0} | typed
    large = array.size > MOST_INLINE or array.dtype.kind == "c"
    if blobs is not None and large and array.dtype.name == dtype:
        return blobs.tensor(array, "a tensor")
    return {"data": as_lists(array)} | typed


def as_lists(array: Array) -> Any:
    """Writes each float with the fewest digits that give it back."""
    if array.dtype.kind != "f":
        return array.tolist()
    numbers = [write_number(float(str(element))) for element in array.ravel()]
    return np.array(numbers, dtype=object).reshape(array.shape).tolist()
