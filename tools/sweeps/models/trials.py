"""One model through the worker's own pipeline: as it compiles, and then with a fault in it."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from oprig import Job, Result
from oprig.capture import Captured, capture
from oprig.job.limits import Limits
from oprig_workers.frontends.pytorch.build import CacheEntry, LoweredProgram
from oprig_workers.messages.folder import JobFolder
from oprig_workers.pipeline.cache import Cache
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.packing import Kinds
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.runners.registry import find_runners
from oprig_workers.toolchains.child.loop import run_job
from tools.sweeps.models import after_vela, before_vela
from tools.sweeps.models.zoo import Entry, build

Side = Literal["before Vela", "after Vela"]
KINDS = tuple(before_vela.FAULTS)

_runners = cache(find_runners)


class Planted(BaseModel):
    side: Side
    kind: str
    changes: bool
    """It changes a bit of an output."""
    caught: bool
    faults: bool
    """The program does not run to its end, so it has no outputs."""
    located: bool
    message: str


class Row(BaseModel):
    model: str
    kind: str
    target: str
    scheme: str
    outcome: str
    message: str
    layers: int
    twins: int
    planted: list[Planted]


@dataclass
class _Held(Cache):
    """A cache of one program, which a trial may swap for a faulty one."""

    compiled: CacheEntry | None = None

    def get(self, key: str, kinds: Kinds) -> CacheEntry | None:
        return self.compiled

    def put(self, key: str, compiled: object, kinds: Kinds) -> None:
        if isinstance(compiled, CacheEntry):
            self.compiled = compiled


class _Ran(NamedTuple):
    result: Result
    outputs: list[Any]


@dataclass
class _Specimen:
    captured: Captured
    held: _Held = field(default_factory=lambda: _Held(Path(), 0, ""))

    def run(self, build: LoweredProgram | None = None, runner: str = "numpy") -> _Ran:
        job, held = Job.parse(self.captured.job.to_json() | {"runner": runner}), self.held
        if build and held.compiled:
            held = replace(held, compiled=replace(held.compiled, build=build))
        with (
            tempfile.TemporaryDirectory() as scratch,
            JobFolder(Path(scratch, "job")).in_use() as folder,
            chdir(folder.root),
        ):
            for digest, data in self.captured.blobs.items():
                (folder.blobs / digest).write_bytes(data)
            context = JobContext(Limits(), folder, _runners(), held, math.inf)
            result = run_job(job, context, ResultBuilder()).found.conclude(job, {})
            return _Ran(result, list(map(np.load, sorted(folder.artifacts.glob("output*.npy")))))


def try_model(name: str, entry: Entry, target: str, scheme: str, faults: int) -> Row:
    """`faults` is how many to draw for each side of Vela."""
    model, samples = build(entry)
    quantize = {"scheme": scheme, "calibration": samples}
    fields = {"target": target, "quantize": quantize, "expect": {"delegates": "any"}}
    editable = _Specimen(capture(model, samples[0], layers=True, diagnose=False, **fields))
    right = editable.run()
    result = right.result
    # A poor quantization is no reason not to look for faults in the program.
    sound = result.cause in (None, "quantization") and result.executed == "command_stream"
    rng = np.random.default_rng(list(f"{name} {target} {scheme}".encode()))
    return Row(
        model=name,
        kind=entry.kind,
        target=target,
        scheme=scheme,
        outcome="/".join(filter(None, [result.verdict, result.cause])),
        message=result.message,
        layers=len(result.layers),
        twins=sum(layer.passed is not None for layer in result.layers),
        planted=list(_plant(editable, right, faults, rng)) if sound else [],
    )


def _plant(editable: _Specimen, right: _Ran, count: int, rng: Any) -> Iterator[Planted]:
    compiled = editable.held.compiled
    assert compiled is not None
    assert compiled.calibrated is not None
    own, nodes = compiled.build, compiled.calibrated.quantized.graph.by_name
    blobs = list(own.sources)
    for kind in np.resize(rng.permutation(KINDS), count):
        blob = blobs[rng.integers(len(blobs))]
        source = own.sources[blob]
        if touched := before_vela.FAULTS[kind](graph := bytearray(source.tosa), rng):
            origins = own.origins[source.tosa]
            sources = own.sources | {blob: replace(source, tosa=bytes(graph))}
            faulty = replace(own, sources=sources, origins=own.origins | {bytes(graph): origins})
            steps = {nodes[n].step for tensor in touched for n in origins.get(tensor, ())}
            yield _weigh("before Vela", kind, editable.run(faulty, "tosa"), right, steps)
        if after_vela.FAULTS[kind](changed := bytearray(blob), rng):
            sources = own.sources | {bytes(changed): source}
            faulty = replace(own, pte=own.pte.replace(blob, changed), sources=sources)
            yield _weigh("after Vela", kind, editable.run(faulty), right, set())


def _weigh(side: Side, kind: str, ran: _Ran, right: _Ran, steps: set[str | None]) -> Planted:
    result = ran.result
    pairs = zip(ran.outputs, right.outputs, strict=False)
    changes = any(got.tobytes() != want.tobytes() for got, want in pairs)
    # A layer that is fused away is judged with the next one that the device has a tensor for.
    named, wrong = list[str](), False
    for layer in result.layers:
        named = [] if layer.passed else [*named, layer.step]
        if wrong := layer.passed is False:
            break
    return Planted(
        side=side,
        kind=kind,
        changes=changes,
        caught=result.checks.numbers is False,
        faults=not ran.outputs,
        located=wrong and not steps.isdisjoint(named),
        message=result.message,
    )
