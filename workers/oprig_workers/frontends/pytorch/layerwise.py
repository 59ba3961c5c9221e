"""Evaluates the quantized model so that each layer gets the inputs of the TOSA graph's.

TOSA and PyTorch round a few values differently, and every later layer spreads that. So where
the TOSA tensor is within what its layer allows, the reference takes it over. A layer that the
lowering has fused away has no such tensor. Each way in which it may have been rounded is then
carried on to the next layer, which is judged against all of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, FxNode, call
from oprig_workers.frontends.pytorch.lut import in_lsbs, interpolated
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.traced_tensors import FROM_THE_CPU, LayerBounds, Trace, nearest_layout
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
    """Records how one segment of the graph compares with the device."""

    key: str
    """This is the name of its quantize node."""
    segment: QuantizedSegment
    snr_db: float | None
    lsbs: int | None = None
    """The traced tensor is this many LSBs from the reference. None means that there is none."""
    misses: int = 0
    bias: Bias = field(default_factory=Bias)
    unseen: tuple[QuantizedSegment, ...] = ()
    """These segments have no traced tensor, and were judged with it."""

    @property
    def wrong(self) -> bool:
        return bool(self.misses or self.bias.mean_error())


@dataclass
class LayerwiseReference:
    segments: Mapping[str, QuantizedSegment]
    trace: Trace
    floats: Mapping[str, Array]
    """This has the float model's result for each node that a quantize node reads."""
    past_faults: bool
    """If set, a wrong tensor is taken over too, so that later layers can still be judged."""
    checks: list[SegmentCheck] = field(default_factory=list)
    lut_errors: dict[str, float] = field(default_factory=dict)
    """Each curve that the device has a table for is this many LSBs from its table."""
    _lines: dict[str, list[Array]] = field(default_factory=dict)
    _lost: bool = False

    def __post_init__(self) -> None:
        self.curves = {s.nodes[0].name: s for s in self.segments.values() if s.table_input}
        self._random = np.random.default_rng(0)

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._lost:
            return _each_rounding(node, *_firsts((args, kwargs)))
        if node.name in self.segments:
            return self._quantize(node, args)
        if curve := self.curves.get(node.name):
            self._lines[node.name] = [
                interpolated(node, [value, *args[1:]], kwargs, curve) for value in _all(args[0])
            ]
        return _each_rounding(node, args, kwargs)

    def _quantize(self, node: FxNode, args: list[Any]) -> Any:
        segment, given = self.segments[node.name], args[0]
        qparams, earlier = (
            segment.qparams,
            given if isinstance(given, Roundings) else Roundings([given], (), 0),
        )
        own = call(node, [earlier.values[0], *args[1:]], {})
        reals = [in_lsbs(value, qparams) for value in earlier.values]
        certain = len(reals) == 1
        if not own.numel() or any(real.shape != own.shape for real in reals):
            return own
        rounds = _rounds(reals[0], qparams)
        if certain and not (rounds or segment.computing):
            return own
        ends = [real.clip(qparams.minimum, qparams.maximum) for real in reals]
        lines = self._lines.pop(node.uses[0], [])
        if tabled := bool(lines) and node.uses[0] in self.trace:
            self.lut_errors[node.uses[0]] = float(np.abs(lines[0] - ends[0]).max())
        ends += lines
        exact = certain and segment.is_sum and qparams.is_8_bit
        allowed = LayerBounds(
            own.numpy(), np.min(ends, axis=0), np.max(ends, axis=0), qparams, exact
        )
        traced = self._find_traced(segment, earlier.unseen, allowed)
        check = self._record_check(node, segment, earlier.unseen, allowed, traced)
        if traced is not None:
            self._lost = check.wrong and not self.past_faults
            return own if self._lost else torch.empty_like(own).copy_(torch.tensor(traced))
        rounds |= tabled
        depth = earlier.depth + rounds
        # An input is quantized by the same arithmetic on both sides.
        if depth > MOST_UNSEEN or (certain and not rounds) or segment.is_given:
            return own
        roundings = self._roundings(own, lines if tabled else reals, qparams)
        return Roundings(roundings, (*earlier.unseen, segment), depth)

    def _find_traced(
        self, segment: QuantizedSegment, unseen: tuple[QuantizedSegment, ...], allowed: LayerBounds
    ) -> Array | None:
        """Returns the best tensor within the layer's bounds, or else its own, which is wrong."""
        mine = self.trace.like(allowed.own, [node.name for node in segment.nodes])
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

    def _record_check(
        self,
        node: FxNode,
        segment: QuantizedSegment,
        unseen: tuple[QuantizedSegment, ...],
        allowed: LayerBounds,
        traced: Array | None,
    ) -> SegmentCheck:
        codes = allowed.own if traced is None else traced
        snr_db = _snr_db(self.floats.get(node.uses[0]), codes, segment.qparams)
        check = SegmentCheck(node.name, segment, snr_db)
        if traced is not None:
            lsbs = int(np.abs(traced - allowed.own.astype(np.int32)).max())
            misses, bias = allowed.misses(traced), allowed.bias(traced)
            check = replace(check, lsbs=lsbs, misses=misses, bias=bias, unseen=unseen)
        self.checks.append(check)
        return check

    def _roundings(
        self, own: torch.Tensor, reals: list[Array], qparams: QuantParams
    ) -> list[torch.Tensor]:
        """Rounds as the reference does, not at all (a fused rescale), down, up, and at random."""
        _, fused, *rest = reals * ROUNDINGS if len(reals) == 1 else reals
        shifts = [
            ON_AN_INTEGER,
            1 - ON_AN_INTEGER,
            *self._random.uniform(ON_AN_INTEGER, 1 - ON_AN_INTEGER, (2, *own.shape)),
        ]
        rounded = [np.floor(real + shift) for real, shift in zip(rest, shifts, strict=True)]
        roundings = [
            own.numpy(),
            fused,
            *(rounding.clip(qparams.minimum, qparams.maximum) for rounding in rounded),
        ]
        like = torch.empty_like(own, dtype=torch.float32)
        return [like.clone().copy_(torch.tensor(rounding)) for rounding in roundings]


def _each_rounding(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
    split = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Roundings)]
    if not split:
        return call(node, args, kwargs)
    if node.mutates and not isinstance(args[0], Roundings):
        # State has one value.
        return call(node, *_firsts((args, kwargs)))
    how = _dequantize if node.op == DEQUANTIZE else call
    values = [how(node, *_rounding(number, (args, kwargs))) for number in range(ROUNDINGS)]
    unseen = {id(segment): segment for roundings in split for segment in roundings.unseen}
    return Roundings(values, tuple(unseen.values()), max(roundings.depth for roundings in split))


def _rounding(number: int, arguments: Any) -> Any:
    return tree_map_only(Roundings, lambda roundings: roundings.values[number], arguments)


def _firsts(arguments: Any) -> Any:
    return _rounding(0, arguments)


def _all(value: Any) -> list[Any]:
    return value.values if isinstance(value, Roundings) else [value]


def _dequantize(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Dequantizes values that need not be whole numbers."""
    lsbs, scale, zero_point = args[:3]
    return ((lsbs - zero_point) * scale).to(kwargs.get("out_dtype") or torch.float32)


def _rounds(real: Array, qparams: QuantParams) -> bool:
    return bool(
        (np.abs(real - np.rint(real).clip(qparams.minimum, qparams.maximum)) > ON_AN_INTEGER).any()
    )


def _snr_db(original: Array | None, codes: Array, qparams: QuantParams) -> float | None:
    if original is None or original.shape != codes.shape:
        return None
    with np.errstate(all="ignore"):
        error = (codes.astype(np.float32) - qparams.zero_point) * qparams.scale - original
        ratio = float(
            20 * np.log10(np.linalg.norm(original.ravel()) / np.linalg.norm(error.ravel()))
        )
    return None if np.isnan(ratio) else round(ratio, 2)
