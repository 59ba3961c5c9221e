"""Checks whether the TOSA graph that a back end has rejected was valid."""

from typing import NamedTuple

import numpy as np

from oprig.protocol.result import FaultyStage
from oprig_simulators import Fault, SimulatorError, tosa


class Rejection(NamedTuple):
    stage: FaultyStage | None
    sentence: str
    """The sentence has a placeholder for `back_end`."""


def examine_input(graph: bytes) -> Rejection:
    """A fault of its types or shapes reads the same on any values, unlike one that they cause."""
    try:
        faults = {_fault_on(graph, fill) for fill in (0, 1)}
    except SimulatorError:
        unknown = "It stops in {back_end}, on a TOSA graph that oprig cannot check."
        return Rejection(None, f"{unknown} So no stage has been shown to be at fault.")
    if None in faults:
        return Rejection(
            "after_lowering",
            "The TOSA graph is valid, so the stage to blame is {back_end}, unless the partitioner "
            "should have kept the graph from it.",
        )
    reason = str(min(filter(None, faults))).replace("{", "{{").replace("}", "}}")
    return Rejection(
        "lowering",
        f"The TOSA graph that {{back_end}} rejects breaks the specification ({reason}), so the "
        "stage to blame is ExecuTorch's lowering.",
    )


def _fault_on(graph: bytes, fill: int) -> str | None:
    try:
        tosa.run(graph, [np.full(s.shape, fill, s.dtype) for s in tosa.load(graph).inputs])
    except Fault as fault:
        return str(fault)
    return None
