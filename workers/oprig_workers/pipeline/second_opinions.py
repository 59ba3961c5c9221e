"""More about a verdict that is already known. Nothing here can change it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Blame
from oprig.protocol.result import CrossCheck
from oprig_simulators import Fault, SimulatorError, Unsupported
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.judging import noise
from oprig_workers.judging.following import ONLY_ROUNDING, following, judge_followed
from oprig_workers.judging.links import judge
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.launching import Choice
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pipeline.verdicts import Trial
from oprig_workers.runners.simulated import NUMPY, TOSA

LOWERING = "so the fault is in ExecuTorch's lowering, before Vela"
SUSPECTS = {
    "command_stream": "Vela or oprig's simulator",
    "firmware": "Vela, the firmware or the board",
}


def wanted(
    trial: Trial, subject: Subject, choice: Choice, samples: Sequence[list[Array]]
) -> list[Callable[[], Facts]]:
    job, wrong = trial.launch.job, trial.judgement.mismatches
    after_vela = choice.executed in SUSPECTS and subject.sources and not trial.judgement.rewritten
    opinions: list[tuple[object, Callable[[], Facts]]] = [
        (wrong and job.measure_noise, partial(weigh_noise, trial)),
        (wrong and after_vela, partial(assign_blame, trial, subject, choice)),
        (subject.locate and (wrong or job.layers), partial(locate, trial, subject, samples)),
        (job.cross_check, partial(cross_check, trial, choice.name)),
    ]
    return [opinion for applies, opinion in opinions if applies]


def weigh_noise(trial: Trial) -> Facts:
    """In a quantized model, the noise is how far following the device has moved the reference."""
    spreads = trial.spreads or []
    if trial.followed:
        along = following(trial.got, trial.references, trial.followed)
        pairs = zip((one.followed for one in along), trial.judgement.wants, strict=True)
        spreads = [noise.distance(a, b) for a, b in pairs if a is not None and b is not None]
    outputs, note = noise.weigh(trial.judgement, trial.got, spreads, trial.launch.job.tolerance)
    return Facts(outputs=outputs, notes=[note])


def locate(trial: Trial, subject: Subject, samples: Sequence[list[Array]]) -> Facts:
    assert subject.locate is not None
    own = [replace(reference, expected=None) for reference in trial.references]
    differs = trial.judgement.mismatches and judge(trial.got, own, Tolerance()).mismatches
    facts = subject.locate(list(map(subject.feed, samples)), differs)
    if trial.judgement.mismatches and not differs:
        return facts + Facts(
            located="the model gives the same before Vela, so check `expect.outputs`"
        )
    return facts


def assign_blame(trial: Trial, subject: Subject, choice: Choice) -> Facts:
    blame, sentence = _side_of_vela(trial, subject, choice)
    return Facts(blame=blame, notes=[sentence])


def _side_of_vela(trial: Trial, subject: Subject, choice: Choice) -> tuple[Blame | None, str]:
    """By the TOSA graph that Vela was given."""
    job, references = trial.launch.job, trial.references
    try:
        got = (
            trial.before_back_end
            or subject.among(TOSA.run(trial.launch).outputs)[: len(references)]
        )
    except Fault as error:
        return "lowering", f"The TOSA graph breaks the specification ({error}), {LOWERING}."
    except Unsupported as error:
        return None, f"The TOSA graph could not be run to find the fault: {error}."
    judgement = judge(got, references, job.tolerance, trial.roundings)
    if trial.followed:
        judgement = judge_followed(
            got, references, trial.followed, judgement, job.tolerance, trial.roundings
        )
    if not judgement.mismatches:
        cause = SUSPECTS[choice.executed]
        return "after_lowering", f"The TOSA graph from before Vela is right: the cause is {cause}."
    if ONLY_ROUNDING in judgement.notes:
        return "lowering", "The TOSA graph from before Vela is past that tolerance too."
    doubt = ", or in `expect.outputs`" if job.expect.outputs else ""
    return "lowering", f"The TOSA graph is already wrong, {LOWERING}{doubt}."


def cross_check(trial: Trial, runner: str) -> Facts:
    """A board's outputs against the numpy runner's. This is how a lab checks our simulators."""
    check = _against_numpy(trial, runner)
    return Facts(cross_check=check, notes=[f"Cross-check: {check.message}."])


def _against_numpy(trial: Trial, runner: str) -> CrossCheck:
    if runner == "numpy":
        return CrossCheck(agrees=None, message="only numpy ran, so there is nothing to compare")
    try:
        ours = NUMPY.run(trial.launch).outputs
    except SimulatorError as error:
        return CrossCheck(agrees=None, message=f"numpy could not run the program: {error}")
    arrays.save(trial.launch.artifacts, "numpy_output", ours)
    if differing := sum(map(_count_differing, trial.execution.outputs, ours)):
        total = sum(output.size for output in ours)
        message = f"{runner} and numpy differ in {differing} of {total} elements"
    else:
        message = f"{runner} and numpy agree bit for bit"
    return CrossCheck(agrees=not differing, differing_elements=differing, message=message)


def _count_differing(theirs: Array, ours: Array) -> int:
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return max(theirs.size, ours.size, 1)
    left, right = (np.frombuffer(a.tobytes(), f"V{a.itemsize}") for a in (theirs, ours))
    return int(np.count_nonzero(left != right))
