"""Fits a job's tensors to a `.pte` or a `.tflite` that the user has given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oprig.errors import InvalidRequest
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.job.tensor import Tensor
from oprig_simulators import Corrupt
from oprig_workers.frontends.interface import FrontEndContext, Stages
from oprig_workers.frontends.preparation import prepare_inputs
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.programs import program_io
from oprig_workers.programs.program import Port, Program
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData

AS_COMPILED = "the program was compiled this way"
FORGOTTEN = "the job gives outputs but no inputs, so those were random"
RANDOM = "The job gives no inputs, so they are random, from the seed {}."


@contextmanager
def reading_given_file(title: str) -> Iterator[None]:
    """What is malformed in the user's own file is damage, and no compiler's fault."""
    try:
        yield
    except Corrupt as error:
        raise Stop("run", f"the {title} is damaged: {error}", kind="damaged") from error


def job_data_for(
    job: Job,
    program: Program,
    quantization: Sequence[QuantParams | None],
    context: FrontEndContext,
    stage: Stages,
    span: program_io.InputSpan = program_io.WHOLE,
) -> tuple[JobData, PartialResult]:
    """`quantization` says how the program itself quantizes each float input."""
    ports, notes = list(filter(None, program.inputs)), []
    with stage("prepare"):
        _check_sizes(program, context.limits)
        if ports and not job.inputs:
            notes = [] if job.samples else [RANDOM.format(job.seed)]
            job = with_random_inputs(job, program, quantization, span)
    job_data = prepare_inputs(job, context, stage)
    if misfit := program_io.misfit(ports, job_data.inputs):
        raise Stop("invalid_job", misfit)
    fed = [operand.tensor for operand in job.plan.operands if not operand.tensor.constant]
    found = PartialResult(notes=[*notes, *program_io.conversions(ports, fed)])
    return job_data, (
        found + PartialResult(located=FORGOTTEN) if notes and job_data.expected else found
    )


def _check_sizes(program: Program, limits: Limits) -> None:
    for side in (program.inputs, program.outputs):
        elements = sum(port.nbytes // port.dtype.itemsize for port in filter(None, side))
        if excess := limits.excess("max_io_elements", elements):
            raise Stop("invalid_job", f"the program has {excess}")


def with_random_inputs(
    job: Job,
    program: Program,
    quantization: Sequence[QuantParams | None],
    span: program_io.InputSpan,
) -> Job:
    ports = zip(filter(None, program.inputs), quantization, strict=True)
    inputs = (program_io.random_input(port, qparams, span) for port, qparams in ports)
    stacks = iter(job.samples.inputs if job.samples else ())
    try:
        fields = [_like(tensor, next(stacks, None)) for tensor in inputs]
        return Job.parse(job.to_json() | {"inputs": fields})
    except InvalidRequest as error:
        raise Stop("invalid_job", f"the job's tensors do not fit the program: {error}") from None


def _like(tensor: Tensor, stacked: Tensor | None) -> dict[str, Any]:
    """The samples stand for the input, and may be floats where it takes integers."""
    if stacked is None:
        return tensor.to_json()
    return {"shape": tensor.dimensions, "dtype": stacked.element_type, "fill": 0}


def reference_for(
    job: Job, port: Port, qparams: QuantParams | None, expected: Array | None
) -> Reference:
    """`qparams` belong to a float output. The job may give floats for a program's integers."""
    if port.qparams and expected is not None and expected.dtype.kind == "f":
        return Reference(expected=expected.astype(np.float32), qparams=port.qparams)
    # Without a scale, they could as well be counts or classes.
    asked = "qtol" in job.tolerance.model_fields_set and port.dtype.name in program_io.QUANTIZED
    in_lsbs = port.qparams or (QuantParams.of_dtype(port.dtype) if asked else None)
    return Reference(expected=expected, qparams=qparams, in_lsbs=in_lsbs)


def input_qparams(
    program: Program, quantization: Sequence[QuantParams | None]
) -> list[QuantParams | None]:
    """`quantization` says how the program itself quantizes each float input."""
    ports = filter(None, program.inputs)
    return [port.qparams or own for port, own in zip(ports, quantization, strict=True)]


def read_as_floats(
    ports: Sequence[Port], references: Sequence[Reference]
) -> dict[int, QuantParams]:
    pairs = enumerate(zip(ports, references, strict=False))
    return {n: port.qparams for n, (port, reference) in pairs if port.qparams and reference.qparams}


def check_npu(job: Job, npu: str) -> None:
    target, board = job.canonical_target.name, job.board_row
    if npu != target:
        other = f"{board.name} has an" if board and not job.target else "the job's target is"
        raise Stop("invalid_job", f"the program is compiled for {npu}, but {other} {target}")
