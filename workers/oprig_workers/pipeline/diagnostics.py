"""Adds the blame to findings that are already known. Nothing here can change a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from oprig.job.criteria import Tolerance
from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig.protocol.findings import Blame, Finding
from oprig_workers.judging.outputs import SampleResult
from oprig_workers.judging.quantization import error_of
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.partial_result import PartialResult

REWRITTEN = (
    "The model is already wrong once ExecuTorch has rewritten it for quantizing, so the fault is "
    "in its lowering. `got` is what that model gives, and `want` what yours does."
)
LOWERING = "The TOSA graph is already wrong, so the fault is in ExecuTorch's lowering, before Vela"
SUSPECTS = {
    "command_stream": "Vela or oprig's simulator",
    "silicon": "Vela or the board",
    "firmware": "Vela, the firmware or the board",
    "emulated_firmware": "Vela, the firmware, QEMU or oprig's simulator",
}
COARSE_TABLE = (
    "Most of the error of quantizing comes from 16-bit tables, and that of `{}` ({}) is the "
    "furthest from its curve. A table draws 512 straight lines over its input's whole range. "
    "Narrow that range, or leave the layer in floats."
)


def find_blame(job: Job, executed: Executed, findings: Sequence[Finding]) -> PartialResult:
    """Says whether a mismatch begins before the back end or after it."""
    wrong = {finding.kind: finding.rule for finding in findings if finding.cause == "mismatch"}
    if job.program or not wrong:
        return PartialResult()
    if "rewrite" in wrong:
        return PartialResult(blame="lowering", notes=[REWRITTEN])
    sides = {rule.blame for rule in wrong.values() if rule}
    if executed not in SUSPECTS:
        return PartialResult(blame=next((side for side in get_args(Blame) if side in sides), None))
    if sides == {"after_lowering"}:
        note = f"The TOSA graph from before Vela is right: the cause is {SUSPECTS[executed]}."
        return PartialResult(blame="after_lowering", notes=[note])
    doubt = ", or in `expect.outputs`" if job.expect.outputs else ""
    return PartialResult(blame="lowering", notes=[f"{LOWERING}{doubt}."])


def find_coarse_lut(worst: SampleResult) -> PartialResult:
    answers = worst.sample.answers
    tabled = [layer for layer in answers.layers if layer.table_error is not None]
    if not (tabled and any(map(_tables_dominate, answers.references))):
        return PartialResult()
    layer = max(tabled, key=lambda one: one.table_error or 0).row
    return PartialResult(coarse_table=layer, notes=[COARSE_TABLE.format(layer.name, layer.op)])


def _tables_dominate(reference: Reference) -> bool:
    """This is true if the tables double an output's quantization error, to more than 1%."""
    if (quantized := reference.quantized) is None:
        return False
    forms = replace(quantized, adjusted=None), quantized
    errors = (error_of(form, reference.qparams, Tolerance()) for form in forms)
    without, with_them = (error.frobenius if error else 0 for error in errors)
    return with_them > max(2 * without, 0.01)
