"""Prepares a `.tflite`. TFLite Micro gives the reference, and Vela the program."""

import hashlib
from dataclasses import replace

from oprig.job.limits import Limits
from oprig.job.recipe import Recipe, Vela
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig.spelling import unknown
from oprig_simulators import SimulatorError
from oprig_workers.frontends import prebuilt
from oprig_workers.frontends.interface import FrontEndContext, ProgramUnderTest, Stages
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.collapse import collapses
from oprig_workers.frontends.tflite.compiling import VelaOutput, compile_model
from oprig_workers.frontends.tflite.model import NPU_OP, OP_NAMES, TfliteModel, load
from oprig_workers.frontends.tflite.oracle import TfliteOracle
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.reference import ReferenceInterpreter
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import Reference, expecting
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.programs import program_io
from oprig_workers.programs.program import DelegateSource, Port
from oprig_workers.targets.vela_settings import as_compiled, checked
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import load_job_data

KINDS = (VelaOutput, DelegateSource)
# After a ReLU, half of the values are at an end whatever the inputs are.
UNSATURATED = 1 / 3


def prepare(job: Job, context: FrontEndContext, stage: Stages) -> ProgramUnderTest:
    assert job.program is not None
    with stage("load"):
        model = load((context.folder.blobs / job.program.blob).read_bytes())
        _check_size(model, context.limits)
        _check_op_names(job, model)
        program = TfliteProgram(model)
        for npu in program.npus:
            prebuilt.check_npu(job, npu)
    inputs, outputs = _float_qparams(model)
    job_data, found = prebuilt.job_data_for(job, program, inputs, context, stage)
    if (
        program.inputs
        and not (job.inputs or job.samples or job_data.expected or model.is_compiled)
        and job.runner != "none"
    ):
        with stage("reference"):
            span = _unsaturating_span(job, program, inputs, outputs, context)
        job_data, found = prebuilt.job_data_for(job, program, inputs, context, stage, span)
    expected = dict(enumerate(job_data.expected or ()))
    output_rules = [
        _exact(prebuilt.reference_for(job, port, qparams, expected.get(index)))
        for index, (port, qparams) in enumerate(zip(program.outputs, outputs, strict=True))
    ]
    as_floats = prebuilt.read_as_floats(program.outputs, output_rules)
    found += PartialResult(notes=[program_io.reading(*pair) for pair in as_floats.items()])
    found += PartialResult(findings=list(collapses(model)))
    under_test = ProgramUnderTest(
        program=program,
        data=job_data,
        oracle=output_rules,
        judged_outputs=range(len(output_rules)),
        found=found,
        as_floats=as_floats,
        input_qparams=prebuilt.input_qparams(program, inputs),
    )
    if model.is_compiled:
        with stage("load"):
            return _as_it_is(job, program, under_test, expecting(output_rules, job_data.expected))
    return _compiled(job, model, under_test, output_rules, context, stage)


def _unsaturating_span(
    job: Job,
    program: TfliteProgram,
    quantization: list[QuantParams | None],
    all_qparams: list[QuantParams | None],
    context: FrontEndContext,
) -> program_io.InputSpan:
    """Returns the widest range of random inputs that leaves enough outputs unsaturated."""
    original, shares = None, {}
    for span in program_io.SPANS:
        job_data = load_job_data(
            prebuilt.with_random_inputs(job, program, quantization, span), context.folder.blobs
        )
        original = original or ReferenceInterpreter(program.model, job_data.inputs)
        try:
            outputs = original.start()(job_data.inputs)
        except SimulatorError:
            # The oracle will say what is wrong.
            return program_io.WHOLE
        shares[span] = min(map(_unsaturated, outputs, program.outputs, all_qparams), default=1)
        if shares[span] >= UNSATURATED:
            break
    return max(shares, key=shares.__getitem__)


def _unsaturated(output: Array, port: Port, qparams: QuantParams | None) -> float:
    """Returns the share of values that are not saturated. `qparams` belong to a float output."""
    if port.qparams:
        output, qparams = port.qparams.dequantize(output), port.qparams
    if not (qparams and output.size):
        return 1.0
    margin = qparams.scale / 2
    return float(((output > qparams.lowest + margin) & (output < qparams.highest - margin)).mean())


def _check_size(model: TfliteModel, limits: Limits) -> None:
    largest = max((tensor.size for tensor in model.tensors), default=0)
    if excess := limits.excess("max_tensor_elements", largest):
        raise Stop("invalid_job", f"a tensor of the model has {excess}")


def _check_op_names(job: Job, model: TfliteModel) -> None:
    """A count of 0 for a misspelt op could never fail."""
    known = dict.fromkeys([*OP_NAMES.values(), *(op.name for op in model.ops)])
    for name in job.expect.host_ops.keys() - known:
        raise Stop("invalid_job", f"expect.host_ops: {unknown('TFLite op', name, known)}")


def _float_qparams(model: TfliteModel) -> tuple[list[QuantParams | None], list[QuantParams | None]]:
    """Says how the model quantizes its float inputs, and dequantizes its float outputs."""
    main = model.main
    ops = [op for op in main.ops if len(op.fed) == len(op.outputs) == 1]
    onto = {op.fed[0]: op.outputs[0].qparams for op in ops if op.name == "QUANTIZE"}
    off = {op.outputs[0]: op.fed[0].qparams for op in ops if op.name == "DEQUANTIZE"}
    return list(map(onto.get, main.inputs)), list(map(off.get, main.outputs))


def _exact(reference: Reference) -> Reference:
    """Another machine's floats, which were never quantized, differ in their last places."""
    foreign = reference.expected is not None and reference.expected.dtype.kind == "f"
    return replace(reference, exact=bool(reference.qparams or not foreign))


def _as_it_is(
    job: Job, program: TfliteProgram, under_test: ProgramUnderTest, references: list[Reference]
) -> ProgramUnderTest:
    assert job.canonical_target.npu is not None
    return replace(
        under_test,
        host_ops=[HostOp(op=kernel, reason=prebuilt.AS_COMPILED) for kernel in program.kernels],
        oracle=references,
        found=under_test.found + PartialResult(program=program.summary),
        vela=Vela.of(job, as_compiled(job.canonical_target.npu, [], program.fast_scratch)),
        kernel_notes=[kernels.STAND_IN] if program.kernels and not kernels.has_micro() else [],
    )


def _compiled(
    job: Job,
    model: TfliteModel,
    under_test: ProgramUnderTest,
    output_rules: list[Reference],
    context: FrontEndContext,
    stage: Stages,
) -> ProgramUnderTest:
    # A job that runs nothing needs no kernel.
    oracle: TfliteOracle | list[Reference] = output_rules
    notes, settings = [], Vela.of(job)
    if job.runner != "none":
        with stage("reference"):
            first = under_test.data.each_sample[0]
            oracle = TfliteOracle(model, output_rules, first, settings, ordered=job.is_ordered)
            notes = oracle.notes
    with stage("compile"):
        checked(job, settings)
        key = hashlib.sha256(settings.model_dump_json().encode() + model.data).hexdigest()
        cached: VelaOutput | None = context.cache.get(key, KINDS) if job.cache else None
        built = cached or compile_model(model.data, settings)
        if not cached:
            context.cache.put(key, built, KINDS)
    (context.folder.artifacts / "program.tflite").write_bytes(built.data)
    with stage("load"):
        program = TfliteProgram(load(built.data))
        if (
            program.inputs != under_test.program.inputs
            or program.outputs != under_test.program.outputs
        ):
            raise Stop("compile", "Vela has changed the model's inputs or outputs")
        found = PartialResult(
            cached=bool(cached), recipe=Recipe.of(job), program=program.summary, notes=notes
        )
    return replace(
        under_test,
        program=program,
        host_ops=_host_ops(program.model, built),
        oracle=oracle,
        vela_report=built.source,
        found=under_test.found + found,
        vela=settings,
    )


def _host_ops(model: TfliteModel, built: VelaOutput) -> list[HostOp]:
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
