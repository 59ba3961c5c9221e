"""A job with `out`: one kernel, called with arguments that export would never let through."""

import re
from contextlib import suppress
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir.tensor import memory_format_enum, scalar_type_enum

from oprig.job.arguments import Call, Operand, TorchName, is_out
from oprig.protocol.result import Delegation
from oprig_workers import arrays, rounding
from oprig_workers.case import Case
from oprig_workers.draft import Stop
from oprig_workers.judging.expectations import check_budgets, check_delegation
from oprig_workers.judging.links import judge
from oprig_workers.judging.reference import Reference, Rounding
from oprig_workers.model import ask_pytorch, aten_op
from oprig_workers.programs import runtime
from oprig_workers.programs.kernel_call import Items, call_kernel
from oprig_workers.programs.slot import Slot
from oprig_workers.references import in_floats
from oprig_workers.runners.host import optimized_notes
from oprig_workers.work import Work

ON_THE_HOST = ("executorch", "numpy")
LISTS = {
    "int": schema.IntList,
    "float": schema.DoubleList,
    "bool": schema.BoolList,
    "Tensor": schema.TensorList,
    "Tensor?": schema.OptionalTensorList,
}


def call_directly(work: Work, case: Case) -> None:
    job, draft = work.job, work.draft
    call = job.plan.calls["op"]
    kernel = f"aten::{call.overload}"
    if job.expect.executed not in (None, "kernels") or job.runner == "none":
        raise Stop("no_runner", "a job with `out` calls a CPU kernel, and compiles nothing")
    if (runner := job.acceptable_runners[0]) not in ON_THE_HOST:
        raise Stop("no_runner", f"a job with `out` runs on the host, and cannot go to `{runner}`")
    if not runtime.has_kernel(kernel):
        raise Stop("unsupported", f"ExecuTorch's runtime has no kernel {kernel}")
    references = [Reference(expected=array) for array in case.expected or ()]
    model = None
    if not (references or job.expect.refusal):
        with work.stage("reference"):
            model, originals = ask_pytorch(job.plan, case, work.limits)
        references = [r for r in in_floats(model, originals) if r.writes is None]
    draft.runner, draft.executed = runner, "kernels"
    draft.delegation = Delegation(count=0)
    draft.findings += [*check_delegation(job, 0, []), *check_budgets(job.expect, None)]
    arguments, outs = _arguments(kernel, call, case)
    draft.notes += optimized_notes([kernel])
    with work.stage("run"):
        try:
            call_kernel(kernel, arguments)
        except runtime.Refused as refusal:
            if not job.expect.refusal:
                raise
            draft.success = f"as expected, {refusal}"
            return
    got = [out.array.copy() for out in outs]
    arrays.save(work.folder.artifacts, "output", got)
    if job.expect.refusal:
        raise Stop("accepted", f"the kernel {kernel} accepts a call that it should reject")
    with work.stage("judge"):
        judgement = judge(got, references, job.tolerance)
        if judgement.mismatches:
            # PyTorch may reject a call that the kernel takes.
            with suppress(Stop):
                model = model or ask_pytorch(job.plan, case, work.limits)[0]
                roundings = list(map(Rounding, rounding.of_model(model, case)))
                judgement = judge(got, references, job.tolerance, roundings)
        arrays.save(work.folder.artifacts, "reference", judgement.wants)
        draft.outputs = judgement.outputs
        draft.findings += judgement.findings
        draft.success = f"the kernel {kernel} gives the expected result"


def _arguments(kernel: str, call: Call, case: Case) -> tuple[list[Any], list[Slot]]:
    """The kernel's arguments as a program would hold them, and the out tensors among them."""
    tensors = case.fed | case.constants

    def convert(kind: str, value: Any) -> Any:
        if isinstance(value, Operand):
            return Slot.holding(tensors[value.location], resizable=value.tensor.resizable)
        if isinstance(value, list):
            item = re.sub(r"\[\d*\]\??$", "", kind)
            return Items(LISTS[item], [convert(item, each) for each in value])
        if kind.startswith("Tensor") and value is not None:
            raise Stop("invalid_job", f"the kernel {kernel} takes a tensor here, not {value!r}")
        return _encode(getattr(torch, value.name) if isinstance(value, TorchName) else value)

    defaults = {
        argument.name: argument.default_value for argument in aten_op(call)._schema.arguments
    }
    parameters = call.overload.parameters
    values = [convert(p.type, (defaults | call.arguments)[p.name]) for p in parameters]
    outs = [value for p, value in zip(parameters, values, strict=True) if is_out(p)]
    return [*values, outs[0] if len(outs) == 1 else Items(schema.TensorList, outs)], outs


def _encode(value: Any) -> Any:
    """A program holds dtypes and memory formats as numbers."""
    if isinstance(value, torch.dtype):
        return int(scalar_type_enum(value))
    if isinstance(value, torch.memory_format):
        return memory_format_enum(value)
    return 0 if isinstance(value, torch.layout) else value
