"""Interprets TOSA 1.0 flatbuffers in numpy."""

from oprig_simulators.tosa.graph import Graph, TensorSpec
from oprig_simulators.tosa.interpreter import run, run_samples
from oprig_simulators.tosa.reader import load, with_outputs

__all__ = ["Graph", "TensorSpec", "load", "run", "run_samples", "with_outputs"]
