"""Says which jobs hold a user's model, and what oprig calibrates one on."""

import re
from collections.abc import Mapping
from typing import Any

from oprig.job.schema import Job
from oprig.protocol.result import CalibratedOn

AS_TORCH_PRINTS_IT = re.compile(r"\w+\.\w+\.\w+")
# The other sources give each calibration sample values of its own.
FIXED_SOURCES = ("data", "arange", "fill", "blob")


def is_captured(job: Mapping[str, Any]) -> bool:
    """Guesses from how its graph is written whether it came from a module or a `.pt2`.

    Capture lists the outputs, uploads the tensors, and names every op in full.
    """
    nodes = _objects(job.get("graph"))
    if any(node.get("module") for node in nodes):
        return True
    uploaded = any("blob" in tensor for tensor in _objects(job.get("inputs")))
    in_full = all(AS_TORCH_PRINTS_IT.fullmatch(str(node.get("op"))) for node in nodes)
    return bool(nodes and job.get("outputs") and uploaded and in_full)


def _objects(value: Any) -> list[dict[str, Any]]:
    """A stored job may be damaged."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def has_weights(job: Job) -> bool:
    return any(operand.tensor.constant for operand in job.plan.operands)


def calibrated_on(job: Job) -> CalibratedOn | None:
    """Goes by the job alone, before it has run. Only a worker sees the tensors' values."""
    if job.program or not job.quantization:
        return None
    if not job.plan.calibration:
        return "samples" if job.samples and job.samples.count > 1 else "input"
    inputs = {operand.location: operand.tensor for operand in job.plan.operands}
    same = all(
        tensor == inputs[at] and tensor.source in FIXED_SOURCES
        for sample in job.plan.calibration
        for at, tensor in sample.items()
    )
    return "input" if same and not job.samples else "calibration"
