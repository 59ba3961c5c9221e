"""Cuts a failing job down for as long as it fails in the same way."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from oprig.capture.blobs import Blobs
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis import node_cuts, tensor_cuts
from oprig.diagnosis.editable_job import EditableJob, Values, read_values
from oprig.diagnosis.trials import TRIAL, Failure, verdict_on
from oprig.errors import InvalidRequest, ServiceError
from oprig.job.schema import Job
from oprig.rules.symptom import Symptom

Cuts = Callable[[EditableJob, Values], Iterator[EditableJob]]

NODE_CUTS: tuple[Cuts, ...] = (
    node_cuts.single_outputs,
    node_cuts.tails,
    node_cuts.heads,
    node_cuts.single_nodes,
)
TENSOR_CUTS: tuple[Cuts, ...] = (
    tensor_cuts.plain_settings,
    node_cuts.fewer_keywords,
    tensor_cuts.shorter_axes,
    node_cuts.fewer_arguments,
    tensor_cuts.fewer_axes,
)
# These say nothing of the cut that was tried.
NO_ANSWER = ("lab", "no_runner")


@dataclass
class Shrinker:
    """Tries one cut at a time, so the same job always shrinks to the same core."""

    client: AsyncClient
    best: Failure
    labels: dict[str, str]
    on_try: Callable[["Shrinker"], None] = lambda _: None
    may_leave_npu: bool = False
    """If set, a cut may fail with nothing delegated, which shows that a CPU kernel is to blame."""
    tries: int = 0
    """Cuts that PyTorch rejects cost next to nothing, and do not count."""
    _most_tries: float = math.inf
    _seen: set[bytes] = field(default_factory=set)
    _uploaded: set[str] = field(default_factory=set)

    async def cut_nodes(self) -> None:
        self._seen.add(_digest(self.best.editable.to_job(Blobs())))
        await self._try(self.best.editable.pruned())
        # Any few nodes may show noise, so only a real fault may be traced to a window.
        await self._first_of(node_cuts.windows, beyond_noise=True)
        await self._exhaust(NODE_CUTS)

    async def cut_settings(self) -> None:
        """A hunt draws its settings at random, so they may go. A user's settings stay."""
        await self._exhaust([tensor_cuts.stock_settings, tensor_cuts.plain_settings])

    async def cut_everything(self) -> None:
        await self._first_of(tensor_cuts.plain_settings)
        await self.cut_nodes()
        await self.cut_tensors()

    async def cut_tensors(self, *, most_tries: float = math.inf) -> None:
        self._seen.add(_digest(self.best.editable.to_job(Blobs())))
        self._most_tries = self.tries + most_tries
        while await self._exhaust(TENSOR_CUTS) and await self._exhaust(NODE_CUTS):
            pass
        # Round numbers are most of what makes a job easy to read, so they are always tried.
        self._most_tries = math.inf
        await self._first_of(tensor_cuts.rounder_values)

    async def _exhaust(self, kinds: Sequence[Cuts]) -> bool:
        """Says whether any cut held."""
        start = self.best
        while True:
            before = self.best
            for cuts in kinds:
                # What failed before a cut mostly fails after it, so that waits for the next round.
                skipped: int | None = 0
                while skipped is not None:
                    skipped = await self._first_of(cuts, skipped)
            if self.best is before:
                return before is not start

    async def _first_of(
        self, cuts: Cuts, start: int = 0, *, beyond_noise: bool = False
    ) -> int | None:
        """Takes the first cut that holds, and returns its place among them."""
        candidates = enumerate(cuts(self.best.editable, self.best.values))
        for place, candidate in islice(candidates, start, None):
            if self.tries >= self._most_tries:
                break
            if await self._try(candidate, beyond_noise=beyond_noise):
                return place
        return None

    async def _try(self, candidate: EditableJob, *, beyond_noise: bool = False) -> bool:
        job = await self._sendable(candidate)
        if job is None:
            return False
        record = await verdict_on(self.client, job)
        result = record.result
        assert result is not None
        if result.cause in NO_ANSWER:
            raise ServiceError(f"a try ended in error/{result.cause}: {result.message}")
        self.tries += result.cause != "invalid_job"
        symptom = Symptom.of(result)
        if symptom and beyond_noise and symptom.noise:
            symptom = None
        on_cpu = self.best.symptom.model_copy(update={"delegated": False, "blame": None})
        held = self.best.symptom.shown_by(symptom) or (self.may_leave_npu and on_cpu == symptom)
        if held and symptom:
            values = self.best.values
            if "values.npz" in result.artifacts:
                values = read_values(await self.client.artifact(record, "values.npz"))
            self.best = Failure(candidate, values, result, symptom)
        self.on_try(self)
        return held

    async def _sendable(self, candidate: EditableJob) -> dict[str, Any] | None:
        """Returns None for what was tried before, or is no valid job."""
        blobs = Blobs()
        job = candidate.to_job(blobs)
        if (digest := _digest(job)) in self._seen:
            return None
        self._seen.add(digest)
        try:
            Job.parse(job)
        except InvalidRequest:
            return None
        # With nothing to feed it, a graph is folded into a constant: another matter altogether.
        if all(tensor.get("constant") for tensor in job["inputs"]) and self._is_fed():
            return None
        for name in blobs.keys() - self._uploaded:
            self._uploaded.add(await self.client.upload(blobs[name]))
        job.pop("name", None)
        return job | TRIAL | {"labels": self.labels}

    def _is_fed(self) -> bool:
        return not all(o.traits.get("constant") for o in self.best.editable.operands.values())


def _digest(job: dict[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps(job).encode()).digest()
