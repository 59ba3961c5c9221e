"""The quantized model, evaluated so that each layer gets the inputs that the device had.

The device and PyTorch round a few values differently, and every later layer spreads that. So where
the device's tensor is within what its layer allows, the reference takes it over. A layer that the
lowering has fused away has no such tensor. Each way in which it may have been rounded is then
carried on to the next layer, which is judged against all of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.twins import FROM_THE_CPU, Allowed, Trace, nearest_layout
from oprig_workers.pytorch.graphs import DEQUANTIZE, Node, call
from oprig_workers.pytorch.layers import Stretch
from oprig_workers.pytorch.tables import in_steps, interpolated

# In steps. A value that is this near to its grid was only moved, and not computed.
ON_GRID = 0.02
# Beyond this many unseen roundings in a row, their spread could hide a fault.
MOST_UNSEEN = 4
WAYS = 6


@dataclass(frozen=True)
class Ways:
    """A value in each way that unseen roundings may have left it. The first is the reference's."""

    values: list[Any]
    unseen: tuple[Stretch, ...]
    depth: int


@dataclass(frozen=True)
class Sighting:
    """What became of one stretch of the graph on the device."""

    key: str
    """The name of its quantize node."""
    stretch: Stretch
    snr_db: float | None
    steps: int | None = None
    """How far its twin is from the reference. None where it has no twin."""
    misses: int = 0
    bias: Bias = field(default_factory=Bias)
    unseen: tuple[Stretch, ...] = ()
    """The stretches without a twin that were judged with it."""

    @property
    def wrong(self) -> bool:
        return bool(self.misses or self.bias.steady())


@dataclass
class Follower:
    stretches: Mapping[str, Stretch]
    trace: Trace
    floats: Mapping[str, Array]
    """The float model's result of each node that a quantize node reads."""
    past_faults: bool
    """Take over a wrong tensor too, so that the layers after it can still be judged."""
    sightings: list[Sighting] = field(default_factory=list)
    coarseness: dict[str, float] = field(default_factory=dict)
    """By each curve that the device has a table for: how many steps that is from the curve."""
    _lines: dict[str, list[Array]] = field(default_factory=dict)
    _lost: bool = False

    def __post_init__(self) -> None:
        self.curves = {s.nodes[0].name: s for s in self.stretches.values() if s.table_input}
        self._random = np.random.default_rng(0)

    def __call__(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._lost:
            return _each_way(node, *_firsts((args, kwargs)))
        if node.name in self.stretches:
            return self._quantize(node, args)
        if curve := self.curves.get(node.name):
            self._lines[node.name] = [
                interpolated(node, [value, *args[1:]], kwargs, curve) for value in _all(args[0])
            ]
        return _each_way(node, args, kwargs)

    def _quantize(self, node: Node, args: list[Any]) -> Any:
        stretch, given = self.stretches[node.name], args[0]
        grid, earlier = stretch.grid, given if isinstance(given, Ways) else Ways([given], (), 0)
        own = call(node, [earlier.values[0], *args[1:]], {})
        reals = [in_steps(value, grid) for value in earlier.values]
        certain = len(reals) == 1
        if not own.numel() or any(real.shape != own.shape for real in reals):
            return own
        rounds = _rounds(reals[0], grid)
        if certain and not (rounds or stretch.computing):
            return own
        ends = [real.clip(grid.minimum, grid.maximum) for real in reals]
        lines = self._lines.pop(node.uses[0], [])
        if tabled := bool(lines) and node.uses[0] in self.trace:
            self.coarseness[node.uses[0]] = float(np.abs(lines[0] - ends[0]).max())
        ends += lines
        exact = certain and stretch.is_sum and grid.is_8_bit
        allowed = Allowed(own.numpy(), np.min(ends, axis=0), np.max(ends, axis=0), grid, exact)
        twin = self._find_twin(stretch, earlier.unseen, allowed)
        sighting = self._sight(node, stretch, earlier.unseen, allowed, twin)
        if twin is not None:
            self._lost = sighting.wrong and not self.past_faults
            return own if self._lost else torch.empty_like(own).copy_(torch.tensor(twin))
        rounds |= tabled
        depth = earlier.depth + rounds
        # An input is quantized by the same arithmetic on both sides.
        if depth > MOST_UNSEEN or (certain and not rounds) or stretch.is_given:
            return own
        ways = self._roundings(own, lines if tabled else reals, grid)
        return Ways(ways, (*earlier.unseen, stretch), depth)

    def _find_twin(
        self, stretch: Stretch, unseen: tuple[Stretch, ...], allowed: Allowed
    ) -> Array | None:
        """The best tensor that the layer allows, or else the layer's own, which is then wrong."""
        mine = self.trace.like(allowed.own, [node.name for node in stretch.nodes])
        # The lowering may move a layer past the copies after it, or leave it to the CPU.
        others = [node.name for earlier in unseen for node in earlier.nodes] + [FROM_THE_CPU]
        wide = allowed.own.astype(np.int32)
        computed = [tensor for tensor in mine if tensor.computed]
        for tensors in (
            computed[::-1],
            mine,
            [] if computed else self.trace.like(allowed.own, others),
        ):
            views = (nearest_layout(tensor.values, allowed.own) for tensor in tensors)
            if fitting := [view for view in views if not allowed.misses(view)]:
                return min(fitting, key=lambda view: np.abs(view - wide).sum())
        if not computed or allowed.holds_in_some_order(computed[-1].values):
            return None
        return nearest_layout(computed[-1].values, allowed.own)

    def _sight(
        self,
        node: Node,
        stretch: Stretch,
        unseen: tuple[Stretch, ...],
        allowed: Allowed,
        twin: Array | None,
    ) -> Sighting:
        codes = allowed.own if twin is None else twin
        snr_db = _snr_db(self.floats.get(node.uses[0]), codes, stretch.grid)
        sighting = Sighting(node.name, stretch, snr_db)
        if twin is not None:
            steps = int(np.abs(twin - allowed.own.astype(np.int32)).max())
            misses, bias = allowed.misses(twin), allowed.bias(twin)
            sighting = replace(sighting, steps=steps, misses=misses, bias=bias, unseen=unseen)
        self.sightings.append(sighting)
        return sighting

    def _roundings(self, own: torch.Tensor, reals: list[Array], grid: Grid) -> list[torch.Tensor]:
        """As the reference rounds; not at all, as in a fused rescale; down; up; and at random."""
        _, fused, *rest = reals * WAYS if len(reals) == 1 else reals
        shifts = [
            ON_GRID,
            1 - ON_GRID,
            *self._random.uniform(ON_GRID, 1 - ON_GRID, (2, *own.shape)),
        ]
        rounded = [np.floor(real + shift) for real, shift in zip(rest, shifts, strict=True)]
        ways = [own.numpy(), fused, *(way.clip(grid.minimum, grid.maximum) for way in rounded)]
        like = torch.empty_like(own, dtype=torch.float32)
        return [like.clone().copy_(torch.tensor(way)) for way in ways]


def _each_way(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
    split = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Ways)]
    if not split:
        return call(node, args, kwargs)
    if node.mutates and not isinstance(args[0], Ways):
        # State has one value.
        return call(node, *_firsts((args, kwargs)))
    how = _dequantize if node.op == DEQUANTIZE else call
    values = [how(node, *_way(number, (args, kwargs))) for number in range(WAYS)]
    unseen = {id(stretch): stretch for ways in split for stretch in ways.unseen}
    return Ways(values, tuple(unseen.values()), max(ways.depth for ways in split))


def _way(number: int, arguments: Any) -> Any:
    return tree_map_only(Ways, lambda ways: ways.values[number], arguments)


def _firsts(arguments: Any) -> Any:
    return _way(0, arguments)


def _all(value: Any) -> list[Any]:
    return value.values if isinstance(value, Ways) else [value]


def _dequantize(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """For steps that need not be whole."""
    steps, scale, zero_point = args[:3]
    return ((steps - zero_point) * scale).to(kwargs.get("out_dtype") or torch.float32)


def _rounds(real: Array, grid: Grid) -> bool:
    return bool((np.abs(real - np.rint(real).clip(grid.minimum, grid.maximum)) > ON_GRID).any())


def _snr_db(original: Array | None, codes: Array, grid: Grid) -> float | None:
    if original is None or original.shape != codes.shape:
        return None
    with np.errstate(all="ignore"):
        error = (codes.astype(np.float32) - grid.zero_point) * grid.scale - original
        ratio = float(
            20 * np.log10(np.linalg.norm(original.ravel()) / np.linalg.norm(error.ravel()))
        )
    return None if np.isnan(ratio) else round(ratio, 2)
