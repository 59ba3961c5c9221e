"""The front end for an op or a graph: PyTorch gives the reference, and ExecuTorch the program."""

from dataclasses import replace

import torch

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig_workers.cases.case import Case
from oprig_workers.compiling import vela
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.compiling.build import Compiled
from oprig_workers.compiling.lowering import lower
from oprig_workers.compiling.quantizing import as_quantized, quantize
from oprig_workers.judging.expectations import check_graphs
from oprig_workers.judging.grid import Grid
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.given import input_grids
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.keys import KINDS, Keys, keys_of
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pte import reading
from oprig_workers.pte.summary import summarize
from oprig_workers.pytorch.graphs import constant_name
from oprig_workers.pytorch.model import Model, ask_pytorch, export
from oprig_workers.pytorch.oracle import FloatOracle, QuantizedOracle
from oprig_workers.pytorch.widths import unheeded

INITIALIZED = (
    "The program was exported with InitializedMutableBufferPass. Yours needs that pass too, or its "
    "state has no initial value."
)


def compile_subject(job: Job, case: Case, bench: Bench, stage: Stages) -> Subject:
    with stage("reference"):
        model, first = ask_pytorch(job.plan, case, bench.limits)
    keys = keys_of(job, case, [write.at for write in model.writes])
    cached = bench.cache.get(keys.program, KINDS) if job.cache else None
    compiled = cached or _from_sibling(job, keys, bench, stage) or _compile(job, case, model, stage)
    if not cached:
        bench.cache.put(keys.program, compiled, KINDS)
        if job.canonical_target.npu:
            bench.cache.put(keys.before_vela, keys.program, ())
    build, rows = compiled.build, [row for row in compiled.written if row is not None]
    (bench.folder.artifacts / "program.pte").write_bytes(build.pte)
    with stage("load"):
        program = reading.load(build.pte)
        returned = range(len(program.written_inputs), len(program.outputs))
        grids = {("input", at): Grid(*grid) for at, grid in build.ends.inputs.items()}
        as_floats = {returned[at]: Grid(*grid) for at, grid in build.ends.outputs.items()}
        program = replace(program, grids=grids | {("output", n): g for n, g in as_floats.items()})
        summary = summarize(program, case)
        program = program.with_outputs(rows)
    written = [
        write.before if row is None else program.plan.outputs.index(row)
        for row, write in zip(compiled.written, model.writes, strict=True)
    ]
    ordered = job.is_ordered
    oracle = (
        QuantizedOracle(model, case, first, compiled.forms, ordered=ordered)
        if compiled.forms
        else FloatOracle(model, case, first, ordered=ordered)
    )
    facts = Facts(
        cached=bool(cached),
        program=summary,
        findings=[
            *check_graphs(job.expect, build.aten_ops, build.edge_ops),
            *(Finding("delegation", f"with `quantize.io`, {why}") for why in build.ends.left),
        ],
        notes=[INITIALIZED] * any(isinstance(name, str) for name in build.written)
        + (unheeded(job, compiled.forms.quantized.graph) if compiled.forms else []),
    )
    places = [*returned, *written]
    return Subject(
        program,
        build.host_ops,
        oracle,
        places,
        build.sources,
        build.origins,
        facts,
        Vela.of(job) if job.canonical_target.npu else None,
        as_floats,
        input_grids(program, program.input_reach),
    )


def _from_sibling(job: Job, keys: Keys, bench: Bench, stage: Stages) -> Compiled | None:
    """ExecuTorch's work does not depend on the NPU's size or on Vela's settings."""
    key = bench.cache.get(keys.before_vela, ()) if job.cache else None
    if not (sibling := key and bench.cache.get(key, KINDS)):
        return None
    with stage("compile"), compiler_failures():
        return Compiled(vela.again(sibling.build, job), sibling.written, sibling.forms)


def _compile(job: Job, case: Case, model: Model, stage: Stages) -> Compiled:
    backend = BACKENDS.get(job.canonical_target.family)
    module: torch.nn.Module = model
    forms = None
    if backend and job.quantization:
        with stage("quantize"), compiler_failures():
            module, forms = quantize(job, model, case)
    elif job.is_already_quantized:
        with stage("compile"), compiler_failures():
            module, forms = as_quantized(model, case)
    with stage("compile"), compiler_failures():
        exported = export(module, case.inputs)
        state = list(exported.graph_signature.buffers) if model.state else []
        build = lower(exported, backend, backend and backend.spec(job), state, job.has_integer_ends)
    rows = {constant_name(at) if isinstance(at, str) else at: r for at, r in build.written.items()}
    names = [constant_name(model.state.get(write.at, "")) for write in model.writes]
    written = [
        rows.get(model.fed.index(write.at) if write.at in model.fed else name or "")
        for write, name in zip(
            model.writes, forms.quantized.written if forms else names, strict=True
        )
    ]
    return Compiled(build, written, forms)
