"""More about a verdict that is already known. Nothing here can change it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig.protocol.findings import Blame, Finding
from oprig_workers.cases.arrays import Array
from oprig_workers.judging import noise
from oprig_workers.judging.outputs import SampleResult
from oprig_workers.judging.quantization import error_of
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.subject import Subject

REWRITTEN = (
    "The model is already wrong once ExecuTorch has rewritten it for quantizing, so the fault is "
    "in its lowering. `got` is what that model gives, and `want` what yours does."
)
LOWERING = "The TOSA graph is already wrong, so the fault is in ExecuTorch's lowering, before Vela"
SUSPECTS = {
    "command_stream": "Vela or oprig's simulator",
    "firmware": "Vela, the firmware or the board",
}
COARSE_TABLE = (
    "Most of the error of quantizing comes from 16-bit tables, and that of `{}` ({}) is the "
    "furthest from its curve. A table draws 512 straight lines over its input's whole range. "
    "Narrow that range, or leave the layer in floats."
)


def blame(job: Job, executed: Executed, findings: Sequence[Finding]) -> Facts:
    """Which side of the back end a mismatch begins on."""
    wrong = {finding.kind: finding.rule for finding in findings if finding.cause == "mismatch"}
    if job.program or not wrong:
        return Facts()
    if "rewrite" in wrong:
        return Facts(blame="lowering", notes=[REWRITTEN])
    sides = {rule.blame for rule in wrong.values() if rule}
    if executed not in SUSPECTS:
        return Facts(blame=next((side for side in get_args(Blame) if side in sides), None))
    if sides == {"after_lowering"}:
        note = f"The TOSA graph from before Vela is right: the cause is {SUSPECTS[executed]}."
        return Facts(blame="after_lowering", notes=[note])
    doubt = ", or in `expect.outputs`" if job.expect.outputs else ""
    return Facts(blame="lowering", notes=[f"{LOWERING}{doubt}."])


def coarse_table(worst: SampleResult) -> Facts:
    answers = worst.sample.answers
    tabled = [layer for layer in answers.layers if layer.table_error is not None]
    if not (tabled and any(map(_tables_dominate, answers.references))):
        return Facts()
    layer = max(tabled, key=lambda one: one.table_error or 0).row
    return Facts(coarse_table=layer, notes=[COARSE_TABLE.format(layer.name, layer.op)])


def _tables_dominate(reference: Reference) -> bool:
    """Whether they double an output's error of quantizing, to more than a hundredth."""
    if (quantized := reference.quantized) is None:
        return False
    forms = replace(quantized, settled=None), quantized
    errors = (error_of(form, reference.grid, Tolerance()) for form in forms)
    without, with_them = (error.frobenius if error else 0 for error in errors)
    return with_them > max(2 * without, 0.01)


def slow_ones(
    job: Job, facts: Facts, worst: SampleResult, subject: Subject, samples: Sequence[list[Array]]
) -> list[Callable[[], Facts]]:
    """`samples` are the worst, after those whose state it takes over."""
    opinions: list[Callable[[], Facts]] = []
    if worst.findings and job.measure_noise:
        opinions.append(partial(noise.weigh, worst, facts.outputs, job.tolerance))
    if subject.locate and (worst.findings or job.layers):
        opinions.append(partial(_locate, worst, subject, samples))
    return opinions


def _locate(worst: SampleResult, subject: Subject, samples: Sequence[list[Array]]) -> Facts:
    assert subject.locate is not None
    pairs = zip(worst.sample.got, worst.sample.answers.references, strict=False)
    as_before_vela = all(
        one.plain is not None and np.array_equal(got, one.plain, equal_nan=got.dtype.kind == "f")
        for got, one in pairs
    )
    facts = subject.locate(
        list(map(subject.feed, samples)), bool(worst.findings) and not as_before_vela
    )
    if worst.findings and as_before_vela:
        facts += Facts(located="the model gives the same before Vela, so check `expect.outputs`")
    return facts
