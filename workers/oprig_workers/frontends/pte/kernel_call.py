"""Calls one CPU kernel, as a one-instruction program for ExecuTorch's runtime.

Its tensors lie in a single arena, which goes in and comes out as bytes. So every dtype and dim
order reaches the kernel as it would on a board, and arguments that overlap still do.
"""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from executorch.exir import schema

from oprig_simulators import Fault
from oprig_workers.frontends.pte import runtime
from oprig_workers.frontends.pte.shadow import Action, Shadow
from oprig_workers.frontends.pte.slot import Slot, capacity_of
from oprig_workers.internals import private

ALIGNMENT = 16
MOST_KEPT_BYTES = 2**16
PLAIN = {bool: schema.Bool, int: schema.Int, float: schema.Double, str: schema.String}
INDICES = ("index", "indices", "repeats")
# PyTorch calls these pointwise, but an element of theirs comes from only one of the operands.
CHOOSING = ("where", "masked_fill", "copy", "fill")


@dataclasses.dataclass(frozen=True)
class Items:
    """Holds a list argument with its kind, which an empty list needs too."""

    kind: type
    """This is a list class of `executorch.exir.schema`."""
    values: Sequence[Any]


def call_kernel(kernel: str, arguments: Sequence[Any]) -> None:
    """Calls a kernel such as `aten::add.out` on its own. It has to write all of its result."""
    shadow = Shadow()
    for slot in _slots_in(arguments):
        shadow.give(slot, "the caller")
    result = call_in_program(kernel, arguments, shadow)
    for index, slot in enumerate(_slots_in([result])):
        shadow.require(slot, f"output {index}")


def call_in_program(kernel: str, arguments: Sequence[Any], shadow: Shadow) -> Any:
    """The last argument stands for the kernel's result, which is returned."""
    namespace, _, rest = kernel.partition("::")
    name, _, overload = rest.partition(".")
    op = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
    tags, parameters = (op.tags, op._schema.arguments) if op else ((), ())
    for parameter, argument in zip(parameters, arguments, strict=False):
        # A kernel may abort on a wild index, so none is tried.
        for slot in _slots_in([argument] if parameter.name in INDICES else []):
            if not parameter.is_out:
                shadow.require(slot, f"the {parameter.name} of {kernel}")
    in_place = name.endswith("_")
    sinks = list(_slots_in(arguments[:1] if in_place else arguments[-1:]))
    sources = list(_slots_in(arguments[:-1]))
    # An out tensor is among the arguments too, and a copy reads nothing of its destination.
    for slot in sinks if not in_place or name == "copy_" else []:
        if slot in sources:
            sources.remove(slot)
    action = Action(
        kernel,
        sources,
        sinks,
        _prepare(kernel, arguments),
        # Two calls of a random kernel differ whatever the memory held.
        writes_all=torch.Tag.nondeterministic_seeded in tags,
        pointwise=torch.Tag.pointwise in tags and name.rstrip("_") not in CHOOSING,
        in_place=in_place,
    )
    plain = shadow.run(action)
    return arguments[0] if in_place else arguments[-1] if plain is None else plain


def _prepare(kernel: str, arguments: Sequence[Any]) -> Callable[[], Any]:
    """Returns a function that calls the kernel on what its tensors hold at that time."""
    arena = _Arena(list(_slots_in(arguments)))
    result = arguments[-1]
    resized = [slot for slot in _slots_in([result]) if slot.resizable]
    values = _Values(arena, resized)
    indices = [values.add(argument) for argument in arguments]
    whole = values.add_arena()
    plain = [indices[-1]] if type(result) in PLAIN else []
    outputs = [whole, *map(values.add, resized), *plain]
    pte = _one_instruction(kernel, indices, values.table, [whole], outputs, arena.size)

    load = _load_small if arena.size <= MOST_KEPT_BYTES and not resized else runtime.load

    def perform() -> Any:
        try:
            contents, *rest = load(pte, "forward")([torch.from_numpy(arena.gather())])
        except Fault:
            # A method that has failed stays in the middle of its run.
            _load_small.cache_clear()
            raise
        arena.scatter(contents.numpy())
        for slot, tensor in zip(resized, rest, strict=False):
            slot.resize(tensor.shape)
        return rest[-1] if plain else None

    return perform


# Each sample makes the same calls. The whole arena is a call's input, so none sees an earlier one.
_load_small = functools.lru_cache(64)(runtime.load)


def _slots_in(arguments: Sequence[Any]) -> Iterator[Slot]:
    for argument in arguments:
        if isinstance(argument, Items):
            yield from _slots_in(argument.values)
        elif isinstance(argument, Slot):
            yield argument


@dataclasses.dataclass
class _Span:
    """Maps a range of one buffer to its place in the arena."""

    buffer: Any
    start: int
    end: int
    place: int

    @property
    def in_arena(self) -> slice:
        return slice(self.place, self.place + self.end - self.start)


class _Arena:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._spans: list[_Span] = []
        self.places: dict[int, int] = {}
        self.size = ALIGNMENT
        for slot in sorted(slots, key=lambda slot: (id(slot.buffer), slot.offset)):
            span = self._spans[-1] if self._spans else None
            if span is None or span.buffer is not slot.buffer or slot.offset >= span.end:
                span = _Span(slot.buffer, slot.offset, slot.offset, self.size)
                self._spans.append(span)
            span.end = max(span.end, slot.offset + capacity_of(slot.spec))
            self.places[id(slot)] = span.place + slot.offset - span.start
            self.size = span.place + ((span.end - span.start) // ALIGNMENT + 1) * ALIGNMENT

    def gather(self) -> Any:
        contents = np.zeros(self.size, np.uint8)
        for span in self._spans:
            contents[span.in_arena] = span.buffer[span.start : span.end]
        return contents

    def scatter(self, contents: Any) -> None:
        for span in self._spans:
            if span.buffer.flags.writeable:
                span.buffer[span.start : span.end] = contents[span.in_arena]


class _Values:
    """Builds the program's table of values. Instructions and lists refer to its rows."""

    def __init__(self, arena: _Arena, resized: Sequence[Slot]) -> None:
        self.table: list[Any] = []
        self._arena = arena
        self._resized = set(map(id, resized))
        self._rows: dict[int, int] = {}

    def add(self, value: Any) -> int:
        if isinstance(value, Slot):
            if id(value) not in self._rows:
                sizes = value.spec.sizes if id(value) in self._resized else value.shape
                self._rows[id(value)] = self._tensor(value, sizes, self._arena.places[id(value)])
            return self._rows[id(value)]
        if isinstance(value, Items):
            inline = value.kind in (schema.BoolList, schema.DoubleList)
            rows = [v if inline else -1 if v is None else self.add(v) for v in value.values]
            return self._append(value.kind(rows))
        return self._append(schema.Null() if value is None else PLAIN[type(value)](value))

    def add_arena(self) -> int:
        return self._tensor(Slot.of_array(np.zeros(1, np.uint8)), [self._arena.size], 0)

    def _tensor(self, like: Slot, sizes: list[int], place: int) -> int:
        where = schema.AllocationDetails(1, place % 2**32, place >> 32)
        return self._append(
            dataclasses.replace(
                like.spec,
                sizes=sizes,
                data_buffer_idx=0,
                allocation_info=where,
                extra_tensor_info=None,
            )
        )

    def _append(self, value: Any) -> int:
        self.table.append(schema.EValue(value))
        return len(self.table) - 1


def _one_instruction(
    kernel: str,
    arguments: list[int],
    values: list[Any],
    inputs: list[int],
    outputs: list[int],
    size: int,
) -> bytes:
    name, _, overload = kernel.removesuffix(".default").partition(".")
    instruction = schema.Instruction(schema.KernelCall(0, arguments))
    plan = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=values,
        inputs=inputs,
        outputs=outputs,
        chains=[schema.Chain(inputs, outputs, [instruction], None)],
        operators=[schema.Operator(name, overload)],
        delegates=[],
        non_const_buffer_sizes=[0, size],
    )
    program = schema.Program(
        version=0,
        execution_plan=[plan],
        constant_buffer=[schema.Buffer(b"")],
        backend_delegate_data=[],
        segments=[],
        constant_segment=schema.SubsegmentOffsets(0, []),
    )
    return _serialized(pickle.dumps(program))


@functools.lru_cache(256)
def _serialized(program: bytes) -> bytes:
    """Serializing takes longer than most kernels, and every sample makes the same calls."""
    return private.write_pte(private.pte_file(pickle.loads(program)))
