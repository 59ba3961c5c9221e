"""In each round of a hunt, a worker draws the jobs, and each is run on each toolchain."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import RootModel

from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.trials import verdict_on
from oprig.errors import OprigError, ServiceError, SuiteError
from oprig.hunting.findings import HuntFinding, HuntOutcome
from oprig.hunting.journal import Journal
from oprig.hunting.settings import Drawn, HuntSettings
from oprig.hunting.steering import Coverage, steer
from oprig.job.draw import BRANCHES, DRAWN, GraphPattern
from oprig.job.targets import read_target
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result

# The lab is at fault, so a resumed hunt sends these again.
NOT_KEPT = ("lab", "internal")
# PyTorch itself can crash on odd arguments. The round is then drawn from another seed.
DRAWS_TRIED = 4
# Several workers can then draw one round.
DRAWN_TOGETHER = 25
SETTINGS = {"measure_noise": True, "diagnose": False, "priority": "low"}


class _Round(RootModel[list[Drawn]]):
    pass


@dataclass
class Search:
    client: AsyncClient
    settings: HuntSettings
    journal: Journal
    jobs: int
    progress: Callable[[str], None]
    on_run: Callable[[str], None]
    drawn: list[Drawn] = field(default_factory=list)
    outcomes: dict[tuple[int, str], HuntOutcome] = field(default_factory=dict)
    """The keys are a job's number and its toolchain."""
    coverage: Coverage = field(default_factory=Coverage)

    async def round(self, numbers: range, failing: list[GraphPattern]) -> list[HuntFinding]:
        self.drawn += await self._draw(numbers, failing)
        # In this order, a worker changes its toolchain only once in a round.
        places = [
            (number, toolchain) for toolchain in self.settings.toolchain_names for number in numbers
        ]
        for place in places:
            if outcome := self.journal.get(_key(place), HuntOutcome):
                self._keep(place, outcome)
        if left := [place for place in places if place not in self.outcomes]:
            await self._run(left)
        self.coverage.branches = {n: int(str(c)) for n, c in self.journal.facts("branches").items()}
        return [finding for number in numbers for finding in self._findings(number)]

    async def _draw(self, numbers: range, failing: list[GraphPattern]) -> list[Drawn]:
        key, count = f"drawn {numbers.start}", len(numbers)
        kept = self.journal.get(key, _Round) or _Round([])
        if len(kept.root) < count:
            toolchain = self.settings.toolchain_names[0]
            history = [(one.form, self.outcomes[n, toolchain]) for n, one in enumerate(self.drawn)]
            steering = steer(history, self.coverage, failing)
            jobs = (
                self.settings.drawing(first, min(DRAWN_TOGETHER, numbers.stop - first), steering)
                for first in numbers[::DRAWN_TOGETHER]
            )
            self._tell("drawing")
            texts = await asyncio.gather(*map(self._ask_for_graphs, jobs))
            fresh = [one for text in texts for one in _Round.model_validate_json(text).root]
            self.journal.put(key, kept := _Round(kept.root + fresh[len(kept.root) :]))
        return kept.root[:count]

    async def _ask_for_graphs(self, job: dict[str, Any]) -> bytes:
        for seed in range(DRAWS_TRIED):
            record = await verdict_on(self.client, job | {"seed": seed, "priority": "low"})
            result = self._result(record, self.settings.toolchain_names[0])
            if result.cause is None:
                return await self.client.artifact(record, DRAWN)
        raise ServiceError(f"no worker could draw the jobs: {result.message}")

    async def _run(self, places: list[tuple[int, str]]) -> None:
        settings = self.settings
        run = await self.client.submit_run(
            {
                "name": f"Hunt {settings.seed} on {settings.target}, from job {places[0][0]}",
                "labels": {"hunt": str(settings.seed)},
                "defaults": SETTINGS,
                "jobs": [
                    settings.job(n, self.drawn[n], toolchain)
                    | {"measure_coverage": self._covers(toolchain)}
                    for n, toolchain in places
                ],
            }
        )
        self.on_run(run.id)
        try:
            records = (await self.client.get_run(run)).jobs
            self._tell(run.waiting)
            for place, record in zip(places, records, strict=True):
                await self._take(place, await self.client.wait(record))
                self._tell()
        except BaseException:
            with suppress(OprigError):
                await self.client.cancel_run(run)
            raise

    @property
    def _delegating(self) -> bool:
        return read_target(self.settings.target).family != "portable"

    def _covers(self, toolchain: str) -> bool:
        return self._delegating and toolchain == self.settings.toolchain_names[0]

    async def _take(self, place: tuple[int, str], record: JobRecord) -> None:
        number, toolchain = place
        result = self._result(record, toolchain)
        outcome = HuntOutcome.of(result, self.drawn[number].form, delegating=self._delegating)
        if BRANCHES in result.artifacts and result.cause not in NOT_KEPT:
            rows = json.loads(await self.client.artifact(record, BRANCHES))
            self.journal.differs("branches", {name: row["of"] for name, row in rows.items()})
            outcome.new_branches = self.coverage.new_in(rows)
        if result.cause not in NOT_KEPT:
            self.journal.put(_key(place), outcome)
        self._keep(place, outcome)

    def _keep(self, place: tuple[int, str], outcome: HuntOutcome) -> None:
        self.outcomes[place] = outcome
        self.coverage.add(outcome)

    def _result(self, record: JobRecord, toolchain: str) -> Result:
        result = record.result
        if result is None:
            raise ServiceError("the hunt's run was cancelled; the same command carries on")
        if result.cause == "no_runner":
            raise ServiceError(f"the jobs cannot run: {result.message}")
        if other := self.journal.differs(f"versions {toolchain}", dict(result.versions)):
            folder = self.journal.folder
            raise SuiteError(f"{folder} holds a hunt on other tools ({other}); name another folder")
        return result

    def _findings(self, number: int) -> Iterator[HuntFinding]:
        """Returns one finding for each way in which the job fails."""
        drawn, outcomes = (
            self.drawn[number],
            {n: self.outcomes[number, n] for n in self.settings.toolchain_names},
        )
        for toolchain, outcome in outcomes.items():
            toolchain_names = [
                name for name, other in outcomes.items() if other.symptom == outcome.symptom
            ]
            if outcome.symptom and toolchain_names[0] == toolchain:
                yield HuntFinding(
                    number=number,
                    toolchain_names=toolchain_names,
                    job=self.settings.job(number, drawn, toolchain),
                    pattern=drawn.form,
                    symptom=outcome.symptom,
                    message=outcome.message,
                )

    def _tell(self, instead: str | None = None) -> None:
        counts = Counter(outcome.kind for outcome in self.outcomes.values() if outcome.symptom)
        found = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
        total = self.jobs * len(self.settings.toolchain_names)
        self.progress(f"{len(self.outcomes)}/{total} jobs; {instead or found or 'no findings'}")


def _key(place: tuple[int, str]) -> str:
    return f"job {place[0]} {place[1]}".strip()
