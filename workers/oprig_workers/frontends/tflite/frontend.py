"""Prepares a `.tflite`. TFLite Micro gives the reference, and Vela the program."""

import hashlib
from dataclasses import replace

import numpy as np

from oprig.job.limits import Limits
from oprig.job.programs import NEEDS_DATA, ONLY_WEIGHTS
from oprig.job.recipe import Recipe, Vela
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig.spelling import unknown
from oprig_simulators import Corrupt, SimulatorError, Unsupported
from oprig_workers.frontends import prebuilt
from oprig_workers.frontends.interface import FrontEndContext, ProgramUnderTest, Stages
from oprig_workers.frontends.preparation import check_feedback
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.collapse import collapses
from oprig_workers.frontends.tflite.compiling import VelaOutput, compile_model
from oprig_workers.frontends.tflite.model import NPU_OP, OP_NAMES, TfliteModel, load
from oprig_workers.frontends.tflite.oracle import TfliteOracle
from oprig_workers.frontends.tflite.originals import FloatOriginal, check_same_ports
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.quantizing import quantize
from oprig_workers.frontends.tflite.reference import ReferenceInterpreter
from oprig_workers.frontends.tflite.rewriting import rewritten
from oprig_workers.frontends.tflite.structure import check_structure
from oprig_workers.frontends.tflite.writing import pack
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
# A well-calibrated model can be far from its float original on noise.
NOT_ON_NOISE = "a float model is compared only on real data, so give inputs or samples"
UNLIKE_REFERENCE = "either the program was not made from this `reference`, or its Vela was wrong"


def prepare(job: Job, context: FrontEndContext, stage: Stages) -> ProgramUnderTest:
    assert job.program is not None
    calibration = job.quantization.calibration if job.quantization else ()
    has_data = bool(job.quantize and (calibration or job.samples))
    with stage("load"):
        with prebuilt.reading_given_file(".tflite"):
            model = _read(job.program.blob, context)
            quantizes = has_data and model.is_float
            if model.has_buffers_outside and not quantizes:
                raise Unsupported("a .tflite whose buffers lie outside its flatbuffer")
            for npu in TfliteProgram(model).npus:
                prebuilt.check_npu(job, npu)
        _check_op_names(job, model)
        original = _read_original(job, model, context)
    if quantizes:
        original, model = model, _quantized(job, model, context, stage)
    floats = original if original and original.is_float else None
    before_vela = model if not model.is_compiled else None if floats else original
    notes = []
    if floats and not (job.inputs or job.samples):
        if not before_vela:
            raise Stop("invalid_job", f"nothing would be checked: {NOT_ON_NOISE}")
        floats, notes = None, [f"The quality of quantizing was not checked: {NOT_ON_NOISE}."]
    under_test, rules = _with_data(job, model, before_vela, context, stage, floats=bool(floats))
    under_test = replace(under_test, found=under_test.found + PartialResult(notes=notes))
    settings = Vela.of(job)
    # A job that runs nothing needs no kernel.
    if before_vela and job.runner != "none":
        with stage("reference"):
            first = under_test.data.each_sample[0]
            oracle = TfliteOracle(before_vela, rules, first, settings, ordered=job.is_ordered)
        found = under_test.found + PartialResult(notes=oracle.notes)
        under_test = replace(
            under_test, oracle=oracle, found=found, on_desktop=kernels.on_desktop(before_vela)
        )
    else:
        under_test = replace(under_test, oracle=expecting(rules, under_test.data.expected))
    if floats:
        with_floats = FloatOriginal(
            floats, model, under_test.oracle, job.feedback, ordered=job.is_ordered
        )
        under_test = replace(under_test, oracle=with_floats, is_calibrated=quantizes)
    if model.is_compiled:
        if job.rewrites:
            raise Stop("invalid_job", "`rewrites` need the file from before Vela")
        with stage("load"), prebuilt.reading_given_file(".tflite"):
            return _as_it_is(job, under_test)
    return _compiled(job, rewritten(model, job.rewrites), under_test, context, stage)


def _read(blob: str, context: FrontEndContext) -> TfliteModel:
    model = load((context.folder.blobs / blob).read_bytes(), trusted=False)
    _check_size(model, context.limits)
    check_structure(model)
    return model


def _read_original(job: Job, model: TfliteModel, context: FrontEndContext) -> TfliteModel | None:
    if job.reference is None:
        return None
    try:
        original = _read(job.reference.blob, context)
    except Corrupt as error:
        raise Stop("invalid_job", f"the `reference` is damaged: {error}") from None
    if original.is_compiled:
        raise Stop("invalid_job", "Vela has compiled the `reference`; give the file from before")
    if model.is_float:
        raise Stop("invalid_job", "the program is itself in floats, so it takes no `reference`")
    if not (original.is_float or model.is_compiled or original.data == model.data):
        why = "Vela has not compiled the program, so its `reference` must be the float model"
        raise Stop("invalid_job", why)
    if not original.is_float:
        check_same_ports(model, original)
    return load(pack(original.entry)) if original.has_buffers_outside else original


def _quantized(
    job: Job, model: TfliteModel, context: FrontEndContext, stage: Stages
) -> TfliteModel:
    settings = job.quantization
    assert settings is not None
    if model.has_quantized_weights:
        raise Stop("invalid_job", ONLY_WEIGHTS)
    program = TfliteProgram(model)
    data, _ = prebuilt.job_data_for(job, program, [None] * len(program.inputs), context, stage)
    check_feedback(data, [port.shape for port in program.outputs])
    with stage("quantize"):
        quantized = load(quantize(model, settings, data.calibration, data.feedback))
    (context.folder.artifacts / "quantized.tflite").write_bytes(quantized.data)
    return quantized


def _what_to_do(model: TfliteModel) -> str:
    return ONLY_WEIGHTS if model.has_quantized_weights else NEEDS_DATA


def _with_data(
    job: Job,
    model: TfliteModel,
    before_vela: TfliteModel | None,
    context: FrontEndContext,
    stage: Stages,
    *,
    floats: bool,
) -> tuple[ProgramUnderTest, list[Reference]]:
    """Also returns how each output is judged. Beside a float model, all are read as `floats`."""
    program = TfliteProgram(model)
    inputs, outputs = _float_qparams(model)
    job_data, found = prebuilt.job_data_for(job, program, inputs, context, stage)
    check_feedback(job_data, [port.shape for port in program.outputs])
    is_random = program.inputs and not (job.inputs or job.samples or job_data.expected)
    if is_random and before_vela and job.runner != "none":
        with stage("reference"):
            span = _unsaturating_span(job, TfliteProgram(before_vela), inputs, outputs, context)
        job_data, found = prebuilt.job_data_for(job, program, inputs, context, stage, span)
    if floats and job_data.expected and len(job_data.expected) == len(program.outputs):
        dequantized = list(map(_dequantized, job_data.expected, program.outputs))
        job_data = replace(job_data, expected=dequantized)
    expected = dict(enumerate(job_data.expected or ()))
    rules = [
        Reference(qparams=port.qparams, exact=True)
        if floats and port.qparams
        else _exact(prebuilt.reference_for(job, port, qparams, expected.get(index)))
        for index, (port, qparams) in enumerate(zip(program.outputs, outputs, strict=True))
    ]
    as_floats = prebuilt.read_as_floats(program.outputs, rules)
    found += PartialResult(
        notes=[program_io.reading(*pair) for pair in as_floats.items()],
        findings=list(collapses(before_vela or model)),
    )
    under_test = ProgramUnderTest(
        program=program,
        data=job_data,
        oracle=rules,
        judged_outputs=range(len(rules)),
        found=found,
        as_floats=as_floats,
        input_qparams=prebuilt.input_qparams(program, inputs),
    )
    return under_test, rules


def _dequantized(array: Array, port: Port) -> Array:
    if port.qparams and array.dtype == port.dtype:
        return port.qparams.dequantize(array)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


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


def _as_it_is(job: Job, under_test: ProgramUnderTest) -> ProgramUnderTest:
    program = under_test.program
    assert isinstance(program, TfliteProgram)
    assert job.canonical_target.npu is not None
    found = PartialResult(program=program.summary)
    if isinstance(under_test.oracle, TfliteOracle) and not under_test.data.expected:
        found += PartialResult(located=UNLIKE_REFERENCE)
    return replace(
        under_test,
        host_ops=[HostOp(op=kernel, reason=prebuilt.AS_COMPILED) for kernel in program.kernels],
        found=under_test.found + found,
        vela=Vela.of(job, as_compiled(job.canonical_target.npu, [], program.fast_scratch)),
        kernel_notes=[kernels.STAND_IN] if program.kernels and not kernels.has_micro() else [],
    )


def _compiled(
    job: Job,
    model: TfliteModel,
    under_test: ProgramUnderTest,
    context: FrontEndContext,
    stage: Stages,
) -> ProgramUnderTest:
    settings = Vela.of(job)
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
        found = PartialResult(cached=bool(cached), recipe=Recipe.of(job), program=program.summary)
    return replace(
        under_test,
        program=program,
        host_ops=_host_ops(model, program.model, built),
        vela_report=built.source,
        found=under_test.found + found,
        vela=settings,
    )


def _host_ops(given: TfliteModel, model: TfliteModel, built: VelaOutput) -> list[HostOp]:
    """Of a model in floats, Vela's own reasons would miss the point."""
    advice = _what_to_do(given) if given.is_float else None
    steps = {op.outputs[0].name: str(at) for at, op in enumerate(given.ops) if op.outputs}
    by_result = {name: why for _, name, why in built.reasons}
    by_kind = {kind: why for kind, _, why in built.reasons}
    return [
        HostOp(
            op=op.name,
            reason=advice
            or next(
                (by_result[tensor.name] for tensor in op.outputs if tensor.name in by_result),
                by_kind.get(op.name, "Vela gives no reason"),
            ),
            layer=op.outputs[0].name if op.outputs else None,
            step=steps.get(op.outputs[0].name) if op.outputs else None,
            blame="job" if advice else "vela",
        )
        for op in model.ops
        if op.name != NPU_OP
    ]
