"""The simulators execute what the compilers produced. They take bytes and arrays, and give
arrays."""

from oprig_simulators.errors import Corrupt, Fault, MemoryFault, SimulatorError, Unsupported

__all__ = ["Corrupt", "Fault", "MemoryFault", "SimulatorError", "Unsupported"]
