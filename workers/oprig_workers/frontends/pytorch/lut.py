"""Emulates TOSA's 16-bit TABLE, which interpolates between evenly spaced entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oprig_workers.frontends.pytorch.graphs import Evaluate, FxNode, call
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

SPACING = 128


@dataclass(frozen=True)
class LutEmulator:
    """Evaluates a quantized model with tables in place of these curves."""

    curves: Mapping[str, QuantizedSegment]
    otherwise: Evaluate

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not (curve := self.curves.get(node.name)):
            return self.otherwise(node, args, kwargs)
        lsbs = interpolated(node, args, kwargs, curve) - curve.qparams.zero_point
        return call(node, args, kwargs).copy_(torch.tensor(lsbs * curve.qparams.scale))


def in_lsbs(value: torch.Tensor, qparams: QuantParams) -> Array:
    lsbs = value.to(torch.float64, copy=True).div_(qparams.scale).add_(qparams.zero_point).float()
    return lsbs.nan_to_num_(qparams.zero_point).clamp_(-(2.0**31), 2.0**31).numpy()


def interpolated(
    node: FxNode, args: list[Any], kwargs: dict[str, Any], curve: QuantizedSegment
) -> Array:
    """Interpolates, in LSBs, between the rounded entries on either side."""
    source, result = curve.table_input, curve.qparams
    assert source is not None
    codes = (args[0].double() / source.scale + source.zero_point).round()
    below = (codes / SPACING).floor() * SPACING

    def entry(at: torch.Tensor) -> Array:
        value = call(node, [((at - source.zero_point) * source.scale).float(), *args[1:]], kwargs)
        return np.rint(in_lsbs(value, result)).clip(result.minimum, result.maximum)

    left, right = entry(below), entry(below + SPACING)
    return np.asarray(left + (right - left) * ((codes - below) / SPACING).float().numpy())
