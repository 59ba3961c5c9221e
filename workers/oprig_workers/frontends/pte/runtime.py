"""Wraps ExecuTorch's own runtime, and tells its failures apart."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import executorch.kernels.quantized  # noqa: F401 (registers the quantize and dequantize kernels)
import torch
from executorch.runtime import Runtime

from oprig_simulators import Fault
from oprig_workers.messages import transcript

INVALID_ARGUMENT = 0x12
# The lines that only repeat that the call failed, and list its arguments.
ECHO = re.compile(r"KernelCall failed|arg \d+ with type id|There are \d+ instructions")


class Refused(Fault):
    """A kernel checked its arguments, and rejected them."""


def has_kernel(kernel: str) -> bool:
    return kernel.removesuffix(".default") in Runtime.get().operator_registry.operator_names


def load(pte: bytes, name: str) -> Callable[[Sequence[torch.Tensor | float]], list[Any]]:
    """Returns a function that executes the method."""
    program = _explained(Runtime.get().load_program, pte)
    method = _explained(program.load_method, name)

    def execute(inputs: Sequence[torch.Tensor | float], _owner: Any = program) -> list[Any]:
        return list(_explained(method.execute, inputs))

    return execute


def _explained(function: Callable[[Any], Any], argument: Any) -> Any:
    start = transcript.mark()
    try:
        return function(argument)
    except RuntimeError as error:
        log = transcript.since(start)
        reasons = [line for line in transcript.complaints(log) if not ECHO.search(line)]
        failed = re.search(r"KernelCall failed .* in operator (\S+): (0x[0-9a-f]+)", log)
        message = "; ".join(reasons) or str(error)
        if failed is None:
            raise Fault(f"the ExecuTorch runtime fails: {message}") from None
        if int(failed[2], 16) == INVALID_ARGUMENT:
            raise Refused(f"the kernel {failed[1]} rejects the call: {message}") from None
        raise Fault(f"the kernel {failed[1]} fails with error {failed[2]}: {message}") from None
