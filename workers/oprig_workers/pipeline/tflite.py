"""The front end for a `.tflite`: TFLite Micro gives the reference, and Vela the program."""

import hashlib
from dataclasses import replace
from functools import partial

from oprig.job.limits import Limits
from oprig.job.recipe import Recipe, Vela
from oprig.job.schema import Job
from oprig.protocol.result import Explanation, HostOp
from oprig.spelling import unknown
from oprig_simulators import SimulatorError
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case, build_case
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.reference import Reference, expecting
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import given
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.subject import Subject
from oprig_workers.programs import ends
from oprig_workers.programs.program import Port, Source
from oprig_workers.tflite import kernels
from oprig_workers.tflite.collapse import collapses
from oprig_workers.tflite.compiling import Built, compile_model
from oprig_workers.tflite.locating import Locator
from oprig_workers.tflite.model import NPU_OP, OP_NAMES, Model, load
from oprig_workers.tflite.oracle import TfliteOracle
from oprig_workers.tflite.program import Tflite
from oprig_workers.tflite.reference import Original
from oprig_workers.vela.settings import as_compiled, checked

KINDS = (Built, Source)
# After a ReLU, half of the values are at an end whatever the inputs are.
UNSATURATED = 1 / 3


def tflite_subject(job: Job, bench: Bench, stage: Stages) -> tuple[Case, Subject]:
    assert job.program is not None
    with stage("load"):
        model = load((bench.folder.blobs / job.program.blob).read_bytes())
        _check_size(model, bench.limits)
        _check_op_names(job, model)
        program = Tflite(model)
        for npu in program.npus:
            given.check_npu(job, npu)
    inputs, outputs = _float_grids(model)
    case, facts = given.case_for(job, program, inputs, bench, stage)
    if (
        program.inputs
        and not (job.inputs or job.samples or case.expected or model.is_compiled)
        and job.runner != "none"
    ):
        with stage("reference"):
            span = _unsaturating_span(job, program, inputs, outputs, bench)
        case, facts = given.case_for(job, program, inputs, bench, stage, span)
    expected = dict(enumerate(case.expected or ()))
    blanks = [
        _exact(given.reference_for(job, port, grid, expected.get(index)))
        for index, (port, grid) in enumerate(zip(program.outputs, outputs, strict=True))
    ]
    as_floats = given.read_as_floats(program.outputs, blanks)
    facts += Facts(notes=[ends.reading(*pair) for pair in as_floats.items()])
    facts += Facts(findings=list(collapses(model)))
    blank = Subject(program, [], blanks, range(len(blanks)), facts=facts, as_floats=as_floats)
    blank = replace(blank, input_grids=given.input_grids(program, inputs))
    if model.is_compiled:
        with stage("load"):
            return case, _as_it_is(job, program, blank, expecting(blanks, case.expected))
    return case, _compiled(job, model, case, blank, blanks, bench, stage)


def _unsaturating_span(
    job: Job,
    program: Tflite,
    reach: list[Grid | None],
    grids: list[Grid | None],
    bench: Bench,
) -> ends.Span:
    """The widest from which random inputs leave enough of the outputs within their range."""
    original, shares = None, {}
    for span in ends.SPANS:
        case = build_case(given.with_random_inputs(job, program, reach, span), bench.folder.blobs)
        original = original or Original(program.model, case.inputs)
        try:
            outputs = original.start()(case.inputs)
        except SimulatorError:
            # The oracle will say what is wrong.
            return ends.WHOLE
        shares[span] = min(map(_unsaturated, outputs, program.outputs, grids), default=1)
        if shares[span] >= UNSATURATED:
            break
    return max(shares, key=shares.__getitem__)


def _unsaturated(output: Array, port: Port, grid: Grid | None) -> float:
    """The share of its values that are at neither end. `grid` is that of a float output."""
    if port.grid:
        output, grid = port.grid.dequantize(output), port.grid
    if not (grid and output.size):
        return 1.0
    margin = grid.scale / 2
    return float(((output > grid.lowest + margin) & (output < grid.highest - margin)).mean())


def _check_size(model: Model, limits: Limits) -> None:
    largest = max((tensor.size for tensor in model.tensors), default=0)
    if excess := limits.excess("max_tensor_elements", largest):
        raise Stop("invalid_job", f"a tensor of the model has {excess}")


def _check_op_names(job: Job, model: Model) -> None:
    """A count of 0 for a misspelt op could never fail."""
    known = dict.fromkeys([*OP_NAMES.values(), *(op.name for op in model.ops)])
    for name in job.expect.host_ops.keys() - known:
        raise Stop("invalid_job", f"expect.host_ops: {unknown('TFLite op', name, known)}")


def _float_grids(model: Model) -> tuple[list[Grid | None], list[Grid | None]]:
    """Those onto which its float inputs are quantized, and from which its float outputs come."""
    main = model.main
    ops = [op for op in main.ops if len(op.fed) == len(op.outputs) == 1]
    onto = {op.fed[0]: op.outputs[0].grid for op in ops if op.name == "QUANTIZE"}
    off = {op.outputs[0]: op.fed[0].grid for op in ops if op.name == "DEQUANTIZE"}
    return list(map(onto.get, main.inputs)), list(map(off.get, main.outputs))


def _exact(reference: Reference) -> Reference:
    """Another machine's floats, which were never quantized, differ in their last places."""
    foreign = reference.expected is not None and reference.expected.dtype.kind == "f"
    return replace(reference, exact=bool(reference.grid or not foreign))


def _as_it_is(job: Job, program: Tflite, subject: Subject, references: list[Reference]) -> Subject:
    assert job.canonical_target.npu is not None
    return replace(
        subject,
        host_ops=[HostOp(op=kernel, reason=given.AS_COMPILED) for kernel in program.kernels],
        oracle=references,
        facts=subject.facts + Facts(program=program.summary),
        vela=Vela.of(job, as_compiled(job.canonical_target.npu, [], program.fast_scratch)),
        stand_ins=[kernels.STAND_IN] * bool(program.kernels and not kernels.has_micro()),
    )


def _compiled(
    job: Job,
    model: Model,
    case: Case,
    subject: Subject,
    blanks: list[Reference],
    bench: Bench,
    stage: Stages,
) -> Subject:
    # A job that runs nothing needs no kernel.
    oracle: TfliteOracle | list[Reference] = blanks
    notes, settings = [], Vela.of(job)
    if job.runner != "none":
        with stage("reference"):
            first = case.each_sample[0]
            oracle = TfliteOracle(model, blanks, first, settings, ordered=job.is_ordered)
            notes = oracle.notes
    with stage("compile"):
        checked(job, settings)
        key = hashlib.sha256(settings.model_dump_json().encode() + model.data).hexdigest()
        cached: Built | None = bench.cache.get(key, KINDS) if job.cache else None
        built = cached or compile_model(model.data, settings)
        if not cached:
            bench.cache.put(key, built, KINDS)
    (bench.folder.artifacts / "program.tflite").write_bytes(built.data)
    with stage("load"):
        program = Tflite(load(built.data))
        if program.inputs != subject.program.inputs or program.outputs != subject.program.outputs:
            raise Stop("compile", "Vela has changed the model's inputs or outputs")
        facts = Facts(
            cached=bool(cached), recipe=Recipe.of(job), program=program.summary, notes=notes
        )
    return replace(
        subject,
        program=program,
        host_ops=_host_ops(program.model, built),
        oracle=oracle,
        whole=built.source,
        facts=subject.facts + facts,
        vela=settings,
        locate=partial(_locate, model, settings, built.source),
    )


def _host_ops(model: Model, built: Built) -> list[HostOp]:
    by_result = {name: why for _, name, why in built.reasons}
    by_kind = {kind: why for kind, _, why in built.reasons}
    return [
        HostOp(
            op=op.name,
            reason=next(
                (by_result[tensor.name] for tensor in op.outputs if tensor.name in by_result),
                by_kind.get(op.name, "Vela gives no reason"),
            ),
        )
        for op in model.ops
        if op.name != NPU_OP
    ]


def _locate(
    model: Model, settings: Vela, source: Source, samples: list[list[Array]], differs: bool
) -> Facts:
    """`differs` says that the program's outputs are not those of TFLite's kernels."""
    locator = Locator(model, settings, source, samples)
    try:
        layers = locator.layers()
        first = next((layer for layer in layers if layer.passed is False), None)
        hidden = differs and first is None
        if hidden:
            first = layers[locator.first_by_cutting()]
            first.passed, first.max_error_steps = False, None
    except (Stop, SimulatorError) as error:
        return Facts(notes=[f"The ops could not be judged one by one: {error}."])
    if not (differs and first):
        return Facts(layers=layers)
    steps = first.max_error_steps
    said = f"the first op that goes wrong is {first.op} (op {first.step}, `{first.name}`)"
    said += f", by {steps} step{'s' * (steps != 1)}" if steps else ""
    said += ", but only where Vela compiles it together with the ops before it" * hidden
    summary = f"{said[0].upper()}{said[1:]}."
    explanation = Explanation(summary=summary, step=first.step, op=first.op, stage="after_lowering")
    return Facts(layers=layers, located=said, blame="after_lowering", explanation=explanation)
