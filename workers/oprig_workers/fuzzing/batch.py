"""Does a job with `draw`. Its graphs are steered toward what no job has covered yet."""

import json
import random
import warnings
from pathlib import Path
from typing import Any

from oprig.diagnosis.patterns import contains, features, pattern_of
from oprig.job.draw import DRAWN, Draw, GraphPattern
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_workers.frontends.pytorch.model import build_and_run_eager
from oprig_workers.frontends.pytorch.node_values import values_of
from oprig_workers.fuzzing.blocks import draw_network
from oprig_workers.fuzzing.graphs import grow
from oprig_workers.fuzzing.op_pool import weights
from oprig_workers.fuzzing.profiles import PROFILES
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.tensors.job_data import JobData, load_job_data
from oprig_workers.tensors.torch_arrays import to_torch

CANDIDATES = 2
# A known fault's neighbours may be other faults, so a few are let through.
LET_THROUGH = 0.1
SCHEMES = {"int8": 45, "16a8w": 40, "by layer": 15}
MEMORY_MODES = {
    "ethos-u55": ("Sram_Only", "Shared_Sram"),
    "ethos-u65": ("Sram_Only", "Shared_Sram", "Dedicated_Sram"),
    "ethos-u85": ("Shared_Sram", "Dedicated_Sram", "Dedicated_Sram_384KB"),
}
# Vela stripes and cascades layers only to save memory. The last leaves it at ease.
SHORT_OF_MEMORY: tuple[dict[str, Any], ...] = (
    *[{"optimise": "Size"}] * 3,
    *({"arena_cache_size": kib * 1024} for kib in (32, 96)),
    {},
)


def draw_graphs(job: Job, folder: Path) -> PartialResult:
    draw = job.draw
    assert draw is not None
    by_op, tried, drawn = weights(draw), set(draw.tried), []
    for number in range(draw.first, draw.first + draw.count):
        rng = random.Random(f"{draw.seed}/{number}/{job.seed}")
        with warnings.catch_warnings(action="ignore"):
            candidates = [_candidate(job, draw, number, rng, by_op) for _ in range(CANDIDATES)]
        fields, pattern = max(
            candidates, key=lambda one: len(features(one[1]) - tried) / len(one[1])
        )
        tried |= features(pattern)
        drawn.append({"job": fields, "form": [part.to_json() for part in pattern]})
    (folder / DRAWN).write_text(json.dumps(drawn))
    return PartialResult(success=f"drew {draw.count} graphs that PyTorch accepts, and tested none")


def _candidate(
    job: Job, draw: Draw, number: int, rng: random.Random, by_op: dict[str, float]
) -> tuple[dict[str, Any], GraphPattern]:
    target = job.canonical_target
    in_floats = job.quantize is False or target.family == "portable"
    in_floats |= job.quantize is None and not target.integer_only and number % 2 == 1
    # Each profile has graphs in floats too.
    profile = PROFILES[number // 2 % 2]
    while True:
        fields = draw_network(rng) if draw.blocks else grow(rng, profile, by_op)
        fields["target"] = job.target
        fields["quantize"] = not in_floats and _quantize(rng, draw, fields["graph"])
        if target.npu and (options := _options(rng, target.npu.name, draw)):
            fields["options"] = options
        graph = Job.parse(fields)
        job_data = load_job_data(graph, Path())
        if not _runs_as_a_module(graph, job_data):
            continue
        pattern = pattern_of(graph, values_of(graph, job_data))
        if not any(contains(pattern, known) for known in draw.avoid) or rng.random() < LET_THROUGH:
            return fields, pattern


def _runs_as_a_module(graph: Job, job_data: JobData) -> bool:
    """Autograd rejects some calls on a trained parameter, as it would in a user's model."""
    try:
        build_and_run_eager(graph.plan, job_data, Limits())[0](*map(to_torch, job_data.inputs))
    except (Stop, RuntimeError):
        return False
    return True


def _quantize(rng: random.Random, draw: Draw, nodes: list[dict[str, Any]]) -> dict[str, Any]:
    scheme = draw.scheme or rng.choices(list(SCHEMES), list(SCHEMES.values()))[0]
    settings: dict[str, Any] = {"scheme": scheme}
    if scheme == "by layer":
        usual, other = rng.sample(["int8", "16a8w"], 2)
        layer = {f"${rng.choice(nodes)['name']}": rng.choice([other, other, False])}
        settings = {"scheme": usual} | ({"layers": layer} if nodes[1:] else {})
    if rng.random() < 0.1:
        settings["per_channel"] = False
    return settings


def _options(rng: random.Random, npu: str, draw: Draw) -> dict[str, Any]:
    mode: dict[str, Any] = (
        {"memory_mode": rng.choice(MEMORY_MODES[npu])} if rng.random() < 0.3 else {}
    )
    if draw.blocks:
        return mode | rng.choice(SHORT_OF_MEMORY)
    return mode | ({"optimise": "Size"} if rng.random() < 0.1 else {})
