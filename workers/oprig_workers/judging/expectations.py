"""Checks a job's `expect` against its graphs and its figures."""

from collections.abc import Iterator, Sequence

from oprig.job.boards import MemoryKind
from oprig.job.criteria import Expect
from oprig.job.ops import names_op, split_name
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.programs import MemoryUse, ProgramSummary
from oprig.protocol.result import Delegation, HostOp, Performance
from oprig.rules.fit import lacking_kernels, what_to_try
from oprig.rules.symptom import IN_THE_LAYER
from oprig.spelling import counted
from oprig_workers.judging.op_kinds import BOUNDARIES, computes

BUDGETS: dict[str, MemoryKind] = {"max_sram_bytes": "sram", "max_flash_bytes": "flash"}
MOST_LISTED = 12
LEFT_IN_FLOATS = "its layer is left in floats"
LEFT_BY = {
    "job": "the job leaves in floats",
    "quantizer": "Arm's quantizer has left in floats",
    "partitioner": "ExecuTorch's partitioner has refused",
    "vela": "Vela has refused",
}


def summarize(delegates: int, host_ops: Sequence[HostOp]) -> Delegation:
    listed = [host_op for host_op in host_ops if not host_op.op.startswith(BOUNDARIES)]
    return Delegation(count=delegates, host_ops=listed)


def check_graphs(expect: Expect, aten: Sequence[str], edge: Sequence[str]) -> Iterator[Finding]:
    for wanted, found, when in (
        (expect.aten_ops, aten, "after quantizing"),
        (expect.edge_ops, edge, "before partitioning"),
    ):
        for op in wanted:
            if not any(names_op(op, other) for other in found):
                there = ", ".join(list(dict.fromkeys(found))[:MOST_LISTED]) or "nothing"
                yield Finding("delegation", f"{op} is not in the graph {when}, which has {there}")


def check_delegation(
    job: Job, delegates: int, host_ops: Sequence[HostOp], *, elsewhere: bool = False
) -> Iterator[Finding]:
    """`elsewhere` is for a program that came compiled, whose author has seen how it is split."""
    wanted = job.expect.delegates
    if wanted is None and elsewhere and delegates:
        wanted = "any"
    elif wanted is None and any(host_op.reason == LEFT_IN_FLOATS for host_op in host_ops):
        # Such a layer splits the program. Any other op on the CPU still has to be accepted.
        wanted = "any"
    elif wanted is None:
        wanted = 0 if job.canonical_target.family == "portable" else 1
    if wanted not in ("any", delegates):
        message = f"expected {counted(wanted, 'delegate')}, but there are {delegates}"
        listed = summarize(delegates, host_ops).host_ops
        left = sorted(listed, key=lambda host_op: not computes(host_op.op))[:1]
        why = "".join(f"; {op.op} stays on the CPU: {why_on_cpu(op)}" for op in left)
        yield Finding("delegation", message + why)
    elif not elsewhere and (strays := _not_accepted(job, host_ops)):
        more = f" (and {len(strays) - 1} more)" if len(strays) > 1 else ""
        yield Finding(
            "delegation",
            f"{strays[0].op}{more} stays on the CPU: {why_on_cpu(strays[0])}. To accept "
            "that, list it in `expect.host_ops`, or set `expect.delegates` to any",
        )
    for op, count in job.expect.host_ops.items():
        # A program names out variants, from which the overload cannot be told.
        name = split_name(op)[0] if job.program else op
        if (found := sum(names_op(name, host_op.op) for host_op in host_ops)) != count:
            yield Finding("delegation", f"expected {count} of {op} on the CPU, but found {found}")


def why_on_cpu(host_op: HostOp) -> str:
    reason = host_op.reason.rstrip(".")
    if not (host_op.layer and host_op.blame):
        return reason
    return f"{reason}{IN_THE_LAYER}`{host_op.layer}`, which {LEFT_BY[host_op.blame]}"


def _not_accepted(job: Job, host_ops: Sequence[HostOp]) -> list[HostOp]:
    """Lists the computing ops that oprig's own compile left to the CPU of an Ethos-U system."""
    delegates, listed = job.expect.delegates, job.expect.host_ops
    # A job that expects several delegates expects something between them.
    accepts_all = delegates in ("any", 0) or (delegates not in (None, 1) and not listed)
    unasked = [host_op for host_op in host_ops if host_op.reason != LEFT_IN_FLOATS]
    # Off an NPU the count of delegates is all that is checked, unless a layer in floats frees it.
    counted = not job.canonical_target.npu and (delegates or len(unasked) == len(host_ops))
    if accepts_all or counted:
        return []
    # To accept an op that has no kernel would not help, and that is a finding of its own.
    hopeless = lacking_kernels(job, "tflite", [one.op for one in unasked]) if job.is_tflite else ()
    return [
        host_op
        for host_op in unasked
        if host_op.op not in hopeless
        if computes(host_op.op) and not any(names_op(op, host_op.op) for op in listed)
    ]


def check_limits(
    job: Job,
    performance: Performance | None,
    memory: MemoryUse | None,
    program: ProgramSummary | None,
    *,
    compiled_here: bool,
) -> Iterator[Finding]:
    for budget, kind in BUDGETS.items():
        name = budget.removeprefix("max_")
        most, figure = getattr(job.expect, budget), getattr(performance, name, None)
        if most is not None and figure is None:
            why = "memory is counted only on an Ethos-U"
            yield Finding("unsupported", f"{budget} cannot be checked: {why}")
        elif most is not None and figure and figure.value > most:
            message = f"{figure.value:,} {name} ({figure.source}) is over {budget}, {most:,}"
            if memory and program:
                way_out = what_to_try(job, kind, memory, program, compiled_here=compiled_here)
                message += f"; {way_out}"
            yield Finding("budget", message)
