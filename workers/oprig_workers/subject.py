"""The thing under test: a program, and what it should give."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from executorch.exir import schema

from oprig.result import HostOp, QuantizationError
from oprig_simulators import ethosu
from oprig_workers.arrays import Array
from oprig_workers.case import Case
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.compiling.build import Compiled, Source
from oprig_workers.compiling.failures import compiler_failures
from oprig_workers.compiling.lowering import lower
from oprig_workers.compiling.quantizing import export, make_quantizer, output_grids, quantize
from oprig_workers.draft import Stop
from oprig_workers.judging.expectations import check_graphs
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.quantization import quantization_error
from oprig_workers.model import Reference, ask_pytorch
from oprig_workers.programs import pte
from oprig_workers.programs.pte import Program
from oprig_workers.programs.slot import STATIC, dtype_of
from oprig_workers.work import Work

BACKEND_IDS = {"tosa": "TOSABackend", "ethos-u": "EthosUBackend", "vgf": "VgfBackend"}
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"


@dataclass(frozen=True)
class Subject:
    program: Program
    host_ops: list[HostOp]
    want: list[Array] | None
    scales: list[float | None]
    """One for each output that counts. Those are the last: a program puts what it mutates first."""
    quantization: list[QuantizationError | None] = field(default_factory=list)
    sources: dict[bytes, Source] = field(default_factory=dict)
    reference: Callable[[], Reference] | None = None


def compile_subject(work: Work, case: Case) -> Subject:
    job, draft = work.job, work.draft
    compiled = work.cache.get(job)
    draft.cached = compiled is not None
    if compiled is None:
        compiled = _compile(work, case)
        work.cache.put(job, compiled)
    build = compiled.build
    draft.findings += check_graphs(job.expect, build.aten_ops, build.edge_ops)
    (work.folder.artifacts / "program.pte").write_bytes(build.pte)
    with work.stage("load"):
        program = pte.load(build.pte)
    want = case.expected or compiled.quantized or compiled.original
    scales = [grid and grid.scale for grid in compiled.grids]
    errors = [
        quantization_error(*outputs, job.tolerance)
        for outputs in zip(compiled.quantized, compiled.original, compiled.grids, strict=False)
    ]

    def reference() -> Reference:
        return compiled.reference or _reference_again(work, case)

    return Subject(program, build.host_ops, want, scales, errors, build.sources, reference)


def _reference_again(work: Work, case: Case) -> Reference:
    """The cache has a model's outputs, but not the model."""
    job = work.job
    model, _ = ask_pytorch(job.plan, case, work.limits)
    backend = BACKENDS.get(job.canonical_target.family)
    if not (backend and job.quantization):
        return Reference(model, model)
    quantizer = make_quantizer(job.quantization, backend, backend.spec(job))
    return Reference(model, quantize(model, case.inputs, case.calibration, quantizer))


def _compile(work: Work, case: Case) -> Compiled:
    job = work.job
    backend = BACKENDS.get(job.canonical_target.family)
    with work.stage("reference"):
        model, original = ask_pytorch(job.plan, case, work.limits)
    module: torch.nn.Module = model
    outputs: list[Array] = []
    grids: list[Grid | None] = [None] * len(original)
    with work.stage("compile"), compiler_failures():
        spec = backend and backend.spec(job)
    if backend and job.quantization:
        with work.stage("quantize"), compiler_failures():
            quantizer = make_quantizer(job.quantization, backend, spec)
            module = quantized = quantize(model, case.inputs, case.calibration, quantizer)
            outputs, grids = model.call(quantized, case.inputs), output_grids(quantized)
    with work.stage("compile"), compiler_failures():
        exported = export(module, case.inputs)
        state = list(exported.graph_signature.buffers) if model.has_state else []
        build = lower(exported, backend, spec, state)
    return Compiled(build, original, outputs, grids, Reference(model, module))


def load_subject(work: Work, case: Case) -> Subject:
    """Take a program that was compiled elsewhere."""
    assert work.job.program is not None
    with work.stage("load"):
        program = pte.load((work.folder.blobs / work.job.program.blob).read_bytes())
        if misfit := _wrong_target(work, program) or _wrong_inputs(program, case):
            raise Stop("invalid_job", misfit)
    host_ops = [
        HostOp(op=kernel.partition("::")[2], reason="the program was compiled this way")
        for kernel in program.kernels
        if not kernel.startswith("executorch_prim::")
    ]
    return Subject(program, host_ops, case.expected, _output_scales(program))


def _wrong_target(work: Work, program: Program) -> str | None:
    target = work.job.canonical_target
    for delegate in program.delegates:
        if delegate.backend != BACKEND_IDS.get(target.family):
            return f"the program has a delegate of {delegate.backend}, which {target.name} has not"
        if target.npu and (npu := ethosu.load(delegate.blob).npu) != target.name:
            return f"the program is compiled for {npu}, but the job's target is {target.name}"
    return None


def _wrong_inputs(program: Program, case: Case) -> str | None:
    specs = program.input_specs
    if len(specs) != len(case.inputs):
        return f"the program takes {len(specs)} tensors, but the job feeds it {len(case.inputs)}"
    for index, (spec, array) in enumerate(zip(specs, case.inputs, strict=True)):
        within = array.ndim == len(spec.sizes) and all(map(int.__le__, array.shape, spec.sizes))
        fits = list(array.shape) == spec.sizes or (spec.shape_dynamism != STATIC and within)
        if not fits or array.dtype != dtype_of(spec):
            return (
                f"the program's input {index} is {dtype_of(spec)}{spec.sizes}, "
                f"but the job's is {array.dtype}{list(array.shape)}"
            )
    return None


def _output_scales(program: Program) -> list[float | None]:
    """Where a dequantize kernel writes an output, its second argument is the scale."""
    scales = {
        step.args[-1]: float(program.plan.values[step.args[1]].val.double_val)
        for step in program.instructions
        if isinstance(step, schema.KernelCall) and program.kernel(step) == DEQUANTIZE
    }
    return [scales.get(row) for row in program.plan.outputs]
