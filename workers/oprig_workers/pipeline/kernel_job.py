"""A job with `out` calls one kernel, with arguments that export would never let through."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir.tensor import memory_format_enum, scalar_type_enum

from oprig.job.arguments import Call, Operand, TorchName, is_out
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.protocol.result import Delegation
from oprig_workers.frontends.preparation import prepare_inputs
from oprig_workers.frontends.pte import runtime
from oprig_workers.frontends.pte.kernel_call import Items, call_kernel
from oprig_workers.frontends.pte.slot import Slot
from oprig_workers.frontends.pytorch import rounding
from oprig_workers.frontends.pytorch.model import aten_op, build_and_run_eager
from oprig_workers.judging.expectations import check_delegation, check_limits
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.reference import Reference, Sample, SampleReferences, on_demand
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.runners.host_session import optimized_notes
from oprig_workers.tensors import arrays
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData

ON_THE_HOST = ("executorch", "numpy")
LISTS = {
    "int": schema.IntList,
    "float": schema.DoubleList,
    "bool": schema.BoolList,
    "Tensor": schema.TensorList,
    "Tensor?": schema.OptionalTensorList,
}


@dataclass(frozen=True)
class KernelCall:
    job: Job
    job_data: JobData
    kernel: str
    references: list[Reference]
    arguments: list[Any]
    outs: list[Slot]

    @property
    def found(self) -> PartialResult:
        job = self.job
        return PartialResult(
            runner=job.acceptable_runners[0],
            executed="kernels",
            delegation=Delegation(count=0),
            findings=[
                *check_delegation(job, 0, []),
                *check_limits(job, None, None, None, compiled_here=False),
            ],
            notes=optimized_notes([self.kernel]),
        )


def execute_kernel_job(job: Job, context: JobContext, builder: ResultBuilder) -> None:
    job_data = prepare_inputs(job, context, builder.stage)
    with builder.stage("reference"):
        call = _plan(job, job_data, context.limits)
    builder.add(call.found)
    with builder.stage("run"):
        outcome = _run(call)
    with builder.stage("judge"):
        builder.add(_judge(call, outcome, context))


def _plan(job: Job, job_data: JobData, limits: Limits) -> KernelCall:
    call = job.plan.calls["op"]
    kernel = f"aten::{call.overload}"
    if job.expect.executed not in (None, "kernels") or job.runner == "none":
        raise Stop("no_runner", "a job with `out` calls a CPU kernel, and compiles nothing")
    if (runner := job.acceptable_runners[0]) not in ON_THE_HOST:
        raise Stop("no_runner", f"a job with `out` runs on the host, and cannot go to `{runner}`")
    if not runtime.has_kernel(kernel):
        raise Stop("unsupported", f"ExecuTorch's runtime has no kernel {kernel}")
    references = [Reference(expected=array) for array in job_data.expected or ()]
    if not (references or job.expect.refusal):
        model, results = build_and_run_eager(job.plan, job_data, limits)
        references = list(map(Reference, results[: len(results) - len(model.writes)]))
    return KernelCall(job, job_data, kernel, references, *_arguments(kernel, call, job_data))


def _run(call: KernelCall) -> list[Array] | runtime.Refused:
    """Returns the out tensors, or the refusal that the job expects."""
    try:
        call_kernel(call.kernel, call.arguments)
    except runtime.Refused as refusal:
        if not call.job.expect.refusal:
            raise
        return refusal
    return [out.array.copy() for out in call.outs]


def _judge(
    call: KernelCall, got: list[Array] | runtime.Refused, context: JobContext
) -> PartialResult:
    job = call.job
    if isinstance(got, runtime.Refused):
        return PartialResult(success=f"as expected, {got}")
    arrays.save(context.folder.artifacts, "output", got)
    if job.expect.refusal:
        raise Stop("accepted", f"the kernel {call.kernel} accepts a call that it should reject")

    def cancelling() -> list[float]:
        # PyTorch may reject a call that the kernel takes.
        with suppress(Stop):
            return rounding.of_model(
                build_and_run_eager(job.plan, call.job_data, context.limits)[0], call.job_data
            )
        return [0.0] * len(got)

    moved = on_demand(cancelling, len(call.references))
    references = [replace(one, rounding=r) for one, r in zip(call.references, moved, strict=True)]
    (judge := Judge(job, Quality(job, None))).add([Sample([], got, SampleReferences(references))])
    arrays.save(context.folder.artifacts, "reference", [check.want for check in judge.worst.checks])
    success = f"the kernel {call.kernel} gives the expected result"
    return judge.found(finished=True) + PartialResult(success=success)


def _arguments(kernel: str, call: Call, job_data: JobData) -> tuple[list[Any], list[Slot]]:
    """Returns the kernel's arguments as a program would hold them, and its out tensors."""
    tensors = job_data.fed | job_data.constants

    def convert(kind: str, value: Any) -> Any:
        if isinstance(value, Operand):
            return Slot.of_array(tensors[value.location], resizable=value.tensor.resizable)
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
