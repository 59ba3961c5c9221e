"""Measures how far the rounding of floats can move an output where a sum cancels.

The model is evaluated again with its values perturbed by a few ULPs. An element that then
moves by far more than its own ULPs is what is left of much larger terms.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from oprig_workers.frontends.pytorch.model import Evaluation, JobModule, aten_op, evaluate
from oprig_workers.judging.defaults import MAX_DEFAULT_ATOL
from oprig_workers.judging.noise import distance
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch, torch_dtype

Change = Callable[[Any], Any]
Changes = tuple[Change, Change | None]
"""One function changes each tensor that a model is given, and one each that a node makes."""

TRIALS = 3
NOISE_TRIALS = 24
# A long sum is off by several ULPs. The narrow floats are summed in float32.
PERTURBATION_ULPS = 16
# The trials are a sample, so the worst case lies further out than any of them.
MARGIN = 4
# An element cancels if it moves this many times as far as a nudge of its own would take it.
CANCELS = 8


def of_model(model: JobModule, job_data: JobData) -> list[float]:
    """Returns a distance for each of the model's results, and then for each of its writes."""
    ulp_sizes = [0.0]

    def measure(tensor: torch.Tensor) -> torch.Tensor:
        ulp_sizes.append(_ulps(tensor))
        return tensor

    plain = _evaluate(model, job_data, measure, measure)
    # In float64, the reference shows what it has itself lost inside an op.
    changes = [
        (torch.Tensor.double, None),
        *[(_nudger(torch.float32), _nudger(torch.half))] * TRIALS,
    ]
    return _cancelled(plain, _trials(model, job_data, changes), max(ulp_sizes))


def spread(model: JobModule, job_data: JobData) -> list[Array]:
    """Says how far each element may move, also across the edge of a `floor` or a comparison."""
    plain = evaluate(model, job_data)
    furthest: list[Array] = [np.zeros(output.shape) for output in plain]
    for trial in _trials(model, job_data, [(torch.clone, _nudger(torch.half))] * NOISE_TRIALS):
        furthest = list(map(np.maximum, furthest, map(distance, trial, plain)))
    return [MARGIN * moved for moved in furthest]


def _trials(
    model: JobModule, job_data: JobData, changes: Iterable[Changes]
) -> Iterator[list[Array]]:
    for given, made in changes:
        # An op may insist on a dtype, or on a matrix that is exactly symmetric.
        with suppress(RuntimeError):
            yield _evaluate(model, job_data, given, made)


def _nudger(least: torch.dtype) -> Change:
    """Nudges by last places of a tensor's own dtype, or of `least` where that is finer."""
    random = torch.Generator().manual_seed(least.itemsize)
    return lambda tensor: _nudged(tensor, _share(max(tensor.dtype, least, key=_bytes)), random)


def _bytes(dtype: torch.dtype) -> int:
    return dtype.itemsize


def of_program(
    run: Callable[[list[Array]], list[Array]], inputs: Sequence[Array], plain: Sequence[Array]
) -> list[float]:
    """Without a model, the program itself is run on nudged inputs."""
    random, tensors = torch.Generator().manual_seed(0), list(map(to_torch, inputs))
    share = _share(torch.float32)
    nudged = ([to_numpy(_nudged(t, share, random)) for t in tensors] for _ in range(TRIALS))
    return _cancelled(plain, map(run, nudged), max(map(_ulps, tensors), default=0.0))


def _evaluate(
    model: JobModule, job_data: JobData, given: Change, made: Change | None
) -> list[Array]:
    def change(value: Any, how: Change) -> Any:
        return how(value) if _is_wide_float(value) else value

    tensors = {
        at: change(to_torch(a), given) for at, a in (job_data.fed | job_data.constants).items()
    }
    evaluation = Evaluation(tensors)
    for name, call in model.plan.calls.items():
        result = evaluation.step(name, call)
        if made and not any(returned.alias_info for returned in aten_op(call)._schema.returns):
            evaluation.results[name] = tree_map(lambda leaf: change(leaf, made), result)
    written = [tensors[write.at] for write in model.writes]
    return [to_numpy(tensor) for tensor in tree_leaves([evaluation.outputs(model.plan), written])]


def _cancelled(
    plain: Sequence[Array], trials: Iterable[list[Array]], ulp_sizes: float
) -> list[float]:
    furthest = [0.0] * len(plain)
    for trial in trials:
        furthest = list(map(max, furthest, map(_movement, trial, plain)))
    return [min(MARGIN * moved, _most(ulp_sizes)) for moved in furthest]


def _most(ulp_sizes: float) -> float:
    """A nudge across the edge of a `floor` moves an output by a unit, which is no rounding."""
    return max(MAX_DEFAULT_ATOL, MARGIN * ulp_sizes)


def _movement(trial: Array, plain: Array) -> float:
    if trial.shape != plain.shape or plain.dtype.kind in "biuc":
        return 0.0
    want = plain.astype(np.float64)
    with np.errstate(all="ignore"):
        moved = np.abs(trial.astype(np.float64) - want)
        cancels = moved > CANCELS * _share(torch_dtype(plain.dtype)) * np.abs(want)
    return float(moved.max(where=cancels & np.isfinite(moved), initial=0))


def _is_wide_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize > 1


def _share(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps * (PERTURBATION_ULPS if dtype.itemsize >= 4 else 1)


def _ulps(tensor: torch.Tensor) -> float:
    if not (_is_wide_float(tensor) and tensor.numel()):
        return 0.0
    return _share(tensor.dtype) * float(tensor.abs().nan_to_num(0, 0).max())


def _nudged(tensor: torch.Tensor, share: float, random: torch.Generator) -> torch.Tensor:
    if not _is_wide_float(tensor):
        return tensor
    signs = torch.randint(0, 2, tensor.shape, generator=random, dtype=torch.int8) * 2 - 1
    # Into a tensor of the same strides, which a later view counts on.
    return torch.empty_like(tensor).copy_(tensor.double() * (1 + share * signs.double()))
