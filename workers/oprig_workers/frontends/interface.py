"""A front end takes a job, and gives the compiled program together with its reference."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from oprig.job.limits import Limits
from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import Reference, SampleReferences
from oprig_workers.judging.traced_tensors import Trace
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import Stage
from oprig_workers.programs import program_io, ties
from oprig_workers.programs.program import DelegateSource, Program
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData

Stages = Callable[[Stage], AbstractContextManager[None]]
"""`with stage("compile"):` times a block, and tells the supervisor which stage the job is in."""
Group = Sequence[Sequence[Array]]
"""This has the inputs, or the outputs, of each of a few samples."""


class BuildCache(Protocol):
    def get(self, key: str, kinds: Sequence[type]) -> Any: ...
    def put(self, key: str, compiled: Any, kinds: Sequence[type]) -> None: ...


class FrontEndContext(Protocol):
    """A front end sees this much of the pipeline's `JobContext`."""

    @property
    def limits(self) -> Limits: ...
    @property
    def folder(self) -> JobFolder: ...
    @property
    def cache(self) -> BuildCache: ...


class Oracle(Protocol):
    """An oracle computes what the program should give, for one group of samples after another."""

    def answers(self, group: Group, got: Group, trace: Trace | None) -> list[SampleReferences]:
        """`got` has the runner's outputs, and `trace` the inner tensors of the TOSA runs.

        A group of several may raise `Unsupported`. Its samples are then to come one by one.
        """


@dataclass(frozen=True, kw_only=True)
class ProgramUnderTest:
    program: Program
    data: JobData
    oracle: Oracle | list[Reference]
    """A program that was compiled elsewhere has no model, and so only the job's own references."""
    judged_outputs: Sequence[int | Array]
    """Each is an index among the program's outputs, or the value of state that it never writes."""
    host_ops: list[HostOp] = field(default_factory=list)
    sources: dict[bytes, DelegateSource] = field(default_factory=dict)
    origins: dict[bytes, dict[str, list[str]]] = field(default_factory=dict)
    """For each TOSA graph, this maps its tensors to the model's nodes that they come from."""
    node_names: Mapping[str, str] = field(default_factory=dict)
    """Each of those nodes belongs to the layer of this name."""
    layer_cycles: Mapping[bytes, Mapping[str, int]] = field(default_factory=dict)
    """For each delegate's blob, this has the cycles that go into each tensor that Vela names."""
    steps: dict[str, str] = field(default_factory=dict)
    """This maps each node in `origins` to the job's node that it comes from."""
    found: PartialResult = field(default_factory=PartialResult)
    """The front end has found this much of the result."""
    vela: Vela | None = None
    """On an Ethos-U, the program was compiled with these settings, as far as they are known."""
    as_floats: Mapping[int, QuantParams] = field(default_factory=dict)
    """These integer outputs are dequantized before they are judged."""
    is_calibrated: bool = False
    """The front end has quantized the model, with the job's data."""
    input_qparams: Sequence[QuantParams | None] = ()
    kernel_notes: Sequence[str] = ()
    """These say what runs in place of a board's kernels, unless firmware runs the program."""
    vela_report: DelegateSource | None = None
    """Vela compiles a `.tflite` in one go, so one report covers all its delegates."""
    on_desktop: Mapping[str, Callable[[Sequence[Array]], list[Array]]] = field(default_factory=dict)
    """Each runs the model from before Vela on other kernels, which users take for a reference."""
    rounding: ties.Rounding | None = None
    """If set, the program is fed floats that any kernel quantizes as this would the job's."""

    def layer_name(self, blob: bytes, tensor: str) -> str | None:
        """Names the user's layer that a delegate's tensor comes from."""
        if not (source := self.sources.get(blob)):
            return tensor
        nodes = self.origins.get(source.tosa, {}).get(tensor, ())
        return next(filter(None, map(self.node_names.get, nodes)), None)

    def feed(self, inputs: Sequence[Array]) -> list[Array]:
        """Converts a sample to the dtypes that the program takes."""
        fed = program_io.feed(list(filter(None, self.program.inputs)), inputs, self.program.format)
        if self.rounding is None:
            return fed
        pairs = zip(fed, self.input_qparams, strict=True)
        return [ties.break_ties(values, qparams, self.rounding) for values, qparams in pairs]

    @cached_property
    def returned(self) -> list[int]:
        """Finds the model's results among the program's outputs, which include what it writes."""
        assert self.found.program is not None
        return [at for at, port in enumerate(self.found.program.outputs) if port.writes is None]

    def read(self, outputs: Sequence[Array]) -> list[Array]:
        """Converts the program's outputs to those that are judged."""
        read = list(outputs)
        for index, qparams in self.as_floats.items():
            if read[index].dtype.kind in "iu":
                read[index] = qparams.dequantize(read[index])
        return [read[at] if isinstance(at, int) else at for at in self.judged_outputs]


FrontEnd = Callable[[Job, FrontEndContext, Stages], ProgramUnderTest]
