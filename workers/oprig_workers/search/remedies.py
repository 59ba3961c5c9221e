"""Recognizes the usual causes of a poor quantization, and proposes settings that fix them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oprig.job.quantize import Quantize
from oprig.job.recipe import EPSILON
from oprig.job.schema import Job
from oprig.job.schemes import layer_names
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.search.naming import listed
from oprig_workers.search.ranges import Ranges, Rounded
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData, reference_to

# Inputs may pass the calibrated range by this share, as two draws of the same data differ.
BEYOND = 0.05
# A range that is this many times too wide costs a tensor three of its bits.
TOO_WIDE = 8
# So many scales are given 16 bits, before the whole model is.
WIDENED = (1, 2, 4, 8)


class Remedy(NamedTuple):
    why: str
    settings: dict[str, Any]
    """These are fields of `quantize`."""
    is_certain: bool = False
    """The cause is worth naming even if the settings do not fix it."""


@dataclass(frozen=True)
class RemedyFinder:
    job: Job
    settings: Quantize
    job_data: JobData
    ranges: Ranges

    def remedies(self) -> Iterator[Remedy]:
        """Yields the cheapest for the device first."""
        calibration = next(self._calibration(), None)
        yield from filter(None, [calibration])
        for remedy in self._others():
            # Nothing else fixes a wrong calibration.
            yield remedy if calibration is None else _both(calibration, remedy)

    def _others(self) -> Iterator[Remedy]:
        yield from self._least_scale()
        if not self.settings.per_channel:
            yield Remedy("The channels of a weight share one scale.", {"per_channel": True})
        yield from self._sixteen_bits()

    def _calibration(self) -> Iterator[Remedy]:
        for index, at in enumerate(self.job_data.fed if self.settings.calibration else ()):
            low, high = _range([sample[index] for sample in self.job_data.calibration])
            least, most = _range([sample[index] for sample in self.job_data.each_sample])
            outside = max(low - least, most - high) > BEYOND * (high - low)
            if outside or 0 < TOO_WIDE * (most - least) < high - low:
                how = "outside" if outside else "a small part of"
                why = (
                    f"The input {reference_to(at)} runs from {least:.3g} to {most:.3g}, {how} the "
                    f"calibrated range, {low:.3g} to {high:.3g}. Calibrate on data like the "
                    "inputs, or on the inputs themselves."
                )
                yield Remedy(why, {"calibration": None}, is_certain=True)

    def _least_scale(self) -> Iterator[Remedy]:
        coarse = [
            tensor
            for tensor in self.ranges.tensors
            if math.isclose(tensor.qparams.scale, self._epsilon(tensor.qparams), rel_tol=1e-3)
            and 0 < TOO_WIDE * tensor.peak < tensor.qparams.highest - tensor.qparams.lowest
        ]
        if coarse:
            last = coarse[-1]
            why = (
                f"The values of {self._name(last)} reach only {last.peak:.3g}, and the quantizer's "
                f"least scale, `epsilon`, is {last.qparams.scale:.3g}."
            )
            steps = (t.peak / (t.qparams.maximum - t.qparams.minimum) for t in coarse)
            yield Remedy(why, {"epsilon": _power_under(min(steps))})

    def _epsilon(self, qparams: QuantParams) -> float:
        return self.settings.epsilon or EPSILON["int8" if qparams.is_8_bit else "16a8w"]

    def _sixteen_bits(self) -> Iterator[Remedy]:
        ranges = self.ranges
        if not ranges.tensors or not ranges.passes_without({t.qparams for t in ranges.tensors}):
            return
        shared = self._sharing(ranges.worst_first[0])
        narrow = [qparams for qparams in ranges.worst_first if qparams.is_8_bit]
        if not narrow:
            yield from [Remedy(shared, {}, is_certain=True)] if shared else []
            return
        layers = self.settings.layers
        ways: list[tuple[str, dict[str, Any], list[QuantParams]]] = []
        if worst := next((narrow[:n] for n in WIDENED if ranges.passes_without(narrow[:n])), None):
            names = layer_names(self.job.plan)
            wide = dict.fromkeys((names[step] for step in ranges.nodes_at(worst)), "16a8w")
            needs = "needs" if len(wide) == 1 else "need"
            why = f"{listed([f'`{name}`' for name in wide])} {needs} 16 bits."
            ways.append((why, {"layers": layers | wide}, worst))
        others = {name: "16a8w" if scheme else False for name, scheme in layers.items()}
        whole = {"scheme": "16a8w"} | ({"layers": others} if layers else {})
        ways.append(("The whole model needs 16 bits.", whole, narrow))
        for why, settings, all_qparams in ways:
            why = f"{shared} {why}".strip()
            yield Remedy(why, settings)
            # The least scale of 16a8w is so large that it can undo what the bits gain.
            finer = _power_under(min(qparams.scale for qparams in all_qparams) / 2**8)
            if finer < (self.settings.epsilon or EPSILON["16a8w"]):
                yield Remedy(why, settings | {"epsilon": finer})
        yield from [Remedy(shared, {}, is_certain=True)] if shared else []

    def _sharing(self, qparams: QuantParams) -> str:
        sharers = [
            tensor for tensor in self.ranges.tensors if tensor.qparams == qparams and tensor.peak
        ]
        if not sharers:
            return ""
        small, large = (pick(sharers, key=lambda tensor: tensor.peak) for pick in (min, max))
        if large.peak < TOO_WIDE * small.peak:
            return ""
        return (
            f"Two ranges share one scale: {self._name(small)} reaches {small.peak:.3g}, and "
            f"{self._name(large)} {large.peak:.3g}. In the model, keep them apart or scale them "
            "alike."
        )

    def _name(self, tensor: Rounded) -> str:
        source, inputs = tensor.source, self.ranges.graph.inputs
        if not isinstance(source, str):
            return f"`{layer_names(self.job.plan).get(source.step or '', source.kind)}`"
        fed = dict(zip(inputs, self.job_data.fed, strict=True))
        return f"the input {reference_to(fed[source])}" if source in fed else "a constant"


def _both(one: Remedy, other: Remedy) -> Remedy:
    return Remedy(f"{one.why} {other.why}", one.settings | other.settings, other.is_certain)


def _range(arrays: Sequence[Array]) -> tuple[float, float]:
    """The range includes zero, as a quantized one does. Integers are not quantized."""
    floats = [array.astype(np.float32) for array in arrays if array.dtype.kind in "fV"]
    finite = [array[np.isfinite(array)] for array in floats]
    lows, highs = [a.min(initial=0) for a in finite], [a.max(initial=0) for a in finite]
    return float(min(lows, default=0)), float(max(highs, default=0))


def _power_under(value: float) -> float:
    return float(f"1e{math.floor(math.log10(value))}")
