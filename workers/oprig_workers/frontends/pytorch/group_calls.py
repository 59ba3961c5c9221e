"""Calls an op for a group of samples, in the quickest way that gives each the bits it gets alone.

A sum of floats may depend on the size of its batch, so most ops are called once for each sample.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from oprig_workers.frontends.pytorch.each import Each, for_all, for_each, varies_first

# These map each element exactly, wherever it lies.
BY_ELEMENT = (
    *("quantize_per_tensor.default", "dequantize_per_tensor.default"),
    *("relu.default", "relu6.default", "hardtanh.default"),
)
# Past this, an op takes longer to compute than to set up.
MOST_BATCHED_ELEMENTS = 2**16
MOST_REMEMBERED = 4096
# Fewer values could agree by chance.
FEWEST_COMPARED = 64


def _by_matrices(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: Any = None,
    stride: Any = (1, 1),
    padding: Any = (0, 0),
    *_: Any,
) -> Any:
    """PyTorch convolves one small sample like this, and a batch otherwise."""
    return torch.ops.aten.thnn_conv2d(x, weight, weight.shape[2:], bias, stride, padding)


# Each of these ops may take all samples as one batch: itself, or in one of these other forms.
OTHER_FORMS: dict[str, list[Callable[..., Any]]] = {
    "conv1d.default": [],
    "conv2d.default": [_by_matrices],
    "batch_norm.default": [],
}


class _Batched(NamedTuple):
    form: Callable[..., Any]
    like: torch.Tensor
    """A sample's result has this dtype, shape and strides."""


_known: dict[Hashable, _Batched | None] = {}


def call_for_group(count: int, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Each:
    if op.__name__ in BY_ELEMENT:
        return for_all(count, op, args, kwargs)
    if op.__name__ in OTHER_FORMS and not kwargs and varies_first(count, args, kwargs):
        given, *rest = args
        key = op, count, *map(_without_values, [given.like, *rest])
        if key not in _known:
            if len(_known) == MOST_REMEMBERED:
                _known.clear()
            _known[key] = _find_form(count, op, given.like, rest)
        if batched := _known[key]:
            return Each.of_stack(_as_one_batch(batched.form, given, rest), batched.like)
    return for_each(count, op, args, kwargs)


def _without_values(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    return repr(value)


def _as_one_batch(form: Callable[..., Any], given: Each, rest: list[Any]) -> torch.Tensor:
    stack = given.stacked()
    result: torch.Tensor = form(stack.flatten(0, 1).contiguous(), *rest)
    return result.reshape(len(stack), -1, *result.shape[1:])


def _find_form(count: int, op: Any, like: torch.Tensor, rest: list[Any]) -> _Batched | None:
    """PyTorch picks a kernel by sizes alone, so noise shows whether the order of sums holds."""
    if like.numel() > MOST_BATCHED_ELEMENTS or not like.is_floating_point():
        return None
    seeded = torch.Generator().manual_seed(0)

    def noise_like(value: Any) -> Any:
        # It is positive, as a variance must be.
        is_tensor = isinstance(value, torch.Tensor)
        return (
            torch.empty_like(value, device="cpu").uniform_(0.1, 1, generator=seeded)
            if is_tensor
            else value
        )

    forms, rest, compared = [op, *OTHER_FORMS[op.__name__]], list(map(noise_like, rest)), 0
    while forms and compared < FEWEST_COMPARED:
        ends = [noise_like(like), noise_like(like)]
        noise, alone = Each([ends[0]] * (count - 1) + [ends[1]]), [op(x, *rest) for x in ends]
        forms = [form for form in forms if _gives(alone, form, noise, rest)]
        compared += alone[0].numel() or FEWEST_COMPARED
    return _Batched(forms[0], alone[0].to("meta")) if forms else None


def _gives(
    ends: list[torch.Tensor], form: Callable[..., Any], given: Each, rest: list[Any]
) -> bool:
    try:
        return all(map(torch.equal, ends, _as_one_batch(form, given, rest)[[0, -1]]))
    except RuntimeError:
        # It does not take these arguments, or an input without an axis for the batch.
        return False
