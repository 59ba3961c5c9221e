"""Computes a call in the other form that a job's `rewrites` name.

Only the module that is compiled has these. The float reference still makes the call itself.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from oprig.job.rewrites import RewriteName
from oprig_workers.messages.stop import Stop

# A U55 or U65 has no larger stride, and no taller window.
MOST_STRIDE, MOST_WINDOW = 3, 256

Arguments = Mapping[str, Any]
Pool = Callable[[Tensor, Any, Any], Tensor]


def _refuse(rewrite: RewriteName, what: str) -> Stop:
    return Stop("invalid_job", f"the rewrite {rewrite} cannot be applied to {what}")


def _split_pool(op: str, given: Arguments, call: partial[Any]) -> Tensor:
    """Pools windows that do not overlap in several steps, each with a small stride."""
    x, flat = given["self"], op.endswith("1d")
    axes = 1 if flat else 2
    sizes = x.shape[-axes:]

    def each_axis(name: str, default: Any) -> list[int]:
        value = given.get(name) or default
        return ([*value] * axes)[:axes] if isinstance(value, list | tuple) else [value] * axes

    if op.startswith("adaptive"):
        counts = each_axis("output_size", 1)
        windows = [size // count for size, count in zip(sizes, counts, strict=True)]
        is_plain = all(size % count == 0 for size, count in zip(sizes, counts, strict=True))
    else:
        windows = each_axis("kernel_size", 1)
        strides = each_axis("stride", windows)
        counts = [(n - w) // s + 1 for n, w, s in zip(sizes, windows, strides, strict=True)]
        is_plain = all(n == 1 or s == w for n, w, s in zip(counts, windows, strides, strict=True))
        is_plain &= not any(each_axis("padding", 0)) and set(each_axis("dilation", 1)) == {1}
        is_plain &= not (given.get("ceil_mode") or given.get("divisor_override"))
    if not is_plain or x.dim() != axes + 2:
        raise _refuse("split_pool", "windows that overlap or are padded, or to no batch")
    if flat:
        x, windows, counts = x.unsqueeze(2), [1, *windows], [1, *counts]
    pool: Pool = functional.max_pool2d if op.startswith("max") else functional.avg_pool2d
    for axis, window, count in zip((2, 3), windows, counts, strict=True):
        if window * count < x.shape[axis]:
            x = x.narrow(axis, 0, window * count)
    for factors in zip_longest(*map(_small_factors, windows, counts), fillvalue=1):
        x = pool(x, factors, factors)
    x = _pool_the_rest(pool, x, *counts)
    return x.squeeze(2) if flat else x


def _small_factors(window: int, count: int) -> Iterator[int]:
    """A single window needs no stride, so it is split only until it is small enough."""
    for factor in range(MOST_STRIDE, 1, -1):
        while window % factor == 0 and (count > 1 or window >= MOST_WINDOW):
            window //= factor
            yield factor


def _pool_the_rest(pool: Pool, x: Tensor, rows: int, columns: int) -> Tensor:
    """Windows such as 5 or 7 are each given a channel, and so need no stride."""
    batch, channels, height, width = x.shape
    tall, wide = height // rows, width // columns
    if tall == wide == 1:
        return x
    if (rows == 1 or tall == 1) and (columns == 1 or wide == 1):
        return pool(x, (tall, wide), (1, 1))
    if tall > 1:
        x = pool(x.reshape(batch, channels * rows, tall, width), (tall, 1), (1, 1))
    if wide > 1:
        x = pool(x.reshape(batch, channels * rows, columns, wide), (1, wide), (1, 1))
    return x.reshape(batch, channels, rows, columns)


def _plain_cell(op: str, given: Arguments, call: partial[Any]) -> Any:
    """These are the cells' own equations, in ops that Arm's quantizer knows."""
    hidden, *memory = given["hx"] if op == "lstm_cell" else [given["hx"]]
    fed = functional.linear(given["input"], given["w_ih"], given.get("b_ih"))
    kept = functional.linear(hidden, given["w_hh"], given.get("b_hh"))
    if op == "gru_cell":
        (reset, update, new), (reset_h, update_h, new_h) = fed.chunk(3, 1), kept.chunk(3, 1)
        candidate = torch.tanh(new + torch.sigmoid(reset + reset_h) * new_h)
        return candidate + torch.sigmoid(update + update_h) * (hidden - candidate)
    if op == "lstm_cell":
        take, forget, new, give = (fed + kept).chunk(4, 1)
        cell = torch.sigmoid(forget) * memory[0] + torch.sigmoid(take) * torch.tanh(new)
        return torch.sigmoid(give) * torch.tanh(cell), cell
    return torch.tanh(fed + kept) if op == "rnn_tanh_cell" else torch.relu(fed + kept)


def _as_hardtanh(op: str, given: Arguments, call: partial[Any]) -> Tensor:
    return functional.hardtanh(given["self"], 0.0, 6.0, inplace=op.endswith("_"))


def _detach(op: str, given: Arguments, call: partial[Any]) -> Any:
    return given["self"].copy_(given["src"].detach())


def _pool_after(op: str, given: Arguments, call: partial[Any]) -> Tensor:
    return _pooled("pool_after", call())


def _pool_before(op: str, given: Arguments, call: partial[Any]) -> Any:
    first, *others = call.args
    return call.func(_pooled("pool_before", first), *others, **call.keywords)


def _pooled(rewrite: RewriteName, x: Tensor) -> Tensor:
    """A pool of one pixel changes no value, but nothing is fused across it."""
    if not x.is_floating_point():
        raise _refuse(rewrite, f"a tensor of {x.dtype}")
    if x.dim() == 4:
        return functional.max_pool2d(x, 1)
    return functional.max_pool2d(x.reshape(1, -1, 1, 1), 1).reshape(x.shape)


def in_nhwc(output: Tensor) -> Tensor:
    if output.dim() != 4:
        raise _refuse("nhwc", f"an output with {output.dim()} axes")
    return output.permute(0, 2, 3, 1)


# Each takes the op, its arguments by name, and a function that makes the call as it stands.
FORMS: dict[RewriteName, Callable[[str, Arguments, partial[Any]], Any]] = {
    "split_pool": _split_pool,
    "plain_cell": _plain_cell,
    "as_hardtanh": _as_hardtanh,
    "detach": _detach,
    "pool_after": _pool_after,
    "pool_before": _pool_before,
}
