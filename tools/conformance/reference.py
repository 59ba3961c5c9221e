"""What Arm's reference model makes of a graph and its inputs, remembered on disk."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
import tosa_reference_model
from tosa_reference_model import GraphStatus

from tools.conformance.corpus import Array, raw_bytes, write_whole
from tools.conformance.graph import Graph, is_float
from tools.conformance.isolation import Lost, isolated

Status = Literal["valid", "unpredictable", "rejected", "lost"]

STATUSES: dict[GraphStatus, Status] = {
    GraphStatus.TOSA_VALID: "valid",
    GraphStatus.TOSA_UNPREDICTABLE: "unpredictable",
    GraphStatus.TOSA_ERROR: "rejected",
}
VERSION = version("tosa-tools")
CPU_S = 45
# A loop may never end on random inputs.
LOOP_CPU_S = 1


@dataclass(frozen=True)
class Answer:
    status: Status
    outputs: Sequence[Array] = ()


def run(graph: Graph, inputs: Sequence[Array]) -> Answer:
    """Run in this process, which a bad index can crash."""
    # Otherwise the model attaches gdb to itself at every error.
    os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"
    # The binding takes bfloat16 and 8-bit floats only as their bits.
    bits = [x.view(f"u{x.itemsize}") if is_float(x.dtype) else x for x in inputs]
    try:
        outputs, status = tosa_reference_model.run(graph.tosa, bits)
    except (ValueError, RuntimeError):
        return Answer("rejected")
    if status != GraphStatus.TOSA_VALID:
        return Answer(STATUSES[status])
    return Answer("valid", [spec.view(y) for spec, y in zip(graph.outputs, outputs, strict=True)])


def answers(
    graph: Graph, trials: Mapping[str, Sequence[Array]], directory: Path
) -> dict[str, Answer]:
    paths = {name: directory / "reference" / _key(graph, x) for name, x in trials.items()}
    missing = [name for name, path in paths.items() if not path.exists()]
    for name, answer in isolated(
        lambda name: run(graph, trials[name]),
        missing,
        cpu_s=LOOP_CPU_S if "WHILE_LOOP" in graph.operators else CPU_S,
        # The model logs a failed REQUIRE once for every element.
        log=Path(os.devnull),
    ):
        _save(paths[name], Answer("lost") if isinstance(answer, Lost) else answer)
    return {name: _load(path, graph) for name, path in paths.items()}


def _key(graph: Graph, inputs: Sequence[Array]) -> str:
    digest = hashlib.sha256(VERSION.encode() + graph.tosa)
    for array in inputs:
        digest.update(array.tobytes())
    return f"{digest.hexdigest()[:24]}.npz"


def _save(path: Path, answer: Answer) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, *map(raw_bytes, answer.outputs), status=answer.status)
    write_whole(path, buffer.getvalue())


def _load(path: Path, graph: Graph) -> Answer:
    with np.load(path) as archive:
        status = archive["status"].item()
        specs = graph.outputs if status == "valid" else []
        return Answer(status, [spec.view(archive[f"arr_{i}"]) for i, spec in enumerate(specs)])
