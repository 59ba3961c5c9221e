"""A hunt from start to end: run the jobs, cut each finding to its core, and polish one of each."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.shrink import Shrinker
from oprig.diagnosis.trials import examine
from oprig.errors import NotFailing, OprigError, ServiceError, SuiteError
from oprig.hunting.brief import Brief
from oprig.hunting.findings import Finding, Outcome, grouped
from oprig.hunting.journal import Journal
from oprig.job.schema import Job
from oprig.job.targets import read_target
from oprig.protocol.records import JobRecord

JOBS_A_RUN = 5000
# Enough to bring most tensors down to a few elements. `oprig shrink` goes on from there.
POLISHING_TRIES = 14
# The lab is at fault, so a resumed hunt sends these again.
NOT_KEPT = ("lab", "internal")


@dataclass(frozen=True)
class Catch:
    outcomes: dict[int, Outcome]
    groups: list[tuple[Finding, list[int]]]
    """One small job for each cause, and the numbers of all the jobs that showed it."""


@dataclass
class Hunt:
    client: AsyncClient
    brief: Brief
    journal: Journal
    progress: Callable[[str], None]
    on_run: Callable[[str], None]

    async def run(self, jobs: int) -> Catch:
        outcomes = await self._search(jobs)
        found = [
            Finding(number=n, job=self.brief.job(n), symptom=o.symptom, message=o.message)
            for n, o in outcomes.items()
            if o.symptom
        ]
        # What a crash says is enough to group it.
        crashes = [finding for finding in found if finding.symptom.cause == "compile"]
        others = [finding for finding in found if finding.symptom.cause != "compile"]
        cores = await self._shrink_all("cut", others, Shrinker.cut_steps)
        groups = {group[0].number: group for group in grouped([*cores, *crashes])}
        firsts = [group[0] for group in groups.values()]
        polished = await self._shrink_all("polished", firsts, _polish)
        # With smaller tensors, more steps may have gone, and two groups may prove to be one.
        return Catch(
            outcomes,
            [
                (alike[0], sorted(each.number for one in alike for each in groups[one.number]))
                for alike in grouped(polished)
            ],
        )

    async def _search(self, jobs: int) -> dict[int, Outcome]:
        outcomes = {n: o for n in range(jobs) if (o := self.journal.get(f"job {n}", Outcome))}
        left = [number for number in range(jobs) if number not in outcomes]
        for start in range(0, len(left), JOBS_A_RUN):
            numbers = left[start : start + JOBS_A_RUN]
            run = await self.client.submit_run(
                {
                    "name": f"Hunt {self.brief.seed} on {self.brief.target}",
                    "labels": {"hunt": str(self.brief.seed)},
                    "defaults": {"measure_noise": True, "priority": "low"},
                    "jobs": list(map(self.brief.job, numbers)),
                }
            )
            self.on_run(run.id)
            try:
                records = (await self.client.get_run(run)).jobs
                self._tell(outcomes, jobs, run.waiting)
                for number, record in zip(numbers, records, strict=True):
                    outcomes[number] = self._take(number, await self.client.wait(record))
                    self._tell(outcomes, jobs)
            except BaseException:
                with suppress(OprigError):
                    await self.client.cancel_run(run)
                raise
        return dict(sorted(outcomes.items()))

    def _take(self, number: int, record: JobRecord) -> Outcome:
        result = record.result
        if result is None:
            raise ServiceError("the hunt's run was cancelled; the same command carries on")
        if result.cause == "no_runner":
            raise ServiceError(f"the jobs cannot run: {result.message}")
        if other := self.journal.differs("versions", dict(result.versions)):
            folder = self.journal.folder
            raise SuiteError(f"{folder} holds a hunt on other tools ({other}); name another folder")
        delegating = read_target(self.brief.target).family != "portable"
        outcome = Outcome.of(result, delegating=delegating)
        if result.cause not in NOT_KEPT:
            self.journal.put(f"job {number}", outcome)
        return outcome

    def _tell(self, outcomes: dict[int, Outcome], jobs: int, waiting: str | None = None) -> None:
        counts = Counter(outcome.kind for outcome in outcomes.values() if outcome.symptom)
        found = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
        self.progress(f"{len(outcomes)}/{jobs} jobs; {waiting or found or 'no findings'}")

    async def _shrink_all(
        self,
        stage: str,
        findings: Sequence[Finding],
        cut: Callable[[Shrinker], Awaitable[None]],
    ) -> list[Finding]:
        """Side by side, so that every worker has a try in hand and one waiting."""
        turns = asyncio.Semaphore(2 * max(1, (await self.client.health()).workers))
        keys = [f"{stage} {finding.number}" for finding in findings]

        async def shrink(key: str, finding: Finding) -> None:
            async with turns:
                self.journal.put(key, await self._shrink(finding, cut))
            done = sum(key in self.journal for key in keys)
            self.progress(f"{done}/{len(keys)} findings {stage}")

        tasks = [
            asyncio.ensure_future(shrink(key, finding))
            for key, finding in zip(keys, findings, strict=True)
            if key not in self.journal
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return [finding for key in keys if (finding := self.journal.get(key, Finding))]

    async def _shrink(
        self, finding: Finding, cut: Callable[[Shrinker], Awaitable[None]]
    ) -> Finding | None:
        """None for one that does not come again."""
        labels = {"shrinks": f"hunt-{self.brief.seed}-{finding.number}"}
        try:
            failure = await examine(self.client, Job.parse(finding.job), labels)
        except NotFailing:
            return None
        if not finding.symptom.shown_by(failure.symptom):
            return None
        shrinker = Shrinker(self.client, failure, labels)
        await cut(shrinker)
        best = shrinker.best
        return Finding(
            number=finding.number,
            job=best.specimen.to_job(),
            symptom=best.symptom,
            message=best.result.message,
            executed=best.result.executed,
        )


async def _polish(shrinker: Shrinker) -> None:
    await shrinker.cut_everything(tensor_tries=POLISHING_TRIES)
