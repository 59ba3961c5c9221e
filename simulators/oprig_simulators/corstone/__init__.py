"""Runs an ExecuTorch program on a Corstone FVP, Arm's model of a whole board."""

from oprig_simulators.corstone.boards import BOARDS, CorstoneBoard
from oprig_simulators.corstone.command import MOST_INPUTS
from oprig_simulators.corstone.firmware import Firmware
from oprig_simulators.corstone.installation import FvpSetup, Installation, find
from oprig_simulators.corstone.simulation import FvpOutcome, run
from oprig_simulators.corstone.uart import Counters, MissingKernel

__all__ = [
    "BOARDS",
    "MOST_INPUTS",
    "CorstoneBoard",
    "Counters",
    "Firmware",
    "FvpOutcome",
    "FvpSetup",
    "Installation",
    "MissingKernel",
    "find",
    "run",
]
