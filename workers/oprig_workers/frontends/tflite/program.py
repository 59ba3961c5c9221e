"""Presents a `.tflite` that Vela has compiled as a `Program`."""

from functools import cached_property

from oprig.job.programs import Format
from oprig.protocol.programs import ProgramSummary
from oprig.rules import fit
from oprig_simulators import ethosu
from oprig_workers.frontends.tflite.interpreter import (
    SharedRuntime,
    TfliteInterpreter,
    npu_operands,
    planned_bytes,
)
from oprig_workers.frontends.tflite.model import NPU_OP, VARIABLE_OPS, TfliteModel
from oprig_workers.programs.program import Delegate, DelegateExecutor, Port, RamPart, RunSample
from oprig_workers.programs.program_io import summarize_port

ALIGNMENT = 16
# What TFLite Micro keeps at the end of the arena, on a 32-bit processor: its allocator and graph,
# a TfLiteEvalTensor for each tensor, a node for each op with room for its data, and for each
# channel of a weight on the CPU a multiplier and a shift.
FOR_THE_INTERPRETER, FOR_A_TENSOR, FOR_AN_OP, FOR_A_CHANNEL = 1024, 12, 160, 8


class TfliteProgram:
    format: Format = "tflite"
    method = None

    def __init__(self, model: TfliteModel) -> None:
        self.model, self.data, self._loaded = model, model.data, SharedRuntime(model)
        self.inputs: list[Port] = [tensor.port for tensor in model.main.inputs]
        self.outputs: list[Port] = [tensor.port for tensor in model.main.outputs]
        self.kernels = [op.name for op in model.ops if op.name != NPU_OP]
        payloads = (npu_operands(op)[0] for op in model.ops if op.name == NPU_OP)
        self.delegates = [Delegate(NPU_OP, payload) for payload in payloads]
        self.delegate_calls = self.delegates

    @property
    def npus(self) -> list[str]:
        return [ethosu.read_driver_payload(delegate.blob)[0].name for delegate in self.delegates]

    @cached_property
    def fast_scratch(self) -> int:
        """Without a cache, Vela lists the scratch a second time in its place."""
        cached = (op for op, stream in self._loaded.streams.items() if stream.fast_scratch_used)
        return max((npu_operands(op)[2].nbytes for op in cached), default=0)

    @cached_property
    def ram_parts(self) -> list[RamPart]:
        tensors, ops = self.model.tensors, self.model.ops
        unplanned = sum(_aligned(t.nbytes) for t in tensors if t.data is None and t.offset is None)
        scales = (t.entry.quantization.scale for t in tensors if t.data and t.entry.quantization)
        channels = sum(len(scale) for scale in scales if scale is not None)
        tables = FOR_THE_INTERPRETER + FOR_A_TENSOR * len(tensors) + FOR_AN_OP * len(ops)
        tables += FOR_A_CHANNEL * channels
        planned = _aligned(planned_bytes(self.model))
        return [
            RamPart(fit.ARENA, planned + unplanned, "scratch", estimated=bool(unplanned)),
            RamPart(fit.TABLES, _aligned(tables), "scratch", estimated=True),
            RamPart(fit.FAST_SCRATCH, self.fast_scratch, "fast scratch"),
        ]

    @property
    def summary(self) -> ProgramSummary:
        return ProgramSummary(
            format=self.format,
            inputs=list(map(summarize_port, self.inputs)),
            outputs=list(map(summarize_port, self.outputs)),
            kernels=sorted({op.name for op in self.model.ops}),
            has_state=self.has_state,
            arena_bytes=sum(one.bytes for one in self.ram_parts if one.place == "scratch"),
        )

    @property
    def has_state(self) -> bool:
        return any(op.state or op.name in VARIABLE_OPS for op in self.model.ops)

    def start(self, device: DelegateExecutor | None = None) -> RunSample:
        """Its streams work in its own arena, so they cannot be handed to a device."""
        return TfliteInterpreter(self._loaded).run


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
