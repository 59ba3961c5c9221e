"""Runs a whole program on ExecuTorch's own runtime."""

from functools import partial
from typing import Any

from executorch.exir import schema

from oprig_workers.frontends.pte import cortex_m, runtime
from oprig_workers.frontends.pte.interpreter import READERS
from oprig_workers.frontends.pte.reading import PteProgram
from oprig_workers.frontends.pte.slot import Slot
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import SampleBySample
from oprig_workers.runners.simulated import NUMPY, check_reads
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch

# For these, the wheel's runtime has a vectorized kernel in place of the portable one.
# The list is that of ExecuTorch's kernels/optimized/optimized.yaml.
OPTIMIZED = (
    "_fft_c2r.out", "_fft_r2c.out", "_log_softmax.out", "add.out", "add.Scalar_out", "bmm.out",
    "div.out", "div.Scalar_out", "elu.out", "exp.out", "gelu.out", "grid_sampler_2d.out",
    "le.Scalar_out", "le.Tensor_out", "linear.out", "mm.out", "mul.out", "mul.Scalar_out",
    "native_layer_norm.out", "sub.out", "sub.Scalar_out", "sum.IntList_out", "where.self_out",
)  # fmt: skip


def optimized_notes(kernels: list[str]) -> list[str]:
    used = [k for k in dict.fromkeys(kernels) if k.removeprefix("aten::") in OPTIMIZED]
    return [
        f"{kernel} ran as the wheel's optimized kernel, not the portable one." for kernel in used
    ]


def open_on_host(launch: Launch) -> RunnerSession:
    program, numpy = launch.program, NUMPY.open(launch)
    assert isinstance(program, PteProgram)
    if any(kernel.startswith(cortex_m.NAMESPACE) for kernel in program.kernels):
        # The runtime refuses a whole method for one kernel that it lacks.
        return numpy

    def run(method: Any, inputs: list[Array]) -> Execution:
        outputs = list(map(to_numpy, method(_arguments(program, inputs))))
        # The host's runtime starts with its memory zeroed, which a board's does not.
        unwritten = check_reads(numpy, inputs)
        return Execution(outputs, notes=optimized_notes(program.kernels) + unwritten)

    return SampleBySample(lambda: partial(run, runtime.load(program.data, program.plan.name)))


def _arguments(program: PteProgram, inputs: list[Array]) -> list[Any]:
    arguments, arrays = [], iter(inputs)
    for spec in (program.plan.values[row].val for row in program.plan.inputs):
        if isinstance(spec, schema.Tensor):
            # The runtime copies bytes, so they must be in the program's dim order.
            slot, array = Slot.on_its_own(spec), next(arrays)
            slot.resize(array.shape)
            slot.array[...] = array
            arguments.append(to_torch(slot.array))
        else:
            arguments.append(READERS[type(spec)](spec))
    return arguments
