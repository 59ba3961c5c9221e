"""Runs a group of samples by repeating the calls that an earlier one made.

That sample was interpreted with every check of its memory. The checks hold for any other that
makes the same calls on the same tensors, as long as each kernel writes all of its results.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from executorch.exir import schema

from oprig_simulators import SimulatorError, Unsupported
from oprig_workers.frontends.pte.interpreter import Method, PteInterpreter
from oprig_workers.frontends.pte.shadow import FILLS, Action, Shadow, filling
from oprig_workers.frontends.pte.slot import STATIC, Slot
from oprig_workers.programs.program import GroupExecutor
from oprig_workers.tensors.arrays import Array


class Replay:
    def __init__(self, program: Method, device: GroupExecutor, *, has_state: bool) -> None:
        self._program, self._device = program, device
        self._is_straight = not has_state and _is_straight(program)
        self._actions: list[Action] | None = None
        self._inputs: list[Slot] = []
        self._outputs: list[Slot] = []

    def __call__(self, group: Sequence[Sequence[Array]]) -> list[list[Array]]:
        if len(group) > 1:
            return self._repeat(group)
        # If the sample is at fault, the interpreter says how.
        with suppress(SimulatorError):
            return self._repeat(group)
        return [self._interpret(group[0])]

    def _repeat(self, group: Sequence[Sequence[Array]]) -> list[list[Array]]:
        if self._actions is None:
            raise Unsupported("several samples at once, in a program whose calls may vary")
        memory = _Memory(len(group))
        for slot, arrays in zip(self._inputs, zip(*group, strict=True), strict=True):
            memory.array(slot)[...] = arrays
        for action in self._actions:
            if action.delegate:
                slots = (*action.sources, *action.sinks)
                self._device.run_samples(action.delegate, list(map(memory.in_memory_order, slots)))
            else:
                _call_for_each(action, memory)
        outputs = list(map(memory.array, self._outputs))
        return [[output[n, ...].copy() for output in outputs] for n in range(len(group))]

    def _interpret(self, inputs: Sequence[Array]) -> list[Array]:
        calls: list[tuple[Action, Any]] = []
        shadow = Shadow(lambda *call: calls.append(call)) if self._is_straight else Shadow()
        interpreter = PteInterpreter(self._program, self._device, shadow)
        outputs = interpreter.run(inputs)
        # A plain result, such as a size or an item, is an argument of a later call.
        if self._is_straight and not shadow.has_met_gaps and all(r is None for _, r in calls):
            self._actions, self._inputs = [action for action, _ in calls], interpreter.inputs
            self._outputs = list(map(interpreter.value, self._program.plan.outputs))
        return outputs


def _is_straight(program: Method) -> bool:
    """Says whether it has only calls, on tensors that keep their shapes."""
    plan = program.plan
    calls = [one.instr_args for chain in plan.chains for one in chain.instructions]
    kernels = [program.kernel(call) for call in calls if isinstance(call, schema.KernelCall)]
    tensors = (one.val for one in plan.values if isinstance(one.val, schema.Tensor))
    return (
        all(isinstance(call, schema.KernelCall | schema.DelegateCall) for call in calls)
        and not any("et_copy_index" in kernel for kernel in kernels)
        and all(tensor.shape_dynamism == STATIC for tensor in tensors)
    )


class _Memory:
    """Has a row for each sample in place of each buffer that the program writes to."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._rows: dict[int, Array] = {}

    def raw(self, slot: Slot) -> Array:
        if not slot.buffer.flags.writeable:
            return np.broadcast_to(slot.raw, (self.count, slot.raw.size))
        if id(slot.buffer) not in self._rows:
            self._rows[id(slot.buffer)] = np.zeros((self.count, slot.buffer.size), np.uint8)
        return self._rows[id(slot.buffer)][:, slot.offset : slot.offset + slot.raw.size]

    def in_memory_order(self, slot: Slot) -> Array:
        return self.raw(slot).view(slot.dtype).reshape(self.count, *slot.in_memory_order.shape)

    def array(self, slot: Slot) -> Array:
        return self.in_memory_order(slot).transpose(0, *(1 + np.argsort(slot.spec.dim_order)))


def _call_for_each(action: Action, memory: _Memory) -> None:
    """A kernel has written all of its results if they are the same whatever its sinks held."""
    sources = [(one.raw, memory.raw(one)) for one in action.sources if one.buffer.flags.writeable]
    sinks, tries = [one.raw for one in action.sinks], []
    for fill in FILLS[: 1 if action.writes_all else 2]:
        fillings = [filling(fill, one.raw.size, one) for one in action.sinks]
        tries.append([np.empty((memory.count, sink.size), np.uint8) for sink in sinks])
        for number in range(memory.count):
            for sink, contents in zip(sinks, fillings, strict=True):
                sink[:] = contents
            for source, rows in sources:
                source[:] = rows[number]
            action.perform()
            for sink, rows in zip(sinks, tries[-1], strict=True):
                rows[number] = sink
    if not all(map(np.array_equal, tries[0], tries[-1])):
        raise Unsupported(f"several samples at once, as {action.name} leaves elements unwritten")
    for slot, rows in zip(action.sinks, tries[0], strict=True):
        memory.raw(slot)[...] = rows
