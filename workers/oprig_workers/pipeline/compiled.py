"""The front end for an op or a graph: PyTorch gives the reference, and ExecuTorch the program."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.compiling.build import Compiled
from oprig_workers.compiling.failures import compiler_failures
from oprig_workers.compiling.lowering import lower
from oprig_workers.compiling.quantizing import quantize
from oprig_workers.judging.expectations import check_graphs
from oprig_workers.judging.links import expecting
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pte import reading
from oprig_workers.pytorch import noise, references, rounding
from oprig_workers.pytorch.forms import Form
from oprig_workers.pytorch.model import Model, ask_pytorch, export

WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."
INITIALIZED = (
    "The program was exported with InitializedMutableBufferPass. Yours needs that pass too, or its "
    "state has no initial value."
)


def compile_subject(job: Job, case: Case, bench: Bench, stage: Stages) -> Subject:
    cached = bench.cache.get(job)
    compiled = cached or _compile(job, case, bench.limits, stage)
    if not cached:
        bench.cache.put(job, compiled)
    build = compiled.build
    (bench.folder.artifacts / "program.pte").write_bytes(build.pte)
    with stage("load"):
        program = reading.load(build.pte)
        returned = range(len(program.written_inputs), len(program.outputs))
        program = program.with_outputs([at for at in compiled.written if isinstance(at, int)])
    rows = program.plan.outputs
    written = [rows.index(at) if isinstance(at, int) else at for at in compiled.written]
    counts = [not reference.waived for reference in compiled.references]
    notes = [WAIVED.format(r.writes) for r in compiled.references if r.waived]
    notes += [INITIALIZED] * any(isinstance(name, str) for name in build.written)
    findings = list(check_graphs(job.expect, build.aten_ops, build.edge_ops))
    return Subject(
        program,
        build.host_ops,
        expecting(list(compress(compiled.references, counts)), case.expected),
        [*returned, *compress(written, counts[len(counts) - len(written) :])],
        build.sources,
        _Origin(job, case, bench.limits, compiled.form, counts),
        Facts(cached=bool(cached), findings=findings, notes=notes),
    )


def _compile(job: Job, case: Case, limits: Limits, stage: Stages) -> Compiled:
    backend = BACKENDS.get(job.canonical_target.family)
    with stage("reference"):
        model, originals = ask_pytorch(job.plan, case, limits)
    form, found = Form.of(model), references.in_floats(model, originals)
    if backend and job.quantization:
        with stage("quantize"), compiler_failures():
            calibrated = quantize(job, model, case)
            form, found = calibrated.form, references.quantized(calibrated, case, originals)
    with stage("compile"), compiler_failures():
        exported = export(form.module, case.inputs)
        state = list(exported.graph_signature.buffers) if model.state else []
        build = lower(exported, backend, backend and backend.spec(job), state)
    names = {at: position for position, at in enumerate(model.fed)} | form.buffers
    written = [build.written.get(names.get(w.at, ""), w.before) for w in model.writes]
    return Compiled(build, found, written, form)


@dataclass
class _Origin:
    """The cache has a model's outputs, but not the model. That is made again if it is needed."""

    job: Job
    case: Case
    limits: Limits
    fresh: Form | None
    counts: list[bool]
    """For each of the model's results, whether it is judged."""

    @cached_property
    def _model(self) -> Model:
        if self.fresh:
            return self.fresh.model
        return ask_pytorch(self.job.plan, self.case, self.limits)[0]

    @cached_property
    def _form(self) -> Form:
        if self.fresh or not self.job.quantization:
            return self.fresh or Form.of(self._model)
        return quantize(self.job, self._model, self.case).form

    def cancelling(self) -> list[float]:
        return list(compress(rounding.of_model(self._model, self.case), self.counts))

    def spread(self, *, inside: bool = False) -> list[Array]:
        spreads = noise.spread(self._form, self.case.inputs, inside=inside)
        return list(compress(spreads, self.counts))
