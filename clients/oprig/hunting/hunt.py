"""A hunt from start to end: rounds of jobs, each new finding cut to its core, and written up."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from pydantic import BaseModel

from oprig.client.asynchronous import AsyncClient
from oprig.hunting.brief import Brief
from oprig.hunting.findings import ON_THE_CPU, Finding, Group, Outcome, group_for, merged
from oprig.hunting.journal import Journal
from oprig.hunting.search import Search
from oprig.hunting.steering import Coverage
from oprig.hunting.study import Study, WriteUp

# What one round finds steers the next. It is fixed, so that the jobs do not depend on the lab.
JOBS_A_ROUND = 100

ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass(frozen=True)
class Catch:
    jobs: int
    outcomes: dict[tuple[int, str], Outcome]
    """By the job's number and its toolchain."""
    groups: list[tuple[Group, WriteUp]]
    coverage: Coverage
    ops: set[str]
    versions: dict[str, dict[str, str]]
    """By toolchain."""


@dataclass
class Hunt:
    client: AsyncClient
    brief: Brief
    journal: Journal
    progress: Callable[[str], None]
    on_run: Callable[[str], None]

    async def run(self, jobs: int) -> Catch:
        search = Search(self.client, self.brief, self.journal, jobs, self.progress, self.on_run)
        study, groups = Study(self.client, self.brief, self.journal), list[Group]()
        for first in range(0, jobs, JOBS_A_ROUND):
            failing = [form for group in merged(groups) for form in group.core.patterns]
            found = await search.round(range(first, min(first + JOBS_A_ROUND, jobs)), failing)
            await self._sort(found, groups, study)
        for group in [group for group in groups if study.is_on_cpu(group.core)]:
            groups.remove(group)
            for place in product(group.numbers, group.core.lanes):
                search.outcomes[place] = Outcome(kind=ON_THE_CPU[1], message=group.core.message)
        groups = merged(groups)
        polished = await self._each("polished", [g.core for g in groups], study.polish, Finding)
        # With smaller tensors, more steps may have gone, and two groups may prove to be one.
        groups = merged(
            Group(c or g.core, g.numbers) for c, g in zip(polished, groups, strict=True)
        )
        write_ups = await self._each("written", [g.core for g in groups], study.write_up, WriteUp)
        return Catch(
            jobs,
            dict(sorted(search.outcomes.items())),
            [(group, done) for group, done in zip(groups, write_ups, strict=True) if done],
            search.coverage,
            {part.ops[0] for drawn in search.drawn for part in drawn.form},
            {lane: self.journal.versions(lane) for lane in self.brief.lanes},
        )

    async def _sort(self, found: Sequence[Finding], groups: list[Group], study: Study) -> None:
        """Put each finding in a group. The shortest go first, as their cores cover the most."""
        left = sorted(found, key=lambda finding: (len(finding.form), finding.number))
        while left:
            wave: list[Finding] = []
            waiting: list[Finding] = []
            for finding in left:
                if group := group_for(finding, groups):
                    group.numbers.append(finding.number)
                else:
                    (waiting if any(_may_cover(f, finding) for f in wave) else wave).append(finding)
            cores = await self._each("cut", wave, study.cut, Finding)
            groups += [Group(core, [core.number]) for core in cores if core]
            left = waiting

    async def _each(
        self,
        stage: str,
        findings: Sequence[Finding],
        work: Callable[[Finding], Awaitable[ModelT | None]],
        model: type[ModelT],
    ) -> list[ModelT | None]:
        """Side by side, so that every worker has a try in hand and one waiting."""
        turns = asyncio.Semaphore(2 * max(1, (await self.client.health()).workers))
        keys = [f"{stage} {finding.key}" for finding in findings]

        async def do(key: str, finding: Finding) -> None:
            async with turns:
                self.journal.put(key, await work(finding))
            done = sum(key in self.journal for key in keys)
            self.progress(f"{done}/{len(keys)} findings {stage}")

        tasks = [
            asyncio.ensure_future(do(key, finding))
            for key, finding in zip(keys, findings, strict=True)
            if key not in self.journal
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return [self.journal.get(key, model) for key in keys]


def _may_cover(one: Finding, other: Finding) -> bool:
    shared = set(one.ops) & set(other.ops)
    return one.fails_as(other) and bool(shared or one.symptom.wording)
