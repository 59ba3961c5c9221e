"""Searches a histogram for its range once, and in numpy."""

from typing import Any
from unittest import mock

import torch
from torchao.quantization.pt2e.observer import HistogramObserver

MOST_RANGES = 256

_cumsum = torch.cumsum
_search = HistogramObserver._non_linear_param_search
_ranges: dict[tuple[Any, ...], Any] = {}


def search_range(observer: HistogramObserver) -> Any:
    """The targets of one case observe the same values, and tensors are slow to index singly."""
    bounds = (observer.min_val, observer.max_val)
    seen = (observer.histogram, *bounds)
    key = (observer.dst_nbins, *((t.dtype, t.double().numpy().tobytes()) for t in seen))
    if key not in _ranges:
        if len(_ranges) == MOST_RANGES:
            _ranges.clear()
        in_numpy = observer.histogram.dtype == torch.float32
        with mock.patch.object(torch, "cumsum", _cumsum_in_numpy if in_numpy else _cumsum):
            _ranges[key] = _search(observer)
    return tuple(bound.clone() for bound in _ranges[key])


def _cumsum_in_numpy(values: torch.Tensor, dim: int) -> Any:
    return _cumsum(values, dim).numpy()
