"""No host has the `cortex_m::` kernels, so this runs ExecuTorch's PyTorch definitions of them."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type

from oprig_simulators import Fault, Unsupported
from oprig_workers.frontends.pte.kernel_call import Items
from oprig_workers.frontends.pte.shadow import Action, Shadow
from oprig_workers.frontends.pte.slot import Slot
from oprig_workers.programs import ties
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch

NAMESPACE = "cortex_m::"
QUANTIZE = f"{NAMESPACE}quantize_per_tensor."
VECTOR_BYTES = 16
# The module of the operators imports this package in a circle, and so cannot come first.
DEFINITIONS = "executorch.backends.cortex_m.passes"


def stand_in_notes(kernels: Sequence[str]) -> list[str]:
    used = ", ".join(dict.fromkeys(k for k in kernels if k.startswith(NAMESPACE)))
    return (
        [f"{used} ran as ExecuTorch defines them in PyTorch, not as the Cortex-M build."]
        if used
        else []
    )


def call(kernel: str, arguments: Sequence[Any], shadow: Shadow) -> None:
    """The out tensor comes twice at the end: as an argument, and as the result."""
    op, (*given, _, out) = _definition(kernel), arguments
    parameters = op._schema.arguments
    if len(given) != len(parameters):
        raise Unsupported(
            f"{kernel} with {len(given)} arguments, as this ExecuTorch's takes {len(parameters)}"
        )
    pairs = list(zip(parameters, given, strict=True))
    # Nothing has written a scratch tensor, and the definitions do not read one.
    sources = [v for p, v in pairs if isinstance(v, Slot) and not p.name.endswith("scratch")]

    def perform() -> None:
        try:
            result = to_numpy(op(*(_in_pytorch(*pair) for pair in pairs)))
        except NotImplementedError as error:
            raise Unsupported(f"this call of {kernel}: {error}") from None
        except (RuntimeError, AssertionError, ValueError, IndexError, TypeError) as error:
            raise Fault(f"the kernel {kernel} rejects the call: {error}") from None
        if result.dtype != out.dtype:
            raise Fault(f"the kernel {kernel} gives {result.dtype}, but writes to {out}")
        out.resize(result.shape)
        out.array[...] = result
        if kernel.startswith(QUANTIZE):
            _round_as_on_helium(given, out)

    shadow.run(Action(kernel, sources, [out], perform, writes_all=True))


def _round_as_on_helium(arguments: Sequence[Any], out: Slot) -> None:
    """The kernel rounds near-ties otherwise than its definition. It takes whole vectors first."""
    source, scale, zero_point, least, most, _ = arguments
    values = source.array
    in_memory = np.argsort(np.negative(values.strides), kind="stable")
    flat, codes = values.transpose(in_memory).ravel(), out.array.transpose(in_memory)
    whole = flat.size - flat.size % (VECTOR_BYTES // out.dtype.itemsize)
    with np.errstate(over="ignore", invalid="ignore"):
        parts = ties.as_helium(flat[:whole], scale), ties.as_portable(flat[whole:], scale)
    rounded = (np.concatenate(parts) + zero_point).clip(least, most).reshape(codes.shape)
    codes[...] = np.where(np.isnan(rounded), codes, rounded)


def _definition(kernel: str) -> Any:
    try:
        importlib.import_module(DEFINITIONS)
        return getattr(torch.ops.cortex_m, kernel.removeprefix(NAMESPACE).split(".")[0]).default
    except (ImportError, AttributeError) as error:
        raise Unsupported(f"{kernel}, which this ExecuTorch does not define: {error}") from None


def _in_pytorch(parameter: Any, value: Any) -> Any:
    if isinstance(value, Slot):
        return to_torch(value.array)
    if isinstance(value, Items):
        return list(value.values)
    is_dtype = str(parameter.real_type) == "ScalarType"
    return get_scalar_type(schema.ScalarType(value)) if is_dtype else value
