"""Executes a program's instructions as ExecuTorch's `Method` does, and hands out its delegates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from executorch.exir import schema

from oprig_simulators import Corrupt, Fault, Unsupported
from oprig_workers.frontends.pte import cortex_m, runtime
from oprig_workers.frontends.pte.kernel_call import Items, call_in_program
from oprig_workers.frontends.pte.shadow import Action, Shadow
from oprig_workers.frontends.pte.slot import Slot, capacity_of
from oprig_workers.messages.clues import leaving
from oprig_workers.programs.program import Delegate, DelegateExecutor
from oprig_workers.tensors.arrays import Array

READERS: dict[type, Callable[[Any], Any]] = {
    schema.Null: lambda value: None,
    schema.Int: lambda value: value.int_val,
    schema.Bool: lambda value: value.bool_val,
    schema.Double: lambda value: float(value.double_val),
    schema.String: lambda value: value.string_val,
    schema.BoolList: lambda value: Items(schema.BoolList, value.items),
    schema.DoubleList: lambda value: Items(schema.DoubleList, value.items),
}
# Their items are rows of the table, which an earlier instruction may have changed.
LISTS_OF_ROWS = (schema.IntList, schema.TensorList, schema.OptionalTensorList)


@dataclass(frozen=True)
class Method:
    plan: Any = field(repr=False)
    """This is an `executorch.exir.schema.ExecutionPlan`."""
    constants: list[bytes] = field(repr=False)
    initial_state: list[bytes] = field(repr=False)
    delegates: list[Delegate]

    def kernel(self, call: Any) -> str:
        operator = self.plan.operators[call.op_index]
        return f"{operator.name}.{operator.overload or 'default'}"


class PteInterpreter:
    """Holds one method in memory. What one run leaves there, the next finds."""

    def __init__(
        self, program: Method, device: DelegateExecutor, shadow: Shadow | None = None
    ) -> None:
        self._program = program
        self._device = device
        self.shadow = shadow or Shadow()
        self._arenas = [np.zeros(size, np.uint8) for size in program.plan.non_const_buffer_sizes]
        self._table = [self._read(value.val, row) for row, value in enumerate(program.plan.values)]

    @property
    def inputs(self) -> list[Slot]:
        values = map(self.value, self._program.plan.inputs)
        return [slot for slot in values if isinstance(slot, Slot)]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        plan = self._program.plan
        for index, (slot, array) in enumerate(zip(self.inputs, inputs, strict=True)):
            slot.resize(array.shape)
            slot.array[...] = array
            self.shadow.give(slot, f"input {index}")
        for chain in plan.chains:
            self.run_chain([instruction.instr_args for instruction in chain.instructions])
        outputs = list(map(self.value, plan.outputs))
        for index, slot in enumerate(outputs):
            self.shadow.require(slot, f"output {index}")
        return [slot.array.copy() for slot in outputs]

    def value(self, row: int) -> Any:
        if not 0 <= row < len(self._table):
            raise Corrupt(f"the program refers to value {row} of {len(self._table)}")
        value = self._table[row]
        if isinstance(value, LISTS_OF_ROWS):
            return Items(type(value), [None if i == -1 else self.value(i) for i in value.items])
        return value

    def run_chain(self, calls: Sequence[Any]) -> None:
        position = 0
        while position < len(calls):
            call = calls[position]
            position += 1
            if isinstance(call, schema.KernelCall):
                self._call(self._program.kernel(call), call.args)
            elif isinstance(call, schema.DelegateCall):
                self._delegate(call)
            elif isinstance(call, schema.MoveCall):
                self._table[call.move_to] = self._table[call.move_from]
            elif isinstance(call, schema.JumpFalseCall):
                if not _is_true(self.value(call.cond_value_index), self.shadow):
                    position = call.destination_instruction
            elif not isinstance(call, schema.FreeCall):
                raise Unsupported(f"the instruction {type(call).__name__}")

    def _delegate(self, call: Any) -> None:
        arguments = list(map(self.value, call.args))
        if not all(isinstance(argument, Slot) for argument in arguments):
            raise Unsupported("a delegate with an argument that is not a tensor")
        delegate = self._program.delegates[call.delegate_index]
        count = self._device.count_inputs(delegate)
        action = Action(
            f"delegate {call.delegate_index}",
            arguments[:count],
            arguments[count:],
            lambda: self._device.run(delegate, [slot.in_memory_order for slot in arguments]),
            writes_all=True,
            delegate=delegate,
        )
        with leaving(delegate):
            self.shadow.run(action)

    def _call(self, kernel: str, rows: Sequence[int]) -> None:
        arguments = list(map(self.value, rows))
        if kernel in POINTER_KERNELS:
            POINTER_KERNELS[kernel](self.shadow, *arguments)
        elif kernel.startswith(cortex_m.NAMESPACE):
            cortex_m.call(kernel, arguments, self.shadow)
        elif runtime.has_kernel(kernel):
            result = call_in_program(kernel, arguments, self.shadow)
            if not isinstance(result, Items):
                self._table[rows[-1]] = result
        elif kernel.startswith("aten::"):
            raise Fault(f"the program needs the kernel {kernel}, which ExecuTorch does not have")
        else:
            raise Unsupported(f"the kernel {kernel}, which the host's runtime does not have")

    def _read(self, value: Any, row: int) -> Any:
        if isinstance(value, schema.Tensor):
            slot = self._place(value)
            slot.row = row
            return slot
        return value if isinstance(value, LISTS_OF_ROWS) else READERS[type(value)](value)

    def _place(self, spec: Any) -> Slot:
        planned, stored = spec.allocation_info, spec.data_buffer_idx
        try:
            if planned:
                slot = Slot.in_buffer(spec, self._arenas[planned.memory_id], planned.memory_offset)
                if stored:
                    initial = self._program.initial_state[stored]
                    slot.raw[:] = np.frombuffer(initial, np.uint8, capacity_of(spec))
                    self.shadow.give(slot, "loading the program")
                return slot
            if stored:
                data = np.frombuffer(self._program.constants[stored], np.uint8)
                return Slot.in_buffer(spec, data, 0)
        except (IndexError, ValueError):
            raise Corrupt("a tensor refers to memory that the program does not have") from None
        return Slot.on_its_own(spec)


def _is_true(condition: Any, shadow: Shadow) -> bool:
    if isinstance(condition, Slot) and condition.dtype == np.bool_:
        shadow.require(condition, "a jump")
        return bool(condition.array.all())
    if not isinstance(condition, bool):
        raise Fault("the condition of a jump is not boolean")
    return condition


def _view(shadow: Shadow, source: Slot, sizes: Items, view: Slot) -> None:
    try:
        shape = source.array.reshape(sizes.values).shape if -1 in sizes.values else sizes.values
    except ValueError:
        shape = sizes.values
    if math.prod(shape) != math.prod(source.shape):
        raise Fault(f"a tensor of shape {source.shape} has no view of shape {list(shape)}")
    view.resize(shape)
    view.buffer, view.offset = source.buffer, source.offset
    shadow.view(view, source)


def _copy_index(shadow: Shadow, stack: Slot, item: Slot, index: int) -> None:
    if stack.resizable:
        stack.resize([index + 1, *item.shape])
    if stack.shape[1:] != item.shape or not 0 <= index < stack.shape[0]:
        raise Fault(f"a tensor of shape {item.shape} is no row {index} of {stack.shape}")
    stack.raw[index * item.raw.size :][: item.raw.size] = item.raw
    shadow.copy(item, stack, index * item.raw.size, "executorch_prim::et_copy_index")


# These move pointers or grow their first argument, which a program of their own would not keep.
POINTER_KERNELS: dict[str, Callable[..., None]] = {
    "executorch_prim::et_view.default": _view,
    "executorch_prim::et_copy_index.tensor": _copy_index,
}
