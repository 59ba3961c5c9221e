"""Compute a graph in 64-bit floats with Arm's reference model."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import ml_dtypes
import numpy as np

from tools.conformance.corpus import Array
from tools.conformance.graph import Graph

# The model's Python binding cannot return 64-bit outputs.
REFERENCE_MODEL = str(distribution("tosa-tools").locate_file("bin/tosa_reference_model"))


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        description = {
            "tosa_file": "graph.tosa",
            "ifm_name": [spec.name for spec in graph.inputs],
            "ifm_file": [f"in{index}.npy" for index in range(len(graph.inputs))],
            "ofm_name": [spec.name for spec in graph.outputs],
            "ofm_file": [f"out{index}.npy" for index in range(len(graph.outputs))],
        }
        (directory / "graph.tosa").write_bytes(graph.tosa)
        (directory / "test.json").write_text(json.dumps(description))
        for file, array in zip(description["ifm_file"], inputs, strict=True):
            # The model takes this one type only as its bits.
            is_e5m2 = array.dtype == ml_dtypes.float8_e5m2
            np.save(directory / file, array.view(np.uint8) if is_e5m2 else array)
        options = ["--test_desc", str(directory / "test.json"), "--precise_mode", "1"]
        command = [REFERENCE_MODEL, *options, "--tosa_level", "NONE"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [
            np.load(directory / file).reshape(spec.shape)
            for file, spec in zip(description["ofm_file"], graph.outputs, strict=True)
        ]
