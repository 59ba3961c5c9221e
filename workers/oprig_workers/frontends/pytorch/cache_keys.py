"""Says what the cache keeps of an op or a graph, and under which key."""

import hashlib
import json
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch

from oprig.errors import Location
from oprig.job.arguments import Operand, TorchName
from oprig.job.recipe import Vela, passes_for
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig_workers.frontends.pytorch.build import CacheEntry, LoweredProgram
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph
from oprig_workers.frontends.pytorch.graphs import Constant, FxGraph, FxNode, Use
from oprig_workers.frontends.pytorch.oracle import QuantizedModel
from oprig_workers.frontends.pytorch.quantized_io import QuantizedIo
from oprig_workers.programs.program import DelegateSource
from oprig_workers.tensors.job_data import JobData

# Any other field is part of the key, so a new one cannot be forgotten.
NO_BEARING = {
    *("name", "labels", "notes", "priority", "timeout_s", "cache", "xfail"),
    *("runner", "cross_check", "measure_cycles", "tolerance", "expect"),
    *("measure_noise", "explain", "keep_values", "layers", "share", "diagnose"),
}
# These count by the tensors that they give, and only as far as those reach the program.
TENSORS = {
    "inputs": True,
    "kwargs": True,
    "samples": True,
    "seed": True,
    "quantize": {"calibration"},
}
FOR_VELA = ("target", "board", "options")
KINDS = (
    *(CacheEntry, LoweredProgram, QuantizedIo, DelegateSource, HostOp),
    *(QuantizedModel, FrozenGraph, FxGraph, FxNode, Constant, Use, TorchName),
)


class CacheKeys(NamedTuple):
    program: str
    """Two jobs share this if they compile to one program, whatever they then run it on."""
    before_vela: str
    """Two jobs share this if they differ only in the NPU's size, or in Vela's settings."""


def keys_of(job: Job, job_data: JobData, writes: Sequence[Location]) -> CacheKeys:
    target = job.canonical_target
    left_out: Any = dict.fromkeys([*NO_BEARING, *(FOR_VELA if target.npu else ())], True) | TENSORS
    operands = [
        (o.location, o.tensor.dimensions, o.tensor.element_type, o.tensor.layout, o.tensor.role)
        for o in job.plan.operands
    ]
    calls = [(str(call.overload), _shown(call.arguments)) for call in job.plan.calls.values()]
    settings = job.model_dump(mode="json", exclude=left_out)
    # PyTorch's sums depend on the processor's vector width.
    width = torch.backends.cpu.get_cpu_capability()
    described = [
        target.npu and target.npu.name,
        settings,
        operands,
        calls,
        list(job_data.constants),
        writes,
        width,
        passes_for(job),
        sorted(job.feedback.items()),
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    calibration = chain.from_iterable(job_data.calibration if job.quantization else ())
    for array in chain(job_data.constants.values(), calibration):
        digest.update(array.tobytes())
    before_vela = digest.hexdigest()
    digest.update(Vela.of(job).model_dump_json().encode() if target.npu else b".")
    return CacheKeys(digest.hexdigest(), before_vela)


def _shown(value: Any) -> Any:
    if isinstance(value, dict | list):
        return list(map(_shown, map(list, value.items()) if isinstance(value, dict) else value))
    return value.location if isinstance(value, Operand) else repr(value)
