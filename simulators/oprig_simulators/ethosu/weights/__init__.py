"""From compressed weight streams to a kernel."""

from oprig_simulators.ethosu.weights.streams import read_weights

__all__ = ["read_weights"]
