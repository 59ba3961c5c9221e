"""A `.pte`, read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from executorch.exir import schema

from oprig_simulators import Corrupt, Unsupported
from oprig_workers.internals import private
from oprig_workers.judging.grid import Grid
from oprig_workers.programs.program import Delegate, Device, Port, Session
from oprig_workers.pte.slot import port_of
from oprig_workers.pte.walker import Method, Walker

DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"


@dataclass(frozen=True)
class Pte(Method):
    """The method `forward` of a `.pte`, as a `Program`."""

    data: bytes = field(repr=False)
    first_method: str
    """The one that ExecuTorch's firmware runs."""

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
    def inputs(self) -> list[Port | None]:
        values = (self.plan.values[row].val for row in self.plan.inputs)
        return [port_of(value) if isinstance(value, schema.Tensor) else None for value in values]

    @property
    def outputs(self) -> list[Port]:
        return [port_of(self.plan.values[row].val) for row in self.plan.outputs]

    @property
    def delegate_calls(self) -> list[Delegate]:
        calls = (step for step in self.instructions if isinstance(step, schema.DelegateCall))
        return [self.delegates[call.delegate_index] for call in calls]

    @property
    def output_grids(self) -> list[Grid | None]:
        """Where a dequantize kernel writes an output, its next four arguments are the grid."""
        grids = {}
        for step in self.instructions:
            if isinstance(step, schema.KernelCall) and self.kernel(step) == DEQUANTIZE:
                scale, *rest = (self.plan.values[row].val for row in step.args[1:5])
                grids[step.args[-1]] = Grid(float(scale.double_val), *(v.int_val for v in rest))
        return [grids.get(row) for row in self.plan.outputs]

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

    @property
    def instructions(self) -> list[Any]:
        return [step.instr_args for chain in self.plan.chains for step in chain.instructions]

    def start(self, device: Device) -> Session:
        return Walker(self, device).run

    def with_outputs(self, rows: Sequence[int]) -> "Pte":
        """List these values among the outputs, so that any runner gives them."""
        if not (hidden := [row for row in rows if row not in self.plan.outputs]):
            return self
        file = private.read_pte(self.data)
        (plan,) = file.program.execution_plan
        plan.outputs += hidden
        return load(private.write_pte(file))


def load(data: bytes) -> Pte:
    if data[4:6] != b"ET":
        raise Corrupt("this is not an ExecuTorch program: it lacks the file identifier ET")
    try:
        file = private.read_pte(data)
        plans, blobs = file.program.execution_plan, file.program.backend_delegate_data
        plan = next((plan for plan in plans if plan.name == "forward"), plans[0])
        program = Pte(
            plan,
            [bytes(buffer.storage) for buffer in file.program.constant_buffer],
            [bytes(buffer.storage) for buffer in file.mutable_data or []],
            [Delegate(d.id, bytes(blobs[d.processed.index].data)) for d in plan.delegates],
            data,
            plans[0].name,
        )
        # Each of these follows indices that could be out of range.
        _ = program.kernels, program.input_rows, program.delegate_calls
        results = [plan.values[row].val for row in plan.outputs]
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise Corrupt(f"the program cannot be read: {type(error).__name__}: {error}") from error
    if not all(isinstance(result, schema.Tensor) for result in results):
        raise Unsupported("a program with an output that is not a tensor")
    return program
