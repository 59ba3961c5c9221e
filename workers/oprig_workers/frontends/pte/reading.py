"""Reads and checks a `.pte`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from executorch.exir import schema

from oprig.job.programs import Format, choose_method
from oprig.spelling import quote
from oprig_simulators import Corrupt, Unsupported, ethosu
from oprig_workers.frontends.pte import footprint
from oprig_workers.frontends.pte.cpu_calls import cpu_calls
from oprig_workers.frontends.pte.interpreter import LISTS_OF_ROWS, READERS, Method, PteInterpreter
from oprig_workers.frontends.pte.replay import Replay
from oprig_workers.frontends.pte.slot import port_of
from oprig_workers.internals import private
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import (
    CpuCall,
    Delegate,
    DelegateExecutor,
    FirmwareNeeds,
    GroupExecutor,
    NpuStream,
    Port,
    RamPart,
    RunSample,
    RunSamples,
)

QUANTIZE, DEQUANTIZE = "::quantize_per_tensor.out", "::dequantize_per_tensor.out"
# ExecuTorch's QuantizeInputs and QuantizeOutputs store scales and zero points in these methods.
STORED = re.compile(r"(?:(.+)_)?(input|output)(\d{1,6})_(scale|zp|quant_min|quant_max)")
EXTERNAL = schema.TensorDataLocation.EXTERNAL


@dataclass(frozen=True)
class PteProgram(Method):
    """Presents one method of a `.pte` as a `Program`."""

    data: bytes = field(repr=False)
    first_method: str
    """ExecuTorch's firmware runs this method."""
    all_qparams: Mapping[tuple[str, int], QuantParams]
    """Its quantized inputs and outputs have these, by "input" or "output" and position."""
    methods: Sequence[footprint.MethodFootprint]
    """This one comes first, and then the others that compute something."""

    @property
    def format(self) -> Format:
        return "pte"

    @property
    def method(self) -> str:
        return str(self.plan.name)

    @property
    def has_state(self) -> bool:
        # State is the only planned memory with an initial value, and `copy_` writes it back.
        tensors = (one.val for one in self.plan.values if isinstance(one.val, schema.Tensor))
        initialized = any(tensor.allocation_info and tensor.data_buffer_idx for tensor in tensors)
        return initialized or "aten::copy_.default" in self.kernels

    @property
    def compile_flags(self) -> list[str]:
        """Returns the flags that Vela was given."""
        specs = (spec for delegate in self.plan.delegates for spec in delegate.compile_specs)
        flags = next((bytes(s.value) for s in specs if s.key == "compile_flags"), b"")
        return flags.decode(errors="replace").split()

    def ram_parts(self, *, taking_turns: bool) -> list[RamPart]:
        return footprint.ram_parts(self.methods, taking_turns=taking_turns)

    @property
    def firmware_needs(self) -> FirmwareNeeds:
        return footprint.firmware_needs(self.methods, self.data)

    @property
    def kernels(self) -> list[str]:
        """Returns the kernel of each call that stays on the CPU, such as `aten::add.out`."""
        calls = (
            instruction
            for instruction in self.instructions
            if isinstance(instruction, schema.KernelCall)
        )
        return [self.kernel(call) for call in calls]

    @property
    def input_rows(self) -> list[int]:
        """Lists the inputs that are tensors. Plain ones keep the value they were traced with."""
        values = self.plan.values
        return [row for row in self.plan.inputs if isinstance(values[row].val, schema.Tensor)]

    @cached_property
    def inputs(self) -> list[Port | None]:
        values = enumerate(self.plan.values[row].val for row in self.plan.inputs)
        return [
            self._port("input", *at) if isinstance(at[1], schema.Tensor) else None for at in values
        ]

    @property
    def plain_inputs(self) -> list[Any]:
        values = (self.plan.values[row].val for row in self.plan.inputs)
        return [READERS[type(v)](v) for v in values if not isinstance(v, schema.Tensor)]

    @cached_property
    def outputs(self) -> list[Port]:
        values = enumerate(self.plan.values[row].val for row in self.plan.outputs)
        return [self._port("output", *at) for at in values]

    def _port(self, side: str, index: int, spec: Any) -> Port:
        port = port_of(spec)
        return replace(
            port, qparams=self.all_qparams.get((side, index)) if port.dtype.kind in "iu" else None
        )

    @property
    def delegate_calls(self) -> list[Delegate]:
        calls = (
            instruction
            for instruction in self.instructions
            if isinstance(instruction, schema.DelegateCall)
        )
        return [self.delegates[call.delegate_index] for call in calls]

    @property
    def npu_streams(self) -> list[NpuStream]:
        blobs = (one.blob for one in self.delegate_calls if one.backend == "EthosUBackend")
        networks = ((blob, ethosu.load(blob)) for blob in blobs)
        return [
            NpuStream(b, one.hardware, one.command_stream, one.constants) for b, one in networks
        ]

    @property
    def cpu_calls(self) -> list[CpuCall]:
        return list(cpu_calls(self, self.instructions))

    @property
    def has_loop(self) -> bool:
        return any(
            isinstance(one.instr_args, schema.JumpFalseCall)
            and one.instr_args.destination_instruction <= position
            for chain in self.plan.chains
            for position, one in enumerate(chain.instructions)
        )

    @property
    def input_quantization(self) -> list[QuantParams | None]:
        """Says how a kernel quantizes each input tensor, where one does."""
        return list(map(self._all_qparams_of(QUANTIZE, 0).get, self.input_rows))

    @property
    def output_qparams(self) -> list[QuantParams | None]:
        """Says how a kernel dequantizes each output, where one does."""
        return list(map(self._all_qparams_of(DEQUANTIZE, -1).get, self.plan.outputs))

    def _all_qparams_of(self, kernel: str, argument: int) -> dict[int, QuantParams]:
        all_qparams = {}
        for instruction in self.instructions:
            if isinstance(instruction, schema.KernelCall) and self.kernel(instruction).endswith(
                kernel
            ):
                scale, *rest = (self.plan.values[row].val for row in instruction.args[1:5])
                integers = [value.int_val for value in rest]
                all_qparams[instruction.args[argument]] = QuantParams(
                    float(scale.double_val), *integers
                )
        return all_qparams

    @property
    def written_inputs(self) -> list[int]:
        """Lists the row of each input that it writes to. These are also its first outputs."""
        calls = (
            instruction
            for instruction in self.instructions
            if isinstance(instruction, schema.KernelCall)
        )
        targets = {call.args[0] for call in calls if "_." in self.kernel(call)}
        left, rows = targets.intersection(self.plan.inputs), []
        for row in takewhile(left.__contains__, self.plan.outputs):
            left.remove(row)
            rows.append(row)
        return rows

    @property
    def instructions(self) -> list[Any]:
        return [
            instruction.instr_args
            for chain in self.plan.chains
            for instruction in chain.instructions
        ]

    def start(self, device: DelegateExecutor) -> RunSample:
        return PteInterpreter(self, device).run

    def start_groups(self, device: GroupExecutor) -> RunSamples:
        return Replay(self, device, has_state=self.has_state)

    def with_outputs(self, rows: Sequence[int]) -> "PteProgram":
        """Adds these values to the outputs, so that any runner returns them."""
        if not (hidden := [row for row in rows if row not in self.plan.outputs]):
            return self
        file = private.read_pte(self.data)
        plan = next(plan for plan in file.program.execution_plan if plan.name == self.method)
        plan.outputs += hidden
        return replace(load(private.write_pte(file), self.method), all_qparams=self.all_qparams)


def load(data: bytes, method: str | None = None) -> PteProgram:
    if data[4:6] != b"ET":
        raise Corrupt("this is not an ExecuTorch program: it lacks the file identifier ET")
    try:
        file = private.read_pte(data)
        plans, blobs = file.program.execution_plan, file.program.backend_delegate_data
        plan = _choose(plans, method)
        program = PteProgram(
            plan,
            [bytes(buffer.storage) for buffer in file.program.constant_buffer],
            [bytes(buffer.storage) for buffer in file.mutable_data or []],
            [Delegate(d.id, bytes(blobs[d.processed.index].data)) for d in plan.delegates],
            data,
            plans[0].name,
            _stored_qparams(plans, plan),
            [
                footprint.of_method(one, blobs)
                for one in (plan, *(o for o in plans if o is not plan and _computes(o)))
            ],
        )
        # Each of these follows indices that could be out of range.
        _ = program.kernels, program.input_rows, program.delegate_calls, program.output_qparams
        _ = program.input_quantization
        results = [plan.values[row].val for row in plan.outputs]
        used = _rows_used(program)
    except (MemoryError, OSError, Stop):
        raise
    except Exception as error:
        raise Corrupt(f"the program cannot be read: {type(error).__name__}: {error}") from error
    if not all(isinstance(result, schema.Tensor) for result in results):
        raise Unsupported("a program with an output that is not a tensor")
    if lack := _lack(plan, used):
        raise Corrupt(f"its method {quote(plan.name)} {lack}")
    return program


def _rows_used(program: PteProgram) -> set[int]:
    """Returns the values that some instruction could write."""
    rows: set[int] = set()
    for instruction in program.instructions:
        if isinstance(instruction, schema.KernelCall | schema.DelegateCall):
            rows.update(instruction.args)
        elif isinstance(instruction, schema.MoveCall):
            rows.add(instruction.move_to)
    values = [value.val for row, value in enumerate(program.plan.values) if row in rows]
    return rows.union(*(value.items for value in values if isinstance(value, LISTS_OF_ROWS)))


def _lack(plan: Any, used: set[int]) -> str | None:
    """Says why a method cannot give its outputs, if it cannot.

    A run need not show this: the memory plan may put an output where another tensor was written.
    A method needs no instruction to return an input or a constant.
    """
    if not plan.chains:
        return "has no chain of instructions, which ExecuTorch's runtime refuses to load"
    if not (plan.outputs or used):
        return "has no instruction and no output"
    for index, row in enumerate(plan.outputs):
        spec = plan.values[row].val
        extra = spec.extra_tensor_info
        stored = spec.data_buffer_idx or (extra and extra.location == EXTERNAL)
        if not (row in used or row in plan.inputs or stored or 0 in spec.sizes):
            return f"has no instruction that writes output {index}"
    return None


def _computes(plan: Any) -> bool:
    return bool(plan.inputs or any(chain.instructions for chain in plan.chains))


def _choose(plans: Sequence[Any], wanted: str | None) -> Any:
    methods = {plan.name: plan for plan in [*filter(_computes, plans)] or plans}
    try:
        return methods[choose_method(list(methods), wanted)]
    except ValueError as error:
        raise Stop("invalid_job", str(error)) from None


def _stored_qparams(plans: Sequence[Any], chosen: Any) -> dict[tuple[str, int], QuantParams]:
    # Names with no method in them are for the method that is run by default.
    is_default = chosen.name == "forward" or sum(map(_computes, plans)) == 1
    stored: dict[tuple[str, int], dict[str, Any]] = {}
    for plan in plans:
        found = STORED.fullmatch(plan.name)
        if found and not _computes(plan) and (found[1] == chosen.name if found[1] else is_default):
            value = plan.values[plan.outputs[0]].val
            numbers = stored.setdefault((found[2], int(found[3])), {})
            numbers[found[4]] = READERS[type(value)](value)
    # The pass counts the buffers that a model writes among its outputs, and before the rest.
    buffers = max([0, *(n + 1 - len(chosen.outputs) for side, n in stored if side == "output")])
    return {
        (side, index - buffers if side == "output" else index): QuantParams(
            float(n["scale"]), int(n["zp"]), int(n["quant_min"]), int(n["quant_max"])
        )
        for (side, index), n in stored.items()
        if len(n) == len(QuantParams._fields) and 0 < n["scale"] < float("inf")
    }
