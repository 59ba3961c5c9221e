"""Simulators that execute what the compilers produced: bytes and arrays in, arrays out."""

from oprig_simulators.errors import Corrupt, Fault, SimulatorError, Unsupported

__all__ = ["Corrupt", "Fault", "SimulatorError", "Unsupported"]
