"""What goes into a bundle, from a job's result and its artifacts."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig.client.asynchronous import AsyncClient
from oprig.errors import ServiceError, SuiteError
from oprig.job.schema import Job
from oprig.protocol.programs import End, ProgramSummary
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.rules.bounds import Bounds

CHECKED = "The outputs are what `{}` computed, and were checked to be right."
MENDED = "The job's outputs were wrong, so these are its reference. Expect a board to differ."
UNCHECKED = (
    "The outputs are what `{}` computed. They were NOT checked, as the job has no reference: "
    "they can show only whether a board computes the same."
)


@dataclass(frozen=True)
class Bundled:
    name: str
    end: End
    values: NDArray[Any]
    """With its axes in memory order. bfloat16 is held as its bits."""
    bounds: Bounds | None = None


@dataclass(frozen=True)
class Contents:
    target: str
    program: bytes
    summary: ProgramSummary
    inputs: list[Bundled]
    """Only those that are tensors."""
    outputs: list[Bundled]
    origin: str
    """Where the outputs come from."""

    @property
    def tensors(self) -> list[Bundled]:
        return self.inputs + self.outputs


def check_job(job: Job) -> None:
    for wrong, why in (
        (job.out, "it calls one kernel, and has no program"),
        (job.runner == "none", "the runner `none` gives no outputs"),
        (job.is_ordered, "its samples depend on those before; give the first as its inputs"),
    ):
        if wrong:
            raise SuiteError(f"this job cannot be bundled: {why}")


async def gather(client: AsyncClient, record: JobRecord) -> Contents:
    result = record.result
    if not (result and result.program and result.outputs):
        why = f"{record.outcome}: {result.message}" if result else record.outcome
        invalid = record.cause == "invalid_job"
        raise (SuiteError if invalid else ServiceError)(f"the job gave no outputs: {why}")
    summary, artifacts = result.program, result.artifacts

    async def array(*names: str) -> NDArray[Any]:
        if not (digest := next(filter(None, map(artifacts.get, names)), None)):
            raise ServiceError(f"the job gave no {names[-1]}: {result.message}")
        loaded: NDArray[Any] = np.load(io.BytesIO(await client.download(digest)))
        return loaded

    inputs = []
    for n, end in enumerate(end for end in summary.inputs if end.is_tensor):
        values = await array(f"program_input{n}.npy", f"input{n}.npy")
        inputs.append(Bundled(f"input{n}", end, _in_memory(values, end)))
    # ExecuTorch compares integers bit for bit, and a reference may be a step from a right board.
    wrong, outputs = any(output.passed is False for output in result.outputs), []
    for n, (end, index) in enumerate(zip(summary.outputs, _judged_as(result), strict=True)):
        output = result.outputs[index]
        if wrong and output.passed is not None:
            values = await array(f"reference{index}.npy")
        else:
            values = await array(f"program_output{n}.npy", f"output{index}.npy")
        bounds = Bounds.of(output, result.tolerance)
        outputs.append(Bundled(f"output{n}", end, _in_memory(values, end), bounds))
    digest = artifacts.get(f"program.{summary.format}") or record.job["program"]["blob"]
    checked = all(output.passed for output in result.outputs)
    origin = MENDED if wrong else (CHECKED if checked else UNCHECKED).format(result.runner)
    return Contents(record.target, await client.download(digest), summary, inputs, outputs, origin)


def _judged_as(result: Result) -> list[int]:
    """For each of the program's outputs, its index among the result's."""
    assert result.program is not None
    written = {output.writes: output.index for output in result.outputs}
    returned = [output.index for output in result.outputs if not output.writes]
    ends = result.program.outputs
    if len(returned) != sum(not end.writes for end in ends):
        raise ServiceError(f"the job's outputs are not its program's: {result.message}")
    return [written[end.writes] if end.writes else returned.pop(0) for end in ends]


def _in_memory(values: NDArray[Any], end: End) -> NDArray[Any]:
    if end.dtype == "bfloat16":
        values = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    elif end.dtype.startswith(("float8", "complex")):
        raise SuiteError(f"a bundle cannot hold {end.dtype}")
    elif end.scale and values.dtype.kind == "f":
        limits = np.iinfo(end.dtype)
        steps = np.rint(values / end.scale) + (end.zero_point or 0)
        values = steps.clip(limits.min, limits.max).astype(end.dtype)
    if values.ndim != len(end.shape) or end.dtype not in (values.dtype.name, "bfloat16"):
        given = f"{values.dtype}{list(values.shape)}"
        raise SuiteError(f"the job has {given} where its program has {end.dtype}{end.shape}")
    return values.transpose(end.dim_order).copy()
