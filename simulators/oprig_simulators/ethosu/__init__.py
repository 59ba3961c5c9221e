"""Runs Vela's command streams for the Ethos-U55, U65 and U85 in numpy."""

from oprig_simulators.ethosu.interpreter import run
from oprig_simulators.ethosu.network import Network, Tensor, load

__all__ = ["Network", "Tensor", "load", "run"]
