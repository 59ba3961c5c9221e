"""Estimates the cycles of a command stream without running it. docs/speed.md has the method."""

from oprig_simulators.ethosu.timing.layers import LayerTiming, StreamTiming, estimate
from oprig_simulators.ethosu.timing.memories import Memory
from oprig_simulators.ethosu.timing.operations import Operation

__all__ = ["LayerTiming", "Memory", "Operation", "StreamTiming", "estimate"]
