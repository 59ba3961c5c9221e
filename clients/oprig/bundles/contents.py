"""Gathers a bundle's contents from a job's result and its artifacts."""

import io
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from oprig.client.asynchronous import AsyncClient
from oprig.errors import ServiceError, SuiteError
from oprig.job.metrics import TITLES, write_figure
from oprig.job.schema import Job
from oprig.protocol.findings import Check
from oprig.protocol.programs import PortSummary, ProgramSummary
from oprig.protocol.records import JobRecord
from oprig.protocol.result import CalibratedOn, Result
from oprig.rules.bounds import Bounds
from oprig.rules.models import calibrated_on, has_weights, is_captured

COMPUTED = "The outputs are what `{}` computed."
FROM_REFERENCE = (
    "The job's outputs were wrong, so these are its reference. Expect a board to differ."
)
UNCHECKED = "The outputs can show only whether a board computes the same."
WEAK = "That check is weak: a shuffled last layer or zeros would pass too."
CALIBRATIONS = {
    "input": "The program was calibrated on these inputs alone, and may be wrong for any others.",
    "samples": "The program was calibrated on the test samples, which can flatter its accuracy.",
    "calibration": "The program was calibrated on the job's calibration data.",
}
UNCALIBRATED = (
    "this job cannot be bundled: its model is calibrated on one example input alone, and may be "
    "useless on any other; give typical inputs with --calibration, or as `quantize.calibration` "
    "in a suite or in Python"
)


@dataclass(frozen=True)
class Bundled:
    name: str
    port: PortSummary
    values: NDArray[Any]
    """The axes are in memory order, and bfloat16 is held as its bits."""
    bounds: Bounds | None = None


@dataclass(frozen=True)
class Contents:
    target: str
    program: bytes
    summary: ProgramSummary
    inputs: list[Bundled]
    """Inputs that are no tensors are left out."""
    outputs: list[Bundled]
    origin: list[str]
    """These sentences say where the outputs come from, and what was checked. None is a user's."""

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
    _check_calibration(job, calibrated_on(job))


def _check_calibration(job: Job, calibration: CalibratedOn | None) -> None:
    """The inputs of a hand-written graph with no weights are its test vector, and all it is for."""
    if calibration == "input" and (has_weights(job) or is_captured(job.to_json())):
        raise SuiteError(UNCALIBRATED)


async def gather(client: AsyncClient, record: JobRecord) -> Contents:
    result = record.result
    if not (result and result.program and result.outputs):
        why = f"{record.outcome}: {result.message}" if result else record.outcome
        invalid = record.cause == "invalid_job"
        raise (SuiteError if invalid else ServiceError)(f"the job gave no outputs: {why}")
    job = Job.parse(record.job)
    # Results of formats 1 to 3 do not say.
    calibration = result.calibrated_on or calibrated_on(job)
    _check_calibration(job, calibration)
    summary, artifacts = result.program, result.artifacts

    async def array(*names: str) -> NDArray[Any]:
        if not (digest := next(filter(None, map(artifacts.get, names)), None)):
            raise ServiceError(f"the job gave no {names[-1]}: {result.message}")
        loaded: NDArray[Any] = np.load(io.BytesIO(await client.download(digest)))
        return loaded

    inputs = []
    for n, port in enumerate(port for port in summary.inputs if port.is_tensor):
        values = await array(f"program_input{n}.npy", f"input{n}.npy")
        inputs.append(Bundled(f"input{n}", port, _in_memory(values, port)))
    # ExecuTorch compares integers bit for bit, and a reference may be an LSB from a right board.
    wrong, outputs = any(output.passed is False for output in result.outputs), []
    for n, (port, index) in enumerate(zip(summary.outputs, _judged_as(result), strict=True)):
        output = result.outputs[index]
        if wrong and output.passed is not None:
            values = await array(f"reference{index}.npy")
        else:
            values = await array(f"program_output{n}.npy", f"output{index}.npy")
        bounds = Bounds.of(output, result.tolerance)
        outputs.append(Bundled(f"output{n}", port, _in_memory(values, port), bounds))
    digest = artifacts.get(f"program.{summary.format}") or record.job["program"]["blob"]
    origin = describe_origin(result, calibration)
    return Contents(record.target, await client.download(digest), summary, inputs, outputs, origin)


def describe_origin(result: Result, calibration: CalibratedOn | None) -> list[str]:
    checks: dict[Check, bool | None] = {c: getattr(result.checks, c) for c in get_args(Check)}
    if checks["numbers"] and not all(output.passed for output in result.outputs):
        checks["numbers"] = None
    passed, failed, unchecked = (
        [check for check in checks if checks[check] is answer] for answer in (True, False, None)
    )
    wrong = any(output.passed is False for output in result.outputs)
    sentences = [FROM_REFERENCE if wrong else COMPUTED.format(result.runner)]
    if checks["numbers"] and checks["accuracy"] is not False:
        sentences.append("They were checked to be right.")
        if any(output.weak for output in result.outputs):
            sentences.append(WEAK)
    for title, listed in (("FAILED", failed), ("Passed", passed), ("NOT checked", unchecked)):
        if listed:
            sentences.append(f"{title}: {', '.join(listed)}.")
    if checks["numbers"] is None:
        sentences.append(UNCHECKED)
    if result.samples and (accuracy := result.samples.accuracy) and accuracy.device is not None:
        figure = write_figure(metric := result.samples.metric, accuracy.device)
        # The sentence goes into C source, which is kept to ASCII.
        sentences.append(
            f"Its {TITLES[metric].replace('²', '^2')} on the test samples is {figure}."
        )
    if calibration:
        sentences.append(CALIBRATIONS[calibration])
    return sentences


def _judged_as(result: Result) -> list[int]:
    """Returns, for each of the program's outputs, its index among the result's."""
    assert result.program is not None
    written = {output.writes: output.index for output in result.outputs}
    returned = [output.index for output in result.outputs if not output.writes]
    ports = result.program.outputs
    if len(returned) != sum(not port.writes for port in ports):
        raise ServiceError(f"the job's outputs are not its program's: {result.message}")
    return [written[port.writes] if port.writes else returned.pop(0) for port in ports]


def _in_memory(values: NDArray[Any], port: PortSummary) -> NDArray[Any]:
    if port.dtype == "bfloat16":
        values = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    elif port.dtype.startswith(("float8", "complex")):
        raise SuiteError(f"a bundle cannot hold {port.dtype}")
    elif port.scale and values.dtype.kind == "f":
        limits = np.iinfo(port.dtype)
        steps = np.rint(values / port.scale) + (port.zero_point or 0)
        values = steps.clip(limits.min, limits.max).astype(port.dtype)
    if values.ndim != len(port.shape) or port.dtype not in (values.dtype.name, "bfloat16"):
        given = f"{values.dtype}{list(values.shape)}"
        raise SuiteError(f"the job has {given} where its program has {port.dtype}{port.shape}")
    return values.transpose(port.dim_order).copy()
