"""What the front ends for a `.pte` and a `.tflite` share: fitting tensors to a given program."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oprig.errors import InvalidRequest
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.job.tensor import Tensor
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.preparation import prepare
from oprig_workers.programs import ends
from oprig_workers.programs.program import Port, Program

AS_COMPILED = "the program was compiled this way"
FORGOTTEN = "the job gives outputs but no inputs, so those were random"
RANDOM = "The job gives no inputs, so they are random, from the seed {}."


def case_for(
    job: Job,
    program: Program,
    reach: Sequence[Grid | None],
    bench: Bench,
    stage: Stages,
    span: ends.Span = ends.WHOLE,
) -> tuple[Case, Facts]:
    """`reach` has, for each float input, the grid onto which the program quantizes it."""
    ports, notes = list(filter(None, program.inputs)), []
    with stage("prepare"):
        _check_sizes(program, bench.limits)
        if ports and not job.inputs:
            notes = [] if job.samples else [RANDOM.format(job.seed)]
            job = with_random_inputs(job, program, reach, span)
    case = prepare(job, bench, stage)
    if misfit := ends.misfit(ports, case.inputs):
        raise Stop("invalid_job", misfit)
    fed = [operand.tensor for operand in job.plan.operands if not operand.tensor.constant]
    facts = Facts(notes=[*notes, *ends.conversions(ports, fed)])
    return case, (facts + Facts(located=FORGOTTEN) if notes and case.expected else facts)


def _check_sizes(program: Program, limits: Limits) -> None:
    for side in (program.inputs, program.outputs):
        elements = sum(port.nbytes // port.dtype.itemsize for port in filter(None, side))
        if excess := limits.excess("max_io_elements", elements):
            raise Stop("invalid_job", f"the program has {excess}")


def with_random_inputs(
    job: Job, program: Program, reach: Sequence[Grid | None], span: ends.Span
) -> Job:
    ports = zip(filter(None, program.inputs), reach, strict=True)
    inputs = (ends.random_input(port, grid, span) for port, grid in ports)
    stacks = iter(job.samples.inputs if job.samples else ())
    try:
        fields = [_like(tensor, next(stacks, None)) for tensor in inputs]
        return Job.parse(job.to_json() | {"inputs": fields})
    except InvalidRequest as error:
        raise Stop("invalid_job", f"the job's tensors do not fit the program: {error}") from None


def _like(tensor: Tensor, stacked: Tensor | None) -> dict[str, Any]:
    """Samples stand for the input, and may be floats where it is not."""
    if stacked is None:
        return tensor.to_json()
    return {"shape": tensor.dimensions, "dtype": stacked.element_type, "fill": 0}


def reference_for(job: Job, port: Port, grid: Grid | None, expected: Array | None) -> Reference:
    """`grid` is that of a float output. The job may give floats for a program's integers."""
    if port.grid and expected is not None and expected.dtype.kind == "f":
        return Reference(expected=expected.astype(np.float32), grid=port.grid)
    # Without a scale, they could as well be counts or classes.
    asked = "qtol" in job.tolerance.model_fields_set and port.dtype.name in ends.QUANTIZED
    in_steps = port.grid or (Grid.of_dtype(port.dtype) if asked else None)
    return Reference(expected=expected, grid=grid, in_steps=in_steps)


def input_grids(program: Program, reach: Sequence[Grid | None]) -> list[Grid | None]:
    """`reach` has those onto which the program itself quantizes float inputs."""
    ports = filter(None, program.inputs)
    return [port.grid or own for port, own in zip(ports, reach, strict=True)]


def read_as_floats(ports: Sequence[Port], references: Sequence[Reference]) -> dict[int, Grid]:
    pairs = enumerate(zip(ports, references, strict=False))
    return {n: port.grid for n, (port, reference) in pairs if port.grid and reference.grid}


def check_npu(job: Job, npu: str) -> None:
    target, board = job.canonical_target.name, job.board_row
    if npu != target:
        other = f"{board.name} has an" if board and not job.target else "the job's target is"
        raise Stop("invalid_job", f"the program is compiled for {npu}, but {other} {target}")
