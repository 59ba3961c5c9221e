"""Evaluates the quantized model so that each layer gets the inputs of the TOSA graph's.

TOSA and PyTorch round a few values differently, and every later layer spreads that. So where
the TOSA tensor is within what its layer allows, the reference takes it over. A layer that the
lowering has fused away has no such tensor. Each way in which it may have been rounded is then
carried on to the next layer, which is judged against all of them.

A group of samples is evaluated at once. Where they need different treatment, `Diverges` is raised.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from oprig_workers.frontends.pytorch.each import Each, for_all, for_every_sample, found_in
from oprig_workers.frontends.pytorch.frozen_graph import NodeCalls
from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, FxNode
from oprig_workers.frontends.pytorch.lut import in_lsbs, interpolated
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.traced_tensors import (
    FROM_THE_CPU,
    LayerBounds,
    Trace,
    lsbs_apart,
    nearest_layout,
    nearest_of,
    rows,
)
from oprig_workers.tensors.arrays import Array

# A value that is within this many LSBs of an integer was only moved, and not computed.
ON_AN_INTEGER = 0.02
# Beyond this many unseen roundings in a row, their spread could hide a fault.
MOST_UNSEEN = 4
ROUNDINGS = 6


@dataclass(frozen=True)
class Roundings:
    """Holds a value in each way that fused layers may have rounded it. The reference's is first."""

    values: list[Any]
    unseen: tuple[QuantizedSegment, ...]
    depth: int


@dataclass(frozen=True)
class SegmentCheck:
    """Records how one segment of the graph compares with the device. Each list is by sample."""

    key: str
    """This is the name of its quantize node."""
    segment: QuantizedSegment
    snrs_db: list[float | None]
    lsbs: list[int | None]
    """The traced tensor is this many LSBs from the reference. None means that there is none."""
    misses: list[int]
    biases: list[Bias]
    unseen: tuple[QuantizedSegment, ...] = ()
    """These segments have no traced tensor, and were judged with it."""

    @cached_property
    def wrong(self) -> Array:
        pairs = zip(self.misses, self.biases, strict=True)
        return np.array([bool(misses or bias.mean_error()) for misses, bias in pairs])


@dataclass
class LayerwiseReference:
    calls: NodeCalls
    segments: Mapping[str, QuantizedSegment]
    trace: Trace
    floats: Mapping[str, Array]
    """This has the float model's result for each node that a quantize node reads."""
    past_faults: bool
    """If set, a wrong tensor is taken over too, so that later layers can still be judged."""
    checks: list[SegmentCheck] = field(default_factory=list)
    lut_errors: dict[str, list[float]] = field(default_factory=dict)
    """Each curve that the device has a table for is this many LSBs from its table."""
    _lines: dict[str, list[Array]] = field(default_factory=dict)
    _lost: bool = False

    def __post_init__(self) -> None:
        self.curves = {s.nodes[0].name: s for s in self.segments.values() if s.table_input}
        self._random = np.random.default_rng(0)

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._lost:
            return self.calls(node, *_firsts((args, kwargs)))
        if node.name in self.segments:
            return self._quantize(node, args)
        if curve := self.curves.get(node.name):
            self._lines[node.name] = [
                rows(
                    np.stack(
                        [interpolated(node, [x, *args[1:]], kwargs, curve) for x in each.values]
                    )
                )
                for each in self._all(args[0])
            ]
        return self._each_rounding(node, args, kwargs)

    def _quantize(self, node: FxNode, args: list[Any]) -> Any:
        segment, given = self.segments[node.name], args[0]
        qparams, earlier = (
            segment.qparams,
            given if isinstance(given, Roundings) else Roundings([given], (), 0),
        )
        own: Each = self.calls(node, [earlier.values[0], *args[1:]], {})
        codes, stacks = own.stacked().numpy(), [each.stacked() for each in self._all(given)]
        certain = len(stacks) == 1
        if not codes.size or any(stack.shape != codes.shape for stack in stacks):
            return own
        reals = [rows(in_lsbs(stack, qparams)) for stack in stacks]
        if certain and not (segment.computing or _rounds(reals[0], qparams)):
            return own
        ends = [real.clip(qparams.minimum, qparams.maximum) for real in reals]
        lines = self._lines.pop(node.uses[0], [])
        if tabled := bool(lines) and node.uses[0] in self.trace:
            self.lut_errors[node.uses[0]] = np.abs(lines[0] - ends[0]).max(1).tolist()
        low, high = (reduce(extreme, ends + lines) for extreme in (np.minimum, np.maximum))
        exact = certain and segment.is_sum and qparams.is_8_bit
        allowed = LayerBounds(rows(codes), low, high, qparams, exact)
        traced = self._find_traced(segment, earlier.unseen, allowed, codes)
        check = self._record_check(node, segment, earlier.unseen, allowed, traced, codes.shape)
        if traced is not None:
            self._lost = not self.past_faults and for_every_sample(check.wrong)
            return own if self._lost else _taken_over(traced, own.like)
        rounds = tabled or _rounds(reals[0], qparams)
        depth = earlier.depth + rounds
        # An input is quantized by the same arithmetic on both sides.
        if depth > MOST_UNSEEN or (certain and not rounds) or segment.is_given:
            return own
        like = torch.empty_like(own.like, dtype=torch.float32)
        roundings = self._roundings(allowed.own, lines if tabled else reals, qparams)
        values = [_taken_over(rounding, like) for rounding in roundings]
        return Roundings(values, (*earlier.unseen, segment), depth)

    def _find_traced(
        self,
        segment: QuantizedSegment,
        unseen: tuple[QuantizedSegment, ...],
        allowed: LayerBounds,
        codes: Array,
    ) -> Array | None:
        """Returns the best tensor within the layer's bounds, or else its own, which is wrong."""
        mine = self.trace.like(codes, [node.name for node in segment.nodes])
        # The lowering may move a layer past the copies after it, or leave it to the CPU.
        others = [node.name for earlier in unseen for node in earlier.nodes] + [FROM_THE_CPU]
        computed = [tensor for tensor in mine if tensor.computed]
        for tensors in (computed[::-1], mine, [] if computed else self.trace.like(codes, others)):
            views = [nearest_layout(tensor.values, codes) for tensor in tensors]
            fits = np.array([allowed.misses(view) == 0 for view in views])
            if views and for_every_sample(fits.any(0)):
                return nearest_of(views, fits, allowed.own)
        if not computed or for_every_sample(allowed.holds_in_some_order(computed[-1].values)):
            return None
        return nearest_layout(computed[-1].values, codes)

    def _record_check(
        self,
        node: FxNode,
        segment: QuantizedSegment,
        unseen: tuple[QuantizedSegment, ...],
        allowed: LayerBounds,
        traced: Array | None,
        shape: tuple[int, ...],
    ) -> SegmentCheck:
        codes, count = allowed.own if traced is None else traced, self.calls.count
        snrs_db = _snrs_db(self.floats.get(node.uses[0]), codes.reshape(shape), segment.qparams)
        if traced is None:
            check = SegmentCheck(
                node.name, segment, snrs_db, [None] * count, [0] * count, [Bias()] * count
            )
        else:
            check = SegmentCheck(
                key=node.name,
                segment=segment,
                snrs_db=snrs_db,
                lsbs=lsbs_apart(traced, allowed.own).max(1).tolist(),
                misses=allowed.misses(traced).tolist(),
                biases=allowed.biases(traced),
                unseen=unseen,
            )
        self.checks.append(check)
        return check

    def _roundings(self, own: Array, reals: list[Array], qparams: QuantParams) -> list[Array]:
        """Rounds as the reference does, not at all (a fused rescale), down, up, and at random."""
        _, fused, *rest = reals * ROUNDINGS if len(reals) == 1 else reals
        shifts = [
            ON_AN_INTEGER,
            1 - ON_AN_INTEGER,
            *self._random.uniform(ON_AN_INTEGER, 1 - ON_AN_INTEGER, (2, own.shape[1])),
        ]
        rounded = [np.floor(real + shift) for real, shift in zip(rest, shifts, strict=True)]
        return [own, fused, *(one.clip(qparams.minimum, qparams.maximum) for one in rounded)]

    def _each_rounding(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        split = list(found_in([args, kwargs], Roundings))
        if not split:
            return self.calls(node, args, kwargs)
        if node.mutates and not isinstance(args[0], Roundings):
            # State has one value.
            return self.calls(node, *_firsts((args, kwargs)))
        how = partial(self.calls, node)
        if node.op == DEQUANTIZE:
            how = partial(for_all, self.calls.count, _dequantize)
        values = [how(*_rounding(number, (args, kwargs))) for number in range(ROUNDINGS)]
        unseen = {id(segment): segment for roundings in split for segment in roundings.unseen}
        return Roundings(values, tuple(unseen.values()), max(one.depth for one in split))

    def _all(self, value: Any) -> list[Each]:
        return value.values if isinstance(value, Roundings) else [Each.of(value, self.calls.count)]


def _taken_over(flat: Array, like: torch.Tensor) -> Each:
    return Each.of_stack(torch.tensor(flat).reshape(len(flat), *like.shape), like)


def _rounding(number: int, arguments: Any) -> Any:
    return tree_map_only(Roundings, lambda roundings: roundings.values[number], arguments)


def _firsts(arguments: Any) -> Any:
    return _rounding(0, arguments)


def _dequantize(
    lsbs: torch.Tensor, scale: float, zero_point: int, *_: Any, out_dtype: Any = None
) -> torch.Tensor:
    """Dequantizes values that need not be whole numbers."""
    return ((lsbs - zero_point) * scale).to(out_dtype or torch.float32)


def _rounds(real: Array, qparams: QuantParams) -> bool:
    moved = np.abs(real - np.rint(real).clip(qparams.minimum, qparams.maximum))
    return for_every_sample((moved > ON_AN_INTEGER).any(1))


def _snrs_db(originals: Array | None, codes: Array, qparams: QuantParams) -> list[float | None]:
    if originals is None or originals.shape != codes.shape:
        return [None] * len(codes)
    with np.errstate(all="ignore"):
        errors = (codes.astype(np.float32) - qparams.zero_point) * qparams.scale - originals
        signals, noises = (np.sqrt(np.vecdot(x, x)) for x in (rows(originals), rows(errors)))
        ratios = (20 * np.log10(signals / noises)).tolist()
    return [None if math.isnan(ratio) else round(ratio, 2) for ratio in ratios]
