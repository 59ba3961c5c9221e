"""Presents a `.tflite` that Vela has compiled as a `Program`."""

from collections.abc import Iterator
from functools import cached_property

from oprig.job.programs import Format
from oprig.protocol.programs import ProgramSummary
from oprig.rules import banks
from oprig_simulators import ethosu
from oprig_workers.frontends.tflite.arena import Arena, arena_of
from oprig_workers.frontends.tflite.cpu_calls import cpu_calls
from oprig_workers.frontends.tflite.interpreter import (
    SharedRuntime,
    TfliteInterpreter,
    npu_operands,
    planned_bytes,
)
from oprig_workers.frontends.tflite.model import NPU_OP, VARIABLE_OPS, Op, TfliteModel
from oprig_workers.programs.program import (
    ArenaExecutor,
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
from oprig_workers.programs.program_io import summarize_port

ALIGNMENT = 16
# The driver is given the addresses of so many of an op's tensors, after its commands.
BASE_ADDRESSES = 8


class TfliteProgram:
    format: Format = "tflite"
    method = None

    def __init__(self, model: TfliteModel) -> None:
        self.model, self.data, self._loaded = model, model.data, SharedRuntime(model)
        self.inputs: list[Port] = [tensor.port for tensor in model.main.inputs]
        self.outputs: list[Port] = [tensor.port for tensor in model.main.outputs]
        self.kernels = [op.name for op in model.ops if op.name != NPU_OP]
        payloads = (npu_operands(op)[0] for op in self._loaded.npu_ops)
        self.delegates = [Delegate(NPU_OP, payload) for payload in payloads]
        self.delegate_calls = self.delegates

    @property
    def npus(self) -> list[str]:
        return [ethosu.read_driver_payload(delegate.blob)[0].name for delegate in self.delegates]

    @property
    def npu_streams(self) -> list[NpuStream]:
        operands = (npu_operands(op) for op in self.model.ops if op.name == NPU_OP)
        return [
            NpuStream(payload, *ethosu.read_driver_payload(payload), constants)
            for payload, constants, _ in operands
        ]

    @property
    def cpu_calls(self) -> list[CpuCall]:
        return list(cpu_calls(self.model))

    @property
    def has_loop(self) -> bool:
        return "WHILE" in self.kernels

    @cached_property
    def fast_scratch(self) -> int:
        """Without a cache, Vela lists the scratch a second time in its place."""
        cached = (op for op, stream in self._loaded.streams.items() if stream.fast_scratch_used)
        return max((npu_operands(op)[2].nbytes for op in cached), default=0)

    @cached_property
    def _arena(self) -> Arena:
        return arena_of(self.model)

    def ram_parts(self, *, taking_turns: bool) -> list[RamPart]:
        total, tables, _ = self._arena
        return [
            RamPart(banks.ARENA, total - tables, "scratch"),
            RamPart(banks.TABLES, tables, "scratch", estimated=True),
            RamPart(banks.FAST_SCRATCH, self.fast_scratch, "fast scratch"),
        ]

    @property
    def firmware_needs(self) -> FirmwareNeeds:
        misaligned = [one for op in self._loaded.npu_ops for one in self._misaligned(op)]
        return FirmwareNeeds(self.kernels, misaligned, refused=self._arena.refused)

    def _misaligned(self, op: Op) -> Iterator[str]:
        payload, *others = filter(None, [*op.inputs, *op.outputs])
        driver_data = npu_operands(op)[0]
        header = len(driver_data) - len(ethosu.read_driver_payload(driver_data)[1])
        if (at := self.model.place_of(payload) + header) % ALIGNMENT:
            yield f"the command stream lies at byte {at:,} of the file"
        for tensor in others[:BASE_ADDRESSES]:
            at = self.model.place_of(tensor) if tensor.data else tensor.offset or 0
            if at % ALIGNMENT:
                yield f"{tensor} lies at byte {at:,} of the {'file' if tensor.data else 'arena'}"

    @property
    def summary(self) -> ProgramSummary:
        return ProgramSummary(
            format=self.format,
            inputs=list(map(summarize_port, self.inputs)),
            outputs=list(map(summarize_port, self.outputs)),
            kernels=sorted({op.name for op in self.model.ops}),
            has_state=self.has_state,
            arena_bytes=self._arena.total,
            resource_variables=len(self.model.resource_variables),
        )

    @property
    def has_state(self) -> bool:
        return any(op.state or op.name in VARIABLE_OPS for op in self.model.ops)

    def start(self, device: DelegateExecutor | None = None) -> RunSample:
        """Its streams work in its own arena, so they cannot be handed over one by one."""
        return TfliteInterpreter(self._loaded).run

    def start_groups(self, device: GroupExecutor | None = None) -> RunSamples:
        return lambda group: TfliteInterpreter(self._loaded).run_samples(group)

    @property
    def planned_bytes(self) -> int:
        return planned_bytes(self.model)

    @property
    def npu_operands(self) -> list[tuple[bytes, bytes, int]]:
        """Returns each delegate's payload, its weights, and the size of the fast scratch listed."""
        each = map(npu_operands, self._loaded.npu_ops)
        return [(payload, weights, fast.nbytes) for payload, weights, fast in each]

    def start_in(self, device: ArenaExecutor) -> RunSample:
        return TfliteInterpreter(self._loaded, device).run
