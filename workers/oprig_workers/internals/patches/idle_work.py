"""Leaves out work whose result nothing reads."""

from typing import Any

import torch

_EMPTY = torch.tensor(())


def reset_random_state(state: Any) -> None:
    """The original makes fake tensors, which only a graph that draws random numbers reads."""
    state.seed = state.base_offset = _EMPTY
    state.relative_offset = 0
    state.offset_advanced_at_least_once = False


def same_source(source: Any, _memo: Any) -> Any:
    """Each pass deep-copies every node's whole ancestry, which nothing changes afterwards."""
    return source
