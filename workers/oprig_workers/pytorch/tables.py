"""TOSA's 16-bit TABLE: it has an entry for every so many inputs, and draws lines between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.pytorch.graphs import Evaluate, Node, call
from oprig_workers.pytorch.layers import Stretch

SPACING = 128


@dataclass(frozen=True)
class Tabling:
    """Evaluates a quantized model with tables in place of these curves."""

    curves: Mapping[str, Stretch]
    otherwise: Evaluate

    def __call__(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not (curve := self.curves.get(node.name)):
            return self.otherwise(node, args, kwargs)
        steps = interpolated(node, args, kwargs, curve) - curve.grid.zero_point
        return call(node, args, kwargs).copy_(torch.tensor(steps * curve.grid.scale))


def in_steps(value: torch.Tensor, grid: Grid) -> Array:
    steps = (value.double() / grid.scale + grid.zero_point).nan_to_num(grid.zero_point)
    return steps.float().clamp(-(2.0**31), 2.0**31).numpy()


def interpolated(node: Node, args: list[Any], kwargs: dict[str, Any], curve: Stretch) -> Array:
    """In steps: a line between the entries on either side, which are rounded."""
    source, result = curve.table_input, curve.grid
    assert source is not None
    codes = (args[0].double() / source.scale + source.zero_point).round()
    below = (codes / SPACING).floor() * SPACING

    def entry(at: torch.Tensor) -> Array:
        value = call(node, [((at - source.zero_point) * source.scale).float(), *args[1:]], kwargs)
        return np.rint(in_steps(value, result)).clip(result.minimum, result.maximum)

    left, right = entry(below), entry(below + SPACING)
    return np.asarray(left + (right - left) * ((codes - below) / SPACING).float().numpy())
