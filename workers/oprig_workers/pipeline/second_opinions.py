"""More about a verdict that is already known. Nothing here can change it."""

from collections.abc import Callable

import numpy as np

from oprig.protocol.result import Blame, CrossCheck, Output
from oprig_simulators import Fault, SimulatorError, Unsupported
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.judging import noise
from oprig_workers.judging.links import judge
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.verdicts import Trial
from oprig_workers.runners.simulated import NUMPY, TOSA

LOWERING = "so the fault is in ExecuTorch's lowering, before Vela"
# An error of under a tenth of the signal can be the rounding of many layers.
DRIFT_SNR_DB = 20
SUSPECTS = {
    "command_stream": "Vela or oprig's simulator",
    "firmware": "Vela, the firmware or the board",
}


def wanted(trial: Trial) -> list[Callable[[Trial], Facts]]:
    job, wrong = trial.launch.job, trial.judgement.mismatches
    after_vela = trial.choice.executed in SUSPECTS and trial.subject.sources
    opinions = {
        weigh_noise: wrong and job.measure_noise,
        assign_blame: wrong and after_vela and not trial.judgement.rewritten,
        cross_check: job.cross_check,
    }
    return [opinion for opinion, applies in opinions.items() if applies]


def weigh_noise(trial: Trial) -> Facts:
    assert trial.subject.origin is not None
    spreads = trial.subject.origin.spread()
    outputs, note = noise.weigh(trial.judgement, trial.got, spreads, trial.launch.job.tolerance)
    return Facts(outputs=outputs, notes=[note])


def assign_blame(trial: Trial) -> Facts:
    blame, sentence = _side_of_vela(trial)
    return Facts(blame=blame, notes=[sentence])


def _side_of_vela(trial: Trial) -> tuple[Blame | None, str]:
    """Run the TOSA graph that Vela was given."""
    job, subject = trial.launch.job, trial.subject
    try:
        got = subject.among(TOSA.run(trial.launch).outputs)
    except Fault as error:
        return "lowering", f"The TOSA graph breaks the specification ({error}), {LOWERING}."
    except Unsupported as error:
        return None, f"The TOSA graph could not be run to find the fault: {error}."
    judgement = judge(got, subject.references, job.tolerance, trial.roundings)
    if not judgement.mismatches:
        cause = SUSPECTS[trial.choice.executed]
        return "after_lowering", f"The TOSA graph from before Vela is right: the cause is {cause}."
    doubt = ", or in `expect.outputs`" if job.expect.outputs else ""
    if len(job.plan.calls) > 1 and all(map(_may_be_drift, judgement.outputs)):
        doubt += ", unless rounding has added up from step to step: `oprig explain` tells which"
    return "lowering", f"The TOSA graph is already wrong, {LOWERING}{doubt}."


def _may_be_drift(output: Output) -> bool:
    return output.passed or (output.snr_db or 0) > DRIFT_SNR_DB


def cross_check(trial: Trial) -> Facts:
    """A board's outputs against the numpy runner's. This is how a lab checks our simulators."""
    check = _against_numpy(trial)
    return Facts(cross_check=check, notes=[f"Cross-check: {check.message}."])


def _against_numpy(trial: Trial) -> CrossCheck:
    if (runner := trial.choice.name) == "numpy":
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
