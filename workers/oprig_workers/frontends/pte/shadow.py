"""Tracks which bytes of a program's memory hold a value.

A board's memory starts as whatever it held before. Moving such bytes about is harmless, as when an
`empty` tensor is filled row by row, so they are followed. It is a fault when one decides an output,
an index, a shape or a jump.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oprig_simulators import Fault, Unsupported
from oprig_workers.frontends.pte.slot import Slot, capacity_of
from oprig_workers.programs.program import Delegate, UnwrittenRead
from oprig_workers.tensors.arrays import Array

# Each byte has a mark. Those from 2 on number the sentences that say where the gap came from.
UNTOUCHED, WRITTEN = 0, 1
# An action is tried with these in place of missing bytes. Whatever the dtype, they give zero, a
# large value of each sign and, in a float, NaN. None stands for random bytes.
FILLS = (0x00, 0xFF, 0x7F, 0xFE, 0x80, None)
NO_INITIAL_VALUE = (
    "which has no initial value (ExecuTorch stores none for a buffer that the model writes, "
    "unless it is exported with InitializedMutableBufferPass)"
)


@dataclass(frozen=True)
class Action:
    """Describes a call of a kernel or a delegate. `perform` may be called several times."""

    name: str
    sources: Sequence[Slot]
    sinks: Sequence[Slot]
    perform: Callable[[], Any]
    """This returns the result, if that is a plain value."""
    writes_all: bool = False
    """It is known to write every byte of its sinks, and to read none of them."""
    pointwise: bool = False
    """Each element of a sink is computed from that element of every source."""
    in_place: bool = False
    """Its sink may be a view of another tensor, which then changes with it."""
    delegate: Delegate | None = None


class Shadow:
    def __init__(self, on_action: Callable[[Action, Any], None] | None = None) -> None:
        """`on_action` is shown each action that was performed, with its result."""
        self._on_action = on_action
        # The buffer is kept with its marks, so that its id stays its own.
        self._buffers: dict[int, tuple[Array, Array]] = {}
        self._reasons: dict[str, int] = {}
        self._intact: list[Slot] = []
        self._overwritten: dict[Slot, str] = {}
        self._viewed: dict[Slot, Slot] = {}
        self.has_met_gaps = False

    def give(self, slot: Slot, name: str) -> None:
        """The slot has been filled from outside, as an input is."""
        self._marks(slot)[:] = WRITTEN
        self._claim(slot, name)

    def view(self, view: Slot, source: Slot) -> None:
        self._viewed[view] = self._viewed.get(source, source)

    def copy(self, source: Slot, sink: Slot, start: int, name: str) -> None:
        """The bytes of `source` have been copied into `sink`, from its byte `start` on."""
        self._require_intact(source, name)
        self._marks(sink)[start:][: source.raw.size] = self._marks(source)
        self._claim(sink, name)

    def require(self, slot: Slot, name: str) -> None:
        """`name` needs every element of the slot."""
        self._require_intact(slot, name)
        if self._gaps(slot).any():
            raise self._fault(name, self._reason(slot, name))

    def run(self, action: Action) -> Any:
        """Performs the action, and works out which elements of its sinks then hold a value."""
        for slot in action.sources:
            self._require_intact(slot, action.name)
        gaps = {slot: gap for slot in action.sources if (gap := self._gaps(slot)).any()}
        inherited = next((self._reason(slot, action.name) for slot in gaps), None)
        try:
            result, varying = _try_fills(action, gaps)
        except _Unsteady:
            if inherited is None:
                raise Fault(f"{action.name} depends on what its out tensors held") from None
            raise self._fault(action.name, inherited) from None
        self.has_met_gaps |= bool(gaps) or any(missing.any() for missing in varying)
        for slot, missing in zip(action.sinks, varying, strict=True):
            if action.pointwise:
                for source, gap in gaps.items():
                    missing |= _spread(gap, source, slot)
            marks = self._marks(slot).reshape(-1, slot.dtype.itemsize)
            marks[:] = WRITTEN
            if missing.any():
                left = f"{action.name} leaves {missing.sum()} of {missing.size} elements of {slot}"
                marks[missing] = self._number(inherited or f"{left} unwritten")
            self._claim(slot, action.name, in_place=action.in_place)
        if self._on_action:
            self._on_action(action, result)
        return result

    def _marks(self, slot: Slot) -> Array:
        if id(slot.buffer) not in self._buffers:
            start = UNTOUCHED if slot.buffer.flags.writeable else WRITTEN
            self._buffers[id(slot.buffer)] = slot.buffer, np.full(slot.buffer.size, start, "u2")
        return self._buffers[id(slot.buffer)][1][slot.offset :][: slot.raw.size]

    def _gaps(self, slot: Slot) -> Array:
        """Says for each element, in memory order, whether it lacks a value."""
        if not slot.buffer.flags.writeable:
            return np.zeros(0, bool)
        return _by_element(self._marks(slot) != WRITTEN, slot)

    def _reason(self, slot: Slot, reader: str) -> str:
        marks = self._marks(slot)
        mark = int(marks[np.argmax(marks != WRITTEN)])
        if mark == UNTOUCHED:
            return f"{reader} reads {slot}, {NO_INITIAL_VALUE}"
        return list(self._reasons)[mark - WRITTEN - 1]

    def _number(self, reason: str) -> int:
        return self._reasons.setdefault(reason, len(self._reasons) + WRITTEN + 1)

    @staticmethod
    def _fault(name: str, reason: str) -> UnwrittenRead:
        return UnwrittenRead(f"{name} depends on memory that nothing wrote: {reason}")

    def _claim(self, slot: Slot, writer: str, *, in_place: bool = False) -> None:
        """The slot's bytes are now its own, and no longer those of any tensor that lay there."""
        slot = self._viewed.get(slot, slot)
        self._overwritten.pop(slot, None)
        intact = [slot]
        for other in self._intact:
            if other is slot:
                continue
            viewed = in_place and (other.offset, other.raw.size) == (slot.offset, slot.raw.size)
            if other.overlaps(slot) and not viewed:
                self._overwritten[other] = f"{writer} has put {slot} in its place"
            else:
                intact.append(other)
        self._intact = intact

    def _require_intact(self, slot: Slot, reader: str) -> None:
        if loss := self._overwritten.get(self._viewed.get(slot, slot)):
            raise UnwrittenRead(f"the memory plan is wrong: {reader} reads {slot}, but {loss}")


class _Unsteady(Exception):
    """With other bytes in the gaps, an action fails, or gives another shape or plain value."""


def _try_fills(action: Action, gaps: dict[Slot, Array]) -> tuple[Any, list[Array]]:
    """Returns the action's result, and the sinks' elements that vary with what memory held."""
    if action.writes_all and not gaps:
        result = action.perform()
        return result, [np.zeros(slot.array.size, bool) for slot in action.sinks]
    shared = {s: s.raw.copy() for s in action.sources if any(map(s.overlaps, action.sinks))}

    def attempt(fill: int | None) -> tuple[Any, list[Array]]:
        for slot in action.sinks:
            whole = slot.buffer[slot.offset :][: capacity_of(slot.spec)]
            whole[:] = filling(fill, whole.size, slot)
        for slot, contents in shared.items():
            slot.raw[:] = contents
        for slot, gap in gaps.items():
            missing = gap.repeat(slot.dtype.itemsize)
            slot.raw[missing] = filling(fill, int(missing.sum()), slot)
        return action.perform(), [slot.raw.copy() for slot in action.sinks]

    result, first = attempt(FILLS[0])
    shapes = [slot.shape for slot in action.sinks]
    varying = [np.zeros(slot.array.size, bool) for slot in action.sinks]
    for fill in FILLS[1:] if gaps else FILLS[1:2]:
        try:
            other_result, others = attempt(fill)
        except (Fault, Unsupported):
            raise _Unsteady from None
        # As text, since NaN does not equal itself.
        if repr(other_result) != repr(result) or [slot.shape for slot in action.sinks] != shapes:
            raise _Unsteady
        for slot, varies, one, other in zip(action.sinks, varying, first, others, strict=True):
            varies |= _by_element(one != other, slot)
        if varying and all(varies.all() for varies in varying):
            break
    return result, varying


def filling(fill: int | None, size: int, slot: Slot) -> Array:
    data: Array = np.array(fill or 0, "u1")
    if fill is None:
        data = np.random.default_rng(slot.offset).integers(256, size=size, dtype="u1")
    return data & 1 if slot.dtype == np.bool_ else data


def _by_element(of_bytes: Array, slot: Slot) -> Array:
    if not of_bytes.any():
        return np.zeros(of_bytes.size // slot.dtype.itemsize, bool)
    return np.asarray(of_bytes.reshape(-1, slot.dtype.itemsize).any(axis=1))


def _spread(gap: Array, source: Slot, sink: Slot) -> Array:
    """Broadcasts a source's gaps to a sink. Both are flat, and in memory order."""
    in_memory = gap.reshape(source.in_memory_order.shape)
    logical = in_memory.transpose(np.argsort(source.spec.dim_order))
    return np.broadcast_to(logical, sink.shape).transpose(sink.spec.dim_order).reshape(-1)
