"""Runs an ExecuTorch program on a Corstone FVP, Arm's model of a whole board."""

from oprig_simulators.corstone.boards import BOARDS, Board
from oprig_simulators.corstone.command import MOST_INPUTS
from oprig_simulators.corstone.firmware import Firmware
from oprig_simulators.corstone.installation import Installation, Rig, find
from oprig_simulators.corstone.simulation import Outcome, run
from oprig_simulators.corstone.uart import Counters, MissingKernel

__all__ = [
    "BOARDS",
    "MOST_INPUTS",
    "Board",
    "Counters",
    "Firmware",
    "Installation",
    "MissingKernel",
    "Outcome",
    "Rig",
    "find",
    "run",
]
