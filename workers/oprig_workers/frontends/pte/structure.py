"""Checks that the tables of a given `.pte` fit together, before anything is run."""

from collections.abc import Iterator
from typing import Any

from executorch.exir import schema

from oprig_simulators import Corrupt, ethosu
from oprig_workers.frontends.pte.interpreter import LISTS_OF_ROWS, READERS
from oprig_workers.frontends.pte.reading import EXTERNAL, PteProgram
from oprig_workers.frontends.pte.slot import capacity_of

# An Ethos-U addresses 40 bits at most.
MOST_PLANNED_BYTES = 2**40
CALLS = (schema.KernelCall, schema.DelegateCall)


def check_structure(program: PteProgram) -> None:
    for problem in (*_in_values(program), *_in_instructions(program)):
        raise Corrupt(problem)
    for delegate in program.delegates:
        if delegate.backend == "EthosUBackend":
            ethosu.load(delegate.blob)


def has_external_weights(program: PteProgram) -> bool:
    return any(_is_external(entry.val) for entry in program.plan.values)


def _is_external(value: Any) -> bool:
    extra = getattr(value, "extra_tensor_info", None)
    return extra is not None and extra.location == EXTERNAL


def _in_values(program: PteProgram) -> Iterator[str]:
    plan = program.plan
    for size in plan.non_const_buffer_sizes:
        if not 0 <= size < MOST_PLANNED_BYTES:
            yield f"its memory plan has a buffer of {size:,} bytes"
    yield from _out_of_range(program, [*plan.inputs, *plan.outputs])
    for row, value in enumerate(entry.val for entry in plan.values):
        if isinstance(value, schema.Tensor):
            if not _is_placed(program, value):
                yield f"value {row} lies outside the memory that the program has"
        elif isinstance(value, LISTS_OF_ROWS):
            yield from _out_of_range(program, [item for item in value.items if item != -1])
            items = (entry.val for item in value.items for entry in plan.values[item : item + 1])
            if any(isinstance(item, LISTS_OF_ROWS) for item in items):
                yield f"value {row} is a list that holds a list"
        elif type(value) not in READERS:
            yield f"value {row} is of no known kind"


def _is_placed(program: PteProgram, tensor: Any) -> bool:
    size, place, stored = capacity_of(tensor), tensor.allocation_info, tensor.data_buffer_idx
    if _is_external(tensor):
        return True
    buffers = program.initial_state if place else program.constants
    if stored and not (stored < len(buffers) and size <= len(buffers[stored])):
        return False
    sizes = program.plan.non_const_buffer_sizes
    return not place or (
        place.memory_id < len(sizes) and place.memory_offset + size <= sizes[place.memory_id]
    )


def _in_instructions(program: PteProgram) -> Iterator[str]:
    for chain in program.plan.chains:
        for call in (instruction.instr_args for instruction in chain.instructions):
            if call is None:
                yield "an instruction is of no known kind"
            elif isinstance(call, CALLS):
                yield from _out_of_range(program, call.args)
                if not call.args:
                    yield "a call has no argument"
            elif isinstance(call, schema.MoveCall):
                yield from _out_of_range(program, [call.move_from, call.move_to])
            elif isinstance(call, schema.JumpFalseCall):
                yield from _out_of_range(program, [call.cond_value_index])
                if not 0 <= call.destination_instruction <= len(chain.instructions):
                    yield f"a jump goes to instruction {call.destination_instruction}"


def _out_of_range(program: PteProgram, rows: list[int]) -> Iterator[str]:
    count = len(program.plan.values)
    return (f"it refers to value {row} of {count}" for row in rows if not 0 <= row < count)
