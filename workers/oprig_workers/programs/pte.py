"""A `.pte`, read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary

from oprig_simulators import Corrupt, Unsupported


@dataclass(frozen=True)
class Delegate:
    backend: str
    """`EthosUBackend`, `TOSABackend` or `VgfBackend`."""
    blob: bytes = field(repr=False)


@dataclass(frozen=True)
class Program:
    """The method `forward` of a program, which is what a board's runner executes."""

    pte: bytes = field(repr=False)
    plan: Any = field(repr=False)
    """An `executorch.exir.schema.ExecutionPlan`."""
    constants: list[bytes] = field(repr=False)
    initial_state: list[bytes] = field(repr=False)
    delegates: list[Delegate]

    @property
    def instructions(self) -> list[Any]:
        return [step.instr_args for chain in self.plan.chains for step in chain.instructions]

    @property
    def kernels(self) -> list[str]:
        """The kernel of each call that stays on the CPU, such as `aten::add.out`."""
        calls = (step for step in self.instructions if isinstance(step, schema.KernelCall))
        return [self.kernel(call) for call in calls]

    @property
    def input_rows(self) -> list[int]:
        """The inputs that are tensors. Plain ones keep the value that they were traced with."""
        values = self.plan.values
        return [row for row in self.plan.inputs if isinstance(values[row].val, schema.Tensor)]

    @property
    def input_specs(self) -> list[Any]:
        return [self.plan.values[row].val for row in self.input_rows]

    @property
    def output_specs(self) -> list[Any]:
        return [self.plan.values[index].val for index in self.plan.outputs]

    @property
    def written_inputs(self) -> list[int]:
        """The row of each input that it writes to. ExecuTorch makes these its first outputs."""
        calls = (step for step in self.instructions if isinstance(step, schema.KernelCall))
        targets = {call.args[0] for call in calls if "_." in self.kernel(call)}
        left, rows = targets.intersection(self.plan.inputs), []
        for row in takewhile(left.__contains__, self.plan.outputs):
            left.remove(row)
            rows.append(row)
        return rows

    def kernel(self, call: Any) -> str:
        operator = self.plan.operators[call.op_index]
        return f"{operator.name}.{operator.overload or 'default'}"


def load(pte: bytes) -> Program:
    if pte[4:6] != b"ET":
        raise Corrupt("this is not an ExecuTorch program: it lacks the file identifier ET")
    try:
        file = deserialize_pte_binary(pte)
        plans = {plan.name: plan for plan in file.program.execution_plan}
        plan = plans.get("forward") or file.program.execution_plan[0]
        blobs = file.program.backend_delegate_data
        program = Program(
            pte,
            plan,
            [bytes(buffer.storage) for buffer in file.program.constant_buffer],
            [bytes(buffer.storage) for buffer in file.mutable_data or []],
            [Delegate(d.id, bytes(blobs[d.processed.index].data)) for d in plan.delegates],
        )
        # Each of these follows indices that could be out of range.
        _ = program.kernels, program.input_specs, program.output_specs
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise Corrupt(f"the program cannot be read: {type(error).__name__}: {error}") from error
    if not all(isinstance(spec, schema.Tensor) for spec in program.output_specs):
        raise Unsupported("a program with an output that is not a tensor")
    return program


def with_outputs(program: Program, rows: Sequence[int]) -> Program:
    """List these values among the outputs, so that any runner gives them. Nothing else changes."""
    if not (hidden := [row for row in rows if row not in program.plan.outputs]):
        return program
    file = deserialize_pte_binary(program.pte)
    (plan,) = file.program.execution_plan
    plan.outputs += hidden
    return load(bytes(serialize_pte_binary(file, extract_delegate_segments=True)))
