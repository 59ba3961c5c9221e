"""Runs a share of another worker's data set, and packs its samples for that worker's judge."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any

from oprig.job.call import Stack
from oprig.job.schema import Job
from oprig.job.share import Share
from oprig.protocol.result import CallOutputs, Layer
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import (
    Parts,
    QuantizedOutput,
    Reference,
    Sample,
    SampleReferences,
)
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import input_ties
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.launching import choose_runner
from oprig_workers.pipeline.loading import load_job
from oprig_workers.pipeline.packing import pack, unpack
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.pipeline.sample_collector import SampleCollector
from oprig_workers.pipeline.sample_source import Batch, Ran, SampleSource
from oprig_workers.runners.protocol import Execution
from oprig_workers.tensors.arrays import Array

KINDS = (
    *(Ran, Execution, Sample, SampleReferences, Reference, QuantizedOutput, Parts, QuantParams),
    *(LayerCheck, Layer, Bias),
)


@dataclass
class LoadedShare:
    """Keeps a job loaded for its next share."""

    of: str = ""
    _source: SampleSource | None = None

    def answer(self, job: Job, context: JobContext, builder: ResultBuilder) -> None:
        share = job.share
        assert share is not None
        source, self._source = self._source if share.of == self.of else None, None
        builder.add(PartialResult(cached=source is not None))
        source = source or _load(job, share, context, builder)
        source.builder, began = builder, time.monotonic()
        runs = [run for batch in source.batches(share.start, share.stop) for run in batch]
        packed = pack_share(runs, time.monotonic() - began)
        stack = Stack.of("uint8", [len(packed)], packed)
        builder.add(PartialResult(success="ran", call=CallOutputs(stacks=[stack])))
        self.of, self._source = share.of, source

    def forget(self) -> None:
        self._source = None


def _load(job: Job, share: Share, context: JobContext, builder: ResultBuilder) -> SampleSource:
    under_test, launch = load_job(job, context, builder)
    if hashlib.sha256(launch.program.data).hexdigest() != share.program:
        raise Stop("unsupported", "this worker compiles the job to another program")
    choice = choose_runner(launch, context.runners)
    with builder.stage("run"):
        under_test = input_ties.settle(under_test, launch, choice)
        return SampleSource(under_test, launch, choice, choice.open(launch), builder)


def pack_share(runs: Batch, seconds: float) -> bytes:
    """The job's worker has the inputs. It also does what a reference computes on demand."""
    sent = [Ran(ran, replace(sample, inputs=[])) for ran, sample in runs]
    document, pieces = pack(sent, KINDS)
    head = json.dumps([seconds, list(map(len, pieces)), document], default=_on_demand)
    return b"".join([head.encode(), b"\n", *pieces])


def _on_demand(value: Any) -> bool:
    if not callable(value):
        raise TypeError(f"a share cannot hold {type(value)}")
    return True


def unpack_share(
    packed: bytes, inputs: Sequence[list[Array]], collector: SampleCollector
) -> tuple[Batch, float]:
    """Also returns the seconds that it took to run."""
    head, _, data = packed.partition(b"\n")
    seconds, sizes, document = json.loads(head)
    starts = [0, *accumulate(sizes)]
    runs = unpack(document, lambda number: data[starts[number] : starts[number + 1]], KINDS)
    return [
        Ran(ran, _completed(replace(sample, inputs=own), collector))
        for (ran, sample), own in zip(runs, inputs, strict=False)
    ], seconds


def _completed(sample: Sample, collector: SampleCollector) -> Sample:
    run = sample.inputs, list(sample.program_outputs)
    here = cache(lambda: collector.samples([run])[0].answers.references)

    def on_demand(name: str, index: int) -> Callable[[], Any]:
        return lambda: getattr(here()[index], name)()

    references = [
        replace(one, rounding=on_demand("rounding", n), noise=one.noise and on_demand("noise", n))
        for n, one in enumerate(sample.answers.references)
    ]
    return replace(sample, answers=replace(sample.answers, references=references))
