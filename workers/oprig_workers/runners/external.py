"""Holds what the runners that start another program have in common."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oprig.protocol.findings import Cause
from oprig_simulators.errors import Broken, Exhausted, SimulatorError, TimedOut
from oprig_workers.messages.stop import Stop
from oprig_workers.runners.protocol import Launch
from oprig_workers.tensors.arrays import Array

CAUSES: dict[type[SimulatorError], Cause] = {
    Exhausted: "budget",
    TimedOut: "timeout",
    Broken: "lab",
}
# A tool is stopped before the supervisor would kill the toolchain, which takes long to load again.
MARGIN_S = 1.0
# ExecuTorch's firmware wants a file for every input, even one that is not a tensor.
PLACEHOLDER = bytes(8)


def time_left(launch: Launch) -> float:
    left = launch.deadline - time.monotonic() - MARGIN_S
    if left <= 0:
        raise Stop(
            "timeout", f"nothing was left of {launch.job.timeout_s:g} s (timeout_s) to run in"
        )
    return left


@contextmanager
def tool_failures() -> Iterator[None]:
    try:
        yield
    except tuple(CAUSES) as error:
        raise Stop(CAUSES[type(error)], str(error)) from None


def raw_inputs(launch: Launch) -> list[bytes]:
    """Returns each of the program's inputs as it lies in a board's memory."""
    arrays = iter(launch.inputs)
    return [
        next(arrays).transpose(port.dim_order).tobytes() if port else PLACEHOLDER
        for port in launch.program.inputs
    ]


def from_raw(launch: Launch, outputs: Sequence[bytes]) -> list[Array]:
    """Makes the program's outputs from their bytes in a board's memory."""
    ports = launch.program.outputs
    got, want = list(map(len, outputs)), [port.nbytes for port in ports]
    if got != want:
        raise Stop("lab", f"the board gave outputs of {got} bytes, but the program has {want}")
    return [
        np.frombuffer(data, port.dtype)
        .reshape([port.shape[axis] for axis in port.dim_order])
        .transpose(np.argsort(port.dim_order))
        .copy()
        for port, data in zip(ports, outputs, strict=True)
    ]
