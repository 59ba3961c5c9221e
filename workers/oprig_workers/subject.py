"""The thing under test: a program, and what it should give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress, zip_longest

from executorch.exir import schema

from oprig.protocol.result import HostOp
from oprig_simulators import ethosu
from oprig_workers import references, rounding
from oprig_workers.arrays import Array
from oprig_workers.case import Case, reference_to
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.compiling.build import Compiled, Source
from oprig_workers.compiling.failures import compiler_failures
from oprig_workers.compiling.lowering import lower
from oprig_workers.compiling.quantizing import export, make_quantizer, quantize
from oprig_workers.draft import Stop
from oprig_workers.forms import Form
from oprig_workers.judging import noise
from oprig_workers.judging.expectations import check_graphs
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.links import expecting
from oprig_workers.judging.reference import Reference
from oprig_workers.model import Model, ask_pytorch
from oprig_workers.programs import pte
from oprig_workers.programs.pte import Program
from oprig_workers.programs.slot import STATIC, dtype_of
from oprig_workers.work import Work

BACKEND_IDS = {"tosa": "TOSABackend", "ethos-u": "EthosUBackend", "vgf": "VgfBackend"}
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"
WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."


@dataclass(frozen=True)
class Models:
    """What a program was compiled from. A cached job makes these again only if it needs them."""

    original: Callable[[], Model]
    compiled: Callable[[], Form]
    counts: list[bool]
    """For each of their results, whether it is judged."""

    def cancelling(self, case: Case) -> list[float]:
        return list(compress(rounding.of_model(self.original(), case), self.counts))

    def spread(self, case: Case, *, inside: bool = False) -> list[Array]:
        return list(
            compress(noise.spread(self.compiled(), case.inputs, inside=inside), self.counts)
        )


@dataclass(frozen=True)
class Subject:
    program: Program
    host_ops: list[HostOp]
    references: list[Reference]
    places: list[int | Array]
    """Where each is among the program's outputs. What the program never writes is as it began."""
    sources: dict[bytes, Source] = field(default_factory=dict)
    models: Models | None = None

    def among(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[at] if isinstance(at, int) else at for at in self.places]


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
        returned = range(len(program.written_inputs), len(program.plan.outputs))
        program = pte.with_outputs(program, [at for at in compiled.written if isinstance(at, int)])
    rows = program.plan.outputs
    written = [rows.index(at) if isinstance(at, int) else at for at in compiled.written]
    counts = [not reference.waived for reference in compiled.references]
    draft.notes += [WAIVED.format(r.writes) for r in compiled.references if r.waived]
    kept = expecting(list(compress(compiled.references, counts)), case.expected)
    places = [*returned, *compress(written, counts[len(counts) - len(written) :])]
    models = Models(
        lambda: (
            compiled.form.model if compiled.form else ask_pytorch(job.plan, case, work.limits)[0]
        ),
        cache(lambda: compiled.form or _form_again(work, case)),
        counts,
    )
    return Subject(program, build.host_ops, kept, places, build.sources, models)


def _form_again(work: Work, case: Case) -> Form:
    """The cache has a model's outputs, but not the model."""
    job = work.job
    model, _ = ask_pytorch(job.plan, case, work.limits)
    backend = BACKENDS.get(job.canonical_target.family)
    if not (backend and job.quantization):
        return Form.of(model)
    return quantize(model, case, make_quantizer(job.quantization, backend, backend.spec(job))).form


def _compile(work: Work, case: Case) -> Compiled:
    job = work.job
    backend = BACKENDS.get(job.canonical_target.family)
    with work.stage("reference"):
        model, originals = ask_pytorch(job.plan, case, work.limits)
    form = Form.of(model)
    found = references.in_floats(model, originals)
    with work.stage("compile"), compiler_failures():
        spec = backend and backend.spec(job)
    if backend and job.quantization:
        with work.stage("quantize"), compiler_failures():
            calibrated = quantize(model, case, make_quantizer(job.quantization, backend, spec))
            form, found = calibrated.form, references.quantized(calibrated, case, originals)
    with work.stage("compile"), compiler_failures():
        exported = export(form.module, case.inputs)
        state = list(exported.graph_signature.buffers) if model.state else []
        build = lower(exported, backend, spec, state)
    names = {at: position for position, at in enumerate(model.fed)} | form.buffers
    written = [build.written.get(names.get(w.at, ""), w.before) for w in model.writes]
    return Compiled(build, found, written, form)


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
    fed = dict(zip(program.input_rows, case.fed, strict=True))
    writes = [reference_to(fed[row]) for row in program.written_inputs]
    own = [Reference(grid=g, writes=w) for g, w in zip_longest(_output_grids(program), writes)]
    places = list(range(len(own)))
    if case.expected and len(case.expected) == len(own):
        # The job has a tensor for each of the program's outputs, so it has those that it writes.
        given = zip(own, case.expected, strict=True)
        return Subject(program, host_ops, [replace(r, expected=e) for r, e in given], [*places])
    if case.expected:
        places = places[len(writes) :] + places[: len(writes)]
    return Subject(program, host_ops, expecting(own, case.expected), [*places])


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


def _output_grids(program: Program) -> list[Grid | None]:
    """Where a dequantize kernel writes an output, its arguments after the first are the grid."""
    values, grids = program.plan.values, {}
    for step in program.instructions:
        if isinstance(step, schema.KernelCall) and program.kernel(step) == DEQUANTIZE:
            scale, *rest = (values[row].val for row in step.args[1:5])
            grids[step.args[-1]] = Grid(float(scale.double_val), *(v.int_val for v in rest))
    return [grids.get(row) for row in program.plan.outputs]
