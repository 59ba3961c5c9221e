"""Prepares an op or a graph. PyTorch gives the reference, and ExecuTorch the program."""

from dataclasses import replace

import torch

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.findings import FLOAT_IO, Finding
from oprig_workers.frontends.interface import FrontEndContext, Oracle, ProgramUnderTest, Stages
from oprig_workers.frontends.prebuilt import input_qparams
from oprig_workers.frontends.preparation import check_feedback, prepare_inputs
from oprig_workers.frontends.pte import reading
from oprig_workers.frontends.pte.cortex_m import stand_in_notes
from oprig_workers.frontends.pte.summary import summarize
from oprig_workers.frontends.pytorch.build import CacheEntry
from oprig_workers.frontends.pytorch.cache_keys import KINDS, CacheKeys, keys_of
from oprig_workers.frontends.pytorch.graphs import constant_name
from oprig_workers.frontends.pytorch.layer_schemes import ignored_schemes
from oprig_workers.frontends.pytorch.layer_table import node_names
from oprig_workers.frontends.pytorch.lowering import lower, recompile_with_vela
from oprig_workers.frontends.pytorch.model import JobModule, build_and_run_eager, export
from oprig_workers.frontends.pytorch.node_values import save_values
from oprig_workers.frontends.pytorch.oracle import FloatOracle, QuantizedOracle
from oprig_workers.frontends.pytorch.quantizing import as_quantized, quantize
from oprig_workers.judging.expectations import check_graphs
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.tensors.job_data import JobData

INITIALIZED = (
    "The program was exported with InitializedMutableBufferPass. Yours needs that pass too, or its "
    "state has no initial value."
)


def prepare(job: Job, context: FrontEndContext, stage: Stages) -> ProgramUnderTest:
    job_data = prepare_inputs(job, context, stage)
    with stage("reference"):
        if job.keep_values:
            save_values(job, job_data, context.limits, context.folder.artifacts)
        model, example_outputs = build_and_run_eager(job.plan, job_data, context.limits)
        results = example_outputs[: len(example_outputs) - len(model.writes)]
        check_feedback(job_data, [array.shape for array in results])
    keys = keys_of(job, job_data, [write.at for write in model.writes])
    cached = context.cache.get(keys.program, KINDS) if job.cache else None
    compiled = (
        cached or _from_sibling(job, keys, context, stage) or _compile(job, job_data, model, stage)
    )
    if not cached:
        context.cache.put(keys.program, compiled, KINDS)
        if job.canonical_target.npu:
            context.cache.put(keys.before_vela, keys.program, ())
    build = compiled.build
    (context.folder.artifacts / "program.pte").write_bytes(build.pte)
    with stage("load"):
        program = reading.load(build.pte)
        returned = range(len(program.written_inputs), len(program.outputs))
        inputs = {("input", at): QuantParams(*given) for at, given in build.io.inputs.items()}
        as_floats = {returned[at]: QuantParams(*given) for at, given in build.io.outputs.items()}
        outputs = {("output", at): qparams for at, qparams in as_floats.items()}
        program = replace(program, all_qparams=inputs | outputs)
        summary = summarize(program, job_data)
        program = program.with_outputs([at for at in compiled.written if at is not None])
    # A mutation that the lowering dropped leaves the initial value.
    mutated = [
        write.before if at is None else program.plan.outputs.index(at)
        for at, write in zip(compiled.written, model.writes, strict=True)
    ]
    calibrated, ordered = compiled.calibrated, job.is_ordered
    notes = [INITIALIZED] if any(isinstance(name, str) for name in build.written) else []
    if calibrated:
        oracle: Oracle = QuantizedOracle(
            model, job_data, example_outputs, calibrated, ordered=ordered
        )
        notes += ignored_schemes(job, calibrated.quantized.graph)
    else:
        oracle = FloatOracle(model, job_data, example_outputs, ordered=ordered)
    findings = [
        *check_graphs(job.expect, build.aten_ops, build.edge_ops),
        *(Finding("delegation", f"with `quantize.io`, {why}", FLOAT_IO) for why in build.io.left),
    ]
    return ProgramUnderTest(
        program=program,
        data=job_data,
        oracle=oracle,
        judged_outputs=[*returned, *mutated],
        host_ops=build.host_ops,
        sources=build.sources,
        origins=build.origins,
        node_names=node_names(calibrated.quantized.graph, job.plan) if calibrated else {},
        steps=build.steps,
        found=PartialResult(cached=bool(cached), program=summary, findings=findings, notes=notes),
        vela=Vela.of(job) if job.canonical_target.npu else None,
        as_floats=as_floats,
        kernel_notes=stand_in_notes(program.kernels),
        is_calibrated=job.quantization is not None,
        input_qparams=input_qparams(program, program.input_quantization),
    )


def _from_sibling(
    job: Job, keys: CacheKeys, context: FrontEndContext, stage: Stages
) -> CacheEntry | None:
    """Reuses a cached build, as ExecuTorch's work is the same for any NPU size or Vela flags."""
    key = context.cache.get(keys.before_vela, ()) if job.cache else None
    if not (sibling := key and context.cache.get(key, KINDS)):
        return None
    with stage("compile"), compiler_failures():
        return CacheEntry(
            recompile_with_vela(sibling.build, job), sibling.written, sibling.calibrated
        )


def _compile(job: Job, job_data: JobData, model: JobModule, stage: Stages) -> CacheEntry:
    module: torch.nn.Module = model
    calibrated = None
    if job.canonical_target.backend.quantizer and job.quantization:
        with stage("quantize"), compiler_failures():
            module, calibrated = quantize(job, model, job_data)
    elif job.is_already_quantized:
        with stage("compile"), compiler_failures():
            module, calibrated = as_quantized(model, job_data)
    with stage("compile"), compiler_failures():
        exported = export(module, job_data.inputs)
        state = list(exported.graph_signature.buffers) if model.state else []
        build = lower(job, exported, state)
    value_indices = {
        constant_name(at) if isinstance(at, str) else at: r for at, r in build.written.items()
    }
    names = [constant_name(model.state.get(write.at, "")) for write in model.writes]
    written = [
        value_indices.get(model.fed.index(write.at) if write.at in model.fed else name or "")
        for write, name in zip(
            model.writes, calibrated.quantized.written if calibrated else names, strict=True
        )
    ]
    return CacheEntry(build, written, calibrated)
