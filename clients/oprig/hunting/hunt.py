"""A hunt runs rounds of jobs, shrinks each new finding, and writes it up."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from pydantic import BaseModel

from oprig.client.asynchronous import AsyncClient
from oprig.hunting.findings import ON_THE_CPU, Group, HuntFinding, HuntOutcome, group_for, merged
from oprig.hunting.journal import Journal
from oprig.hunting.search import Search
from oprig.hunting.settings import HuntSettings
from oprig.hunting.steering import Coverage
from oprig.hunting.triage import Triage, WriteUp

# What one round finds steers the next. It is fixed, so that the jobs do not depend on the lab.
JOBS_A_ROUND = 100

ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass(frozen=True)
class HuntResult:
    jobs: int
    outcomes: dict[tuple[int, str], HuntOutcome]
    """The keys are a job's number and its toolchain."""
    groups: list[tuple[Group, WriteUp]]
    coverage: Coverage
    ops: set[str]
    versions: dict[str, dict[str, str]]
    """The keys are the toolchains."""


@dataclass
class Hunt:
    client: AsyncClient
    settings: HuntSettings
    journal: Journal
    progress: Callable[[str], None]
    on_run: Callable[[str], None]

    async def run(self, jobs: int) -> HuntResult:
        search = Search(self.client, self.settings, self.journal, jobs, self.progress, self.on_run)
        triage, groups = Triage(self.client, self.settings, self.journal), list[Group]()
        for first in range(0, jobs, JOBS_A_ROUND):
            failing = [pattern for group in merged(groups) for pattern in group.core.patterns]
            found = await search.round(range(first, min(first + JOBS_A_ROUND, jobs)), failing)
            await self._sort(found, groups, triage)
        for group in [group for group in groups if triage.is_on_cpu(group.core)]:
            groups.remove(group)
            for place in product(group.numbers, group.core.toolchain_names):
                search.outcomes[place] = HuntOutcome(kind=ON_THE_CPU[1], message=group.core.message)
        groups = merged(groups)
        polished = await self._each(
            "polished", [g.core for g in groups], triage.polish, HuntFinding
        )
        # With smaller tensors, more nodes may have gone, and two groups may prove to be one.
        groups = merged(
            Group(c or g.core, g.numbers) for c, g in zip(polished, groups, strict=True)
        )
        write_ups = await self._each("written", [g.core for g in groups], triage.write_up, WriteUp)
        return HuntResult(
            jobs,
            dict(sorted(search.outcomes.items())),
            [(group, done) for group, done in zip(groups, write_ups, strict=True) if done],
            search.coverage,
            {part.ops[0] for drawn in search.drawn for part in drawn.form},
            {
                toolchain: self.journal.versions(toolchain)
                for toolchain in self.settings.toolchain_names
            },
        )

    async def _sort(
        self, found: Sequence[HuntFinding], groups: list[Group], triage: Triage
    ) -> None:
        """Puts each finding in a group. The shortest go first, as they cover the most."""
        left = sorted(found, key=lambda finding: (len(finding.pattern), finding.number))
        while left:
            wave: list[HuntFinding] = []
            waiting: list[HuntFinding] = []
            for finding in left:
                if group := group_for(finding, groups):
                    group.numbers.append(finding.number)
                else:
                    (waiting if any(_may_cover(f, finding) for f in wave) else wave).append(finding)
            cores = await self._each("cut", wave, triage.cut, HuntFinding)
            groups += [Group(core, [core.number]) for core in cores if core]
            left = waiting

    async def _each(
        self,
        stage: str,
        findings: Sequence[HuntFinding],
        work: Callable[[HuntFinding], Awaitable[ModelT | None]],
        model: type[ModelT],
    ) -> list[ModelT | None]:
        """Runs them side by side, so that every worker has one try running and one waiting."""
        turns = asyncio.Semaphore(2 * max(1, (await self.client.health()).workers))
        keys = [f"{stage} {finding.key}" for finding in findings]

        async def do(key: str, finding: HuntFinding) -> None:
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


def _may_cover(one: HuntFinding, other: HuntFinding) -> bool:
    shared = set(one.ops) & set(other.ops)
    return one.fails_as(other) and bool(shared or one.symptom.wording)
