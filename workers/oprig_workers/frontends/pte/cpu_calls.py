"""Measures the work of each instruction of a `.pte` that the CPU has to do."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from executorch.exir import schema

from oprig_workers.frontends.pte.interpreter import LISTS_OF_ROWS, Method
from oprig_workers.frontends.pte.slot import capacity_of, dtype_of
from oprig_workers.judging.op_kinds import BOUNDARIES
from oprig_workers.programs.program import CpuCall

# These read only as much of their input as they give.
PICKING = ("slice_copy", "select_copy", "index_select", "index", "gather", "embedding")
PRODUCTS = {
    "mm": 0,
    "bmm": 0,
    "addmm": 1,
    "linear": 0,
    "quantized_linear": 0,
    "quantized_batch_matmul": 0,
}


def cpu_calls(method: Method, instructions: Sequence[Any]) -> Iterator[CpuCall]:
    """Both branches of a condition count."""
    plan = method.plan
    ends = {*plan.inputs, *plan.outputs}
    for call in instructions:
        if isinstance(call, schema.DelegateCall):
            # The runtime copies each input into the scratch, and each output out of it.
            copied = sum(map(capacity_of, _tensors(plan, call.args)))
            yield CpuCall(method.delegates[call.delegate_index].backend, copied, is_delegate=True)
        elif isinstance(call, schema.KernelCall):
            kernel, tensors = method.kernel(call), _tensors(plan, call.args)
            name = kernel.partition("::")[2].partition(".")[0]
            if not tensors or kernel.startswith("executorch_prim::"):
                yield CpuCall(kernel, elements=0)
                continue
            results = _tensors(plan, call.args[-1:])
            # A pool also gives its indices.
            given = sum(map(_size, results[:1] if "pool" in name else results))
            steps = _steps(plan, name, call.args, given)
            floats = [row for row in call.args if _is_float(plan.values[row].val)]
            yield CpuCall(
                kernel,
                elements=given if steps or name in PICKING else max(given, *map(_size, tensors)),
                steps=steps,
                is_float=any(map(_is_float, tensors)),
                converts_io=name.startswith(BOUNDARIES) and not ends.isdisjoint(floats),
            )


def _tensors(plan: Any, rows: Sequence[int]) -> list[Any]:
    found = []
    for value in (plan.values[row].val for row in rows):
        items = value.items if isinstance(value, LISTS_OF_ROWS) else ()
        found += [value, *(plan.values[row].val for row in items if row >= 0)]
    return [value for value in found if isinstance(value, schema.Tensor)]


def _size(tensor: Any) -> int:
    return int(math.prod(tensor.sizes))


def _is_float(value: Any) -> bool:
    return isinstance(value, schema.Tensor) and dtype_of(value).kind not in "biu"


def _steps(plan: Any, name: str, rows: Sequence[int], given: int) -> int:
    tensors = _tensors(plan, rows)
    if "conv" in name and len(tensors) > 1 and tensors[1].sizes and given:
        flags = (plan.values[row].val for row in rows)
        is_transposed = any(isinstance(flag, schema.Bool) and flag.bool_val for flag in flags)
        # A depthwise kernel of CMSIS-NN has its channels last.
        channels = tensors[1].sizes[-1 if "depthwise" in name else 0]
        return (
            (_size(tensors[0]) if is_transposed else given) * _size(tensors[1]) // max(channels, 1)
        )
    if name in PRODUCTS and len(tensors) > 1 and tensors[PRODUCTS[name]].sizes:
        return int(given * tensors[PRODUCTS[name]].sizes[-1])
    if "pool" in name and len(rows) > 1:
        window = plan.values[rows[1]].val
        if isinstance(window, schema.IntList) and "adaptive" not in name:
            sides = [getattr(plan.values[row].val, "int_val", 1) for row in window.items]
            return int(given * math.prod(sides * 2 if len(sides) == 1 else sides))
        return _size(tensors[0])
    return 0
