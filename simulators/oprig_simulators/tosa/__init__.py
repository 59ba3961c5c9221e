"""A numpy interpreter for TOSA 1.0 flatbuffers."""

from oprig_simulators.tosa.graph import Graph, TensorSpec
from oprig_simulators.tosa.interpreter import run
from oprig_simulators.tosa.reader import load

__all__ = ["Graph", "TensorSpec", "load", "run"]
