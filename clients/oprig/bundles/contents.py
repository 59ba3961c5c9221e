"""Gathers a bundle's contents from a job's result and its artifacts."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from oprig.bundles.more_vectors import with_more
from oprig.bundles.vectors import Array, Bundled, Vector, gaps_in, in_memory, unchanging
from oprig.client.asynchronous import AsyncClient
from oprig.errors import ServiceError, SuiteError
from oprig.job.boards import Board
from oprig.job.metrics import TITLES, write_figure
from oprig.job.schema import Job
from oprig.protocol.findings import Check
from oprig.protocol.programs import MemoryPart, ProgramSummary
from oprig.protocol.records import JobRecord
from oprig.protocol.result import FIRST_SAMPLES, CalibratedOn, Result
from oprig.rules.banks import PROGRAM
from oprig.rules.bounds import Bounds
from oprig.rules.models import calibrated_on, has_weights, is_captured

VECTORS, FRAMES = 4, 16
# A board's compiler may fuse a multiply and an add, and has a libm of its own.
FLOAT_RTOL = 1e-5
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


@dataclass(frozen=True, kw_only=True)
class Contents:
    target: str
    program: bytes
    summary: ProgramSummary
    vectors: list[Vector]
    origin: list[str]
    """These sentences say where the outputs come from, and what was checked. None is a user's."""
    memory: Sequence[MemoryPart] = ()
    board: Board | None = None
    has_npu: bool = False
    feedback: Mapping[int, int] = field(default_factory=dict)
    """Each of these inputs takes an output of the program's, from the frame before."""

    @property
    def inputs(self) -> list[Bundled]:
        return self.vectors[0].inputs

    @property
    def outputs(self) -> list[Bundled]:
        return self.vectors[0].outputs

    @property
    def gaps(self) -> list[str]:
        return list(gaps_in(self.vectors))

    @property
    def is_external(self) -> bool:
        return any(part.name == PROGRAM and part.is_external for part in self.memory)

    @property
    def section(self) -> str | None:
        """The board's NPU can read the program in this section."""
        if self.board is None:
            return None
        return self.board.external_section if self.is_external else self.board.program_section


def check_job(job: Job) -> None:
    for wrong, why in (
        (job.out, "it calls one kernel, and has no program"),
        (job.runner == "none", "the runner `none` gives no outputs"),
    ):
        if wrong:
            raise SuiteError(f"this job cannot be bundled: {why}")
    _check_calibration(job, calibrated_on(job))


def _check_calibration(job: Job, calibration: CalibratedOn | None) -> None:
    """The inputs of a hand-written graph with no weights are its test vector, and all it is for."""
    if calibration == "input" and (has_weights(job) or is_captured(job.to_json())):
        raise SuiteError(UNCALIBRATED)


async def gather(client: AsyncClient, record: JobRecord, count: int | None = None) -> Contents:
    """`count` is how many vectors are wanted."""
    result = record.result
    if not (result and result.program and result.outputs):
        why = f"{record.outcome}: {result.message}" if result else record.outcome
        invalid = record.cause == "invalid_job"
        raise (SuiteError if invalid else ServiceError)(f"the job gave no outputs: {why}")
    job = Job.parse(record.job)
    # Results of formats 1 to 3 do not say.
    calibration = result.calibrated_on or calibrated_on(job)
    _check_calibration(job, calibration)
    summary, is_wrong = result.program, _is_wrong(result)
    first = await _worst_vector(client, result)
    samples = await _sample_vectors(client, result, first)
    if job.is_ordered:
        vectors = _stream(result, samples, count or FRAMES, may_grow=not count)
    elif is_wrong:
        # Only this sample's reference was kept.
        vectors = [first]
    else:
        vectors = await with_more(client, record, first, samples, count or VECTORS)
    returned = [at for at, port in enumerate(summary.outputs) if not port.writes]
    digest = result.artifacts.get(f"program.{summary.format}") or record.job["program"]["blob"]
    return Contents(
        target=record.target,
        program=await client.download(digest),
        summary=summary,
        vectors=vectors,
        origin=describe_origin(result, calibration),
        memory=result.memory.parts if result.memory else (),
        board=job.board_row,
        has_npu=job.named_target.npu is not None,
        feedback={fed: returned[given] for fed, given in job.feedback.items()},
    )


def _is_wrong(result: Result) -> bool:
    return any(output.passed is False for output in result.outputs)


async def _worst_vector(client: AsyncClient, result: Result) -> Vector:
    """Returns the job's inputs, or the worst of its samples."""
    assert result.program is not None

    async def array(*names: str) -> Array:
        if not (digest := next(filter(None, map(result.artifacts.get, names)), None)):
            raise ServiceError(f"the job gave no {names[-1]}: {result.message}")
        loaded: Array = np.load(io.BytesIO(await client.download(digest)))
        return loaded

    summary, inputs, outputs = result.program, [], []
    for n, port in enumerate(port for port in summary.inputs if port.is_tensor):
        values = await array(f"program_input{n}.npy", f"input{n}.npy")
        inputs.append(Bundled(f"input{n}", port, in_memory(values, port)))
    # ExecuTorch compares integers bit for bit, and a reference may be an LSB from a right board.
    for n, (port, index) in enumerate(zip(summary.outputs, _judged_as(result), strict=True)):
        output = result.outputs[index]
        if _is_wrong(result) and output.passed is not None:
            values = await array(f"reference{index}.npy")
        else:
            values = await array(f"program_output{n}.npy", f"output{index}.npy")
        tensor = Bundled(f"output{n}", port, in_memory(values, port))
        outputs.append(_with_tolerance(tensor, Bounds.of(output, result.tolerance)))
    source = f"sample {result.samples.worst}" if result.samples else "the job's inputs"
    is_checked = bool(result.checks.numbers) and all(one.passed for one in result.outputs)
    if _is_wrong(result):
        source += ", with the reference for its outputs"
    return Vector(inputs, outputs, source, is_checked, resets=summary.has_state)


def _with_tolerance(tensor: Bundled, bounds: Bounds) -> Bundled:
    """A dequantized output must come from the same integers. Others have the job's bounds."""
    if not tensor.is_float:
        return tensor
    if bounds.scale:
        return replace(tensor, atol=bounds.scale / 4, rtol=FLOAT_RTOL)
    sizes = np.abs(tensor.numbers[np.isfinite(tensor.numbers)].astype(np.float64))
    least = FLOAT_RTOL * float(np.median(sizes)) if sizes.size else 0.0
    return replace(tensor, atol=max(bounds.atol, least), rtol=max(bounds.rtol, FLOAT_RTOL))


async def _sample_vectors(client: AsyncClient, result: Result, like: Vector) -> list[Vector]:
    """Returns a data set's first samples, as far as they have the shapes of the worst."""
    if not (digest := result.artifacts.get(FIRST_SAMPLES)):
        return []
    arrays, vectors = np.load(io.BytesIO(await client.download(digest))), list[Vector]()
    while f"sample{(n := len(vectors))}_output0" in arrays:
        inputs, outputs = (
            [replace(t, values=in_memory(arrays[f"sample{n}_{t.name}"], t.port)) for t in side]
            for side in (like.inputs, like.outputs)
        )
        if [t.values.shape for t in outputs] != [t.values.shape for t in like.outputs]:
            break
        vectors.append(replace(like, inputs=inputs, outputs=outputs, source=f"sample {n}"))
    return vectors


def _stream(result: Result, frames: list[Vector], count: int, *, may_grow: bool) -> list[Vector]:
    """Takes the first frames. It `may_grow` until each output has changed."""
    if _is_wrong(result) or result.checks.numbers is False:
        raise SuiteError(f"this stream has no right outputs to bundle: {result.message}")
    if not frames:
        raise SuiteError(f"the job kept no frames to bundle, so run it again: {result.message}")
    while may_grow and count < len(frames) and unchanging(frames[:count]) != unchanging(frames):
        count += 1
    return [replace(frame, resets=not n) for n, frame in enumerate(frames[:count])]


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
