"""Estimates what a model gains from 16 bits in its most sensitive layers. Nothing is compiled."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from oprig import ptq
from oprig.job.change import changed
from oprig.job.metrics import ScoredOutput, reading_for
from oprig.job.recipe import EPSILON
from oprig.job.schema import Job
from oprig.job.schemes import LayerScheme, names_for
from oprig.protocol.result import Screened, Screening
from oprig_workers.frontends.pytorch.model import JobModule, build_and_run_eager
from oprig_workers.frontends.pytorch.quantizing import calibrate, side_by_side, simulating
from oprig_workers.judging.accuracy import LOGIT, PROBABILITY, are_probabilities
from oprig_workers.judging.metrics import meter_for
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.pipeline.context import JobContext
from oprig_workers.tensors.job_data import JobData, load_job_data
from oprig_workers.tensors.torch_arrays import to_numpy

# Each step of the ladder leaves this share of the rounding noise that the one before has.
NOISE_LEFT, MOST_STEPS = 0.5, 12
# The outputs are pulled in this many random directions, on each of this many samples.
PROBES, PROBED_SAMPLES = 4, 32
INT16_MAX = 2**15 - 1

Observer = torch.nn.Module


def screen(job: Job, context: JobContext) -> Screening:
    job_data = load_job_data(job, context.folder.blobs)
    model, _ = build_and_run_eager(job.plan, job_data, context.limits)
    with simulating():
        return _Ladder.of(job, model, job_data).screening()


@dataclass
class _Ladder:
    job: Job
    job_data: JobData
    prepared: torch.fx.GraphModule
    steps: dict[str, str | None]
    """Each node of the prepared graph came from the job's node of this name."""
    numbers: range
    inputs: list[torch.Tensor]
    calibration: list[torch.Tensor]

    @classmethod
    def of(cls, job: Job, model: JobModule, job_data: JobData) -> "_Ladder":
        numbers, samples = side_by_side(model, job_data, job_data.each_sample)
        calibration = ptq.stacked(side_by_side(model, job_data, job_data.calibration)[1])
        # Each step of the ladder needs corrections of its own.
        uncorrected = changed(job, {"quantize": {"correct_bias": False}})
        with compiler_failures():
            prepared, rewritten, *_ = calibrate(uncorrected, model, job_data)
        steps = {node.name: node.step for node in rewritten.graph.nodes}
        return cls(job, job_data, prepared, steps, numbers, ptq.stacked(samples), calibration)

    @cached_property
    def floats(self) -> list[torch.Tensor]:
        return ptq.simulate(self.prepared, self.inputs, lambda _, value: value)

    def screening(self) -> Screening:
        ladder = [self._screened(wide) for wide in dict.fromkeys(self._ladder())]
        return Screening(float_accuracy=self._accuracy(self.floats), ladder=ladder)

    def _ladder(self) -> Iterator[frozenset[str]]:
        """Yields ever more of the job's nodes, those around the noisiest tensors first."""
        noise, wide = self._noise(), frozenset[str]()
        left = sorted(noise, key=noise.__getitem__)
        yield wide
        for _ in range(MOST_STEPS):
            aim = NOISE_LEFT * sum(map(noise.__getitem__, left))
            while sum(map(noise.__getitem__, left)) > aim:
                wide |= self._around[left[-1]]
                left = [one for one in left if not self._around[one] <= wide]
            yield wide

    @cached_property
    def _roundings(self) -> ptq.Roundings:
        return ptq.roundings(self.prepared)

    @cached_property
    def _narrow(self) -> dict[Node, Observer]:
        """Lists the activations that have 8 bits. Several may share an observer."""
        observers = {
            node: self.prepared.get_submodule(str(node.target)) for node in self._roundings
        }
        return {
            node: observer
            for node, observer in observers.items()
            if node.all_input_nodes[0].op != "get_attr" and observer.dtype != torch.int16
        }

    @cached_property
    def _around(self) -> dict[Observer, frozenset[str]]:
        """A tensor has 16 bits only if the layer that writes it and all that read it have."""
        around: dict[Observer, frozenset[str]] = defaultdict(frozenset)
        for node, observer in self._narrow.items():
            names = (one.name for one in (*_fused(node, back=True), *_fused(node, back=False)))
            around[observer] |= set(filter(None, map(self.steps.get, names)))
        return around

    def _noise(self) -> dict[Observer, float]:
        """Says how far each tensor's rounding moves the outputs, from their gradients."""
        inputs = [one[:: math.ceil(len(one) / PROBED_SAMPLES)] for one in self.inputs]
        gates = {one: torch.zeros(len(inputs[0]), requires_grad=True) for one in self._around}

        def visit(node: Node, value: Any) -> Any:
            if node not in self._narrow or value.shape[:1] != inputs[0].shape[:1]:
                return value
            error = self._roundings[node](value.detach()) - value.detach()
            return value + gates[self._narrow[node]].view(-1, *[1] * (value.ndim - 1)) * error

        outputs = [one for one in ptq.simulate(self.prepared, inputs, visit) if one.requires_grad]
        noise, random = dict.fromkeys(gates, 0.0), torch.Generator().manual_seed(0)
        for _ in range(PROBES if outputs else 0):
            pulls = [torch.randn(o.shape, generator=random) / _size(o.detach()) for o in outputs]
            slopes = torch.autograd.grad(
                outputs, [*gates.values()], pulls, retain_graph=True, materialize_grads=True
            )
            for observer, slope in zip(gates, slopes, strict=True):
                noise[observer] += float(slope.nan_to_num(0, 0, 0).square().sum())
        return noise

    def _screened(self, wide: frozenset[str]) -> Screened:
        settings, work = self.job.quantization, dict[str | None, int]()
        assert settings is not None
        least_scale = settings.epsilon or EPSILON["16a8w"]

        def in_16_bits(value: torch.Tensor) -> torch.Tensor:
            scale = max(least_scale, float(value.abs().max()) / INT16_MAX)
            return (value / scale).round_().mul_(scale)

        widened = (node for node, one in self._narrow.items() if self._around[one] <= wide)
        rounding, errors = self._roundings | dict.fromkeys(widened, in_16_bits), {}
        if settings.correct_bias:
            errors = ptq.mean_errors(self.prepared, self.calibration, rounding)

        def visit(node: Node, value: Any) -> Any:
            if node.name in self.steps and isinstance(value, torch.Tensor):
                work[self.steps[node.name]] = max(
                    _work(node, value), work.get(self.steps[node.name], 0)
                )
            value = value - errors[node] if node in errors else value
            return rounding[node](value) if node in rounding else value

        with torch.no_grad():
            outputs = ptq.simulate(self.prepared, self.inputs, visit)
        pairs = zip(outputs, self.floats, strict=True)
        layers: dict[str, LayerScheme] = dict.fromkeys(names_for(wide, self.job.plan), "16a8w")
        return Screened(
            layers=layers | settings.layers,
            wide_share=sum(work.get(step, 0) for step in wide) / max(1, sum(work.values())),
            error=max(_size(got.float() - want.float()) / _size(want) for got, want in pairs),
            accuracy=self._accuracy(outputs),
        )

    def _accuracy(self, outputs: Sequence[torch.Tensor]) -> float | None:
        if (classes := self.job_data.classes) is None:
            return None
        scores, batch = to_numpy(outputs[0]), next(iter(self.inputs[0].shape[1:]), 1)
        described = ScoredOutput(scores.shape[1:], scores.dtype.name, batch=batch)
        threshold = PROBABILITY if are_probabilities(to_numpy(self.floats[0])) else LOGIT
        metric = self.job.metric
        meter = meter_for(metric, reading_for(metric, described, classes), threshold)
        for number, one in zip(self.numbers, scores, strict=True):
            meter.add(one, classes[number, ...].ravel())
        return meter.value


def _fused(observer: Node, *, back: bool) -> list[Node]:
    """Lists the calls between this observer and the next ones, such as a convolution and a ReLU."""
    found = [observer]
    for node in found:
        beside = node.all_input_nodes if back else node.users
        found += [one for one in beside if one.op == "call_function" and one not in found]
    return found[1:]


def _work(node: Node, value: torch.Tensor) -> int:
    """Counts a layer's MACs, and one for each value of any other op."""
    weight: Any = node.args[1] if ptq.op_of(node) in ptq.CHANNEL_AXES else None
    source = weight and (weight.args[0] if weight.op == "call_module" else weight)
    return value.numel() * (math.prod(source.meta["val"].shape[1:]) if source else 1)


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.float().nan_to_num(0, 0, 0).norm()) or 1e-30
