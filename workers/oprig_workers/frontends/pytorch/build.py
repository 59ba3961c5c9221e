"""Holds what compiling a PyTorch model produces."""

from dataclasses import dataclass, field

from oprig.protocol.result import HostOp
from oprig_workers.frontends.pytorch.oracle import QuantizedModel
from oprig_workers.frontends.pytorch.quantized_io import QuantizedIo
from oprig_workers.programs.program import DelegateSource


@dataclass(frozen=True)
class LoweredProgram:
    pte: bytes
    aten_ops: list[str]
    """The graph has these ops after quantizing, each as `op.overload`."""
    edge_ops: list[str]
    """It has these before partitioning."""
    host_ops: list[HostOp]
    """These stay on the CPU, with those that quantize and dequantize."""
    sources: dict[bytes, DelegateSource]
    """The keys are the delegates' blobs."""
    written: dict[str | int, int] = field(default_factory=dict)
    """This maps each mutated buffer (by name) and input (by position) to its index in `values`."""
    origins: dict[bytes, dict[str, list[str]]] = field(default_factory=dict)
    """For each TOSA graph, this maps its tensors to the model's nodes that they come from."""
    io: QuantizedIo = field(default_factory=QuantizedIo)
    steps: dict[str, str] = field(default_factory=dict)
    """This maps each of those nodes to the job's node that it comes from."""


@dataclass(frozen=True)
class Provenance:
    """Leads from a tensor of a TOSA graph to the job's nodes. A failure leaves it as a clue."""

    origins: dict[bytes, dict[str, list[str]]] = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)

    def steps_of(self, graph: bytes, tensor: str) -> list[str]:
        nodes = self.origins.get(graph, {}).get(tensor, ())
        return [self.steps[node] for node in nodes if node in self.steps]


@dataclass(frozen=True)
class CacheEntry:
    """The cache keeps this for another job with the same model."""

    build: LoweredProgram
    written: list[int | None]
    """Each mutation has its index in `ExecutionPlan.values`, or None if the lowering dropped it."""
    calibrated: QuantizedModel | None
