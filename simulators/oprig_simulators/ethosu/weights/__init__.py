"""Decodes compressed weight streams into a kernel."""

from oprig_simulators.ethosu.weights.streams import read_weights

__all__ = ["read_weights"]
