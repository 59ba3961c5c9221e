"""Runs Vela's command streams for the Ethos-U55, U65 and U85 in numpy."""

from oprig_simulators.ethosu.loaded import Session, Stream, fast_scratch_used, run
from oprig_simulators.ethosu.memory import Region
from oprig_simulators.ethosu.network import Network, ScratchTensor, load, read_driver_payload

__all__ = [
    "Network",
    "Region",
    "ScratchTensor",
    "Session",
    "Stream",
    "fast_scratch_used",
    "load",
    "read_driver_payload",
    "run",
]
