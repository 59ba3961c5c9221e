"""Finds PyTorch's composite ops once."""

import functools

import torch
from torch._export.utils import _collect_all_valid_cia_ops
from torch._ops import OperatorBase


@functools.lru_cache(maxsize=1)
def _composite_ops_among(ops_seen: int) -> frozenset[OperatorBase]:
    return frozenset(_collect_all_valid_cia_ops())


def composite_ops() -> set[OperatorBase]:
    """The original walks every op namespace, five times a job. They only ever grow."""
    ops_seen = sum(len(getattr(torch.ops, namespace)._dir) for namespace in torch.ops._dir)
    return set(_composite_ops_among(ops_seen))
