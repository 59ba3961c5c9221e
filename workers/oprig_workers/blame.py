"""On which side of Vela an Ethos-U job's numbers first went wrong."""

from collections.abc import Sequence

from oprig.protocol.result import Blame, Output
from oprig_simulators import Fault, Unsupported
from oprig_workers.judging.links import judge
from oprig_workers.judging.reference import Rounding
from oprig_workers.runners.protocol import Launch
from oprig_workers.runners.simulated import TOSA
from oprig_workers.subject import Subject

LOWERING = "so the fault is in ExecuTorch's lowering, before Vela"
REWRITTEN = (
    "The model is already wrong once ExecuTorch has rewritten it for quantizing, so the fault is "
    "in its lowering. `got` is what that model gives, and `want` what yours does."
)
# An error of under a tenth of the signal can be the rounding of many layers.
DRIFT_SNR_DB = 20
SUSPECTS = {
    "command_stream": "Vela or oprig's simulator",
    "firmware": "Vela, the firmware or the board",
}


def assign_blame(
    launch: Launch, subject: Subject, executed: str, roundings: Sequence[Rounding]
) -> tuple[Blame | None, str]:
    """Run the TOSA graph that Vela was given. Gives the side, and a sentence that says it."""
    try:
        got = subject.among(TOSA.run(launch).outputs)
    except Fault as error:
        return "lowering", f"The TOSA graph breaks the specification ({error}), {LOWERING}."
    except Unsupported as error:
        return None, f"The TOSA graph could not be run to find the fault: {error}."
    judgement = judge(got, subject.references, launch.job.tolerance, roundings)
    if not judgement.mismatches:
        suspects = SUSPECTS[executed]
        return (
            "after_lowering",
            f"The TOSA graph from before Vela is right: the cause is {suspects}.",
        )
    doubt = ", or in `expect.outputs`" if launch.job.expect.outputs else ""
    if len(launch.job.plan.calls) > 1 and all(map(_may_be_drift, judgement.outputs)):
        doubt += ", unless rounding has added up from step to step: `oprig explain` tells which"
    return "lowering", f"The TOSA graph is already wrong, {LOWERING}{doubt}."


def _may_be_drift(output: Output) -> bool:
    return output.passed or (output.snr_db or 0) > DRIFT_SNR_DB
