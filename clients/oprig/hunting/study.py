"""What a hunt does with one finding: cut it, polish it, and write it up."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from pydantic import ConfigDict

from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.catalogue import known_by_form
from oprig.diagnosis.reproduction import files_for
from oprig.diagnosis.requests import explaining
from oprig.diagnosis.shrink import Shrinker
from oprig.diagnosis.trials import Failure, examine, verdict_on
from oprig.errors import NotFailing
from oprig.hunting.brief import Brief, on_lane
from oprig.hunting.findings import Finding
from oprig.hunting.journal import Journal
from oprig.job.fields import Answer
from oprig.job.schema import Job
from oprig.job.targets import read_target
from oprig.protocol.result import Explanation
from oprig.rules.symptom import Symptom

# Enough to bring most tensors down to a few elements. `oprig shrink` goes on from there.
POLISHING_TRIES = 8
# A crash is told by its message, and seldom depends on sizes.
TRIES_FOR_A_CRASH = 3


class WriteUp(Answer):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    explanation: Explanation | None
    outcomes: dict[str, str]
    """Of the small job, by toolchain."""
    files: dict[str, bytes]
    """A script and a bug report, by name."""


@dataclass(frozen=True)
class Study:
    client: AsyncClient
    brief: Brief
    journal: Journal

    async def cut(self, finding: Finding) -> Finding | None:
        async def cut(shrinker: Shrinker) -> None:
            shrinker.may_leave_npu = True
            await shrinker.cut_steps()
            shrinker.may_leave_npu = False
            if not finding.symptom.wording:
                await shrinker.cut_settings()

        if finding.form[1:] or finding.symptom.cause != "compile":
            return await self._shrink(finding, cut)
        # There is nothing to cut from one step, and no CPU kernel to blame for a crash.
        return _recognized(finding, finding.symptom, self.journal.versions(finding.lanes[0]))

    async def polish(self, finding: Finding) -> Finding | None:
        tries = TRIES_FOR_A_CRASH if finding.symptom.cause == "compile" else POLISHING_TRIES
        tries = 0 if finding.known_as else tries

        async def polish(shrinker: Shrinker) -> None:
            if finding.symptom.wording and tries:
                await shrinker.cut_settings()
            await shrinker.cut_tensors(most_tries=tries)

        return await self._shrink(finding, polish)

    async def write_up(self, finding: Finding) -> WriteUp | None:
        if (failure := await self._examine(finding)) is None:
            return None
        job, labels, own = Job.parse(finding.job), self._labels(finding), finding.lanes[0]
        explanation = None
        if not finding.known_as:
            asked = explaining(job, None) | {"labels": labels, "diagnose": False}
            result = (await verdict_on(self.client, asked)).result
            explanation = result.explanation if result else None
        outcomes = {own: f"fail/{failure.symptom.cause}"}
        for lane in (lane for lane in self.brief.lanes if lane != own):
            again = on_lane(finding.job, lane) | {"labels": labels, "diagnose": False}
            outcomes[lane] = (await verdict_on(self.client, again)).outcome
        files = await files_for(self.client, failure, labels, explanation)
        return WriteUp(explanation=explanation, outcomes=outcomes, files=files)

    def is_on_cpu(self, core: Finding) -> bool:
        delegating = read_target(self.brief.target).family != "portable"
        return delegating and core.executed == "kernels" and not core.symptom.rewritten

    def _labels(self, finding: Finding) -> dict[str, str]:
        return {"shrinks": f"hunt-{self.brief.seed}-{finding.number}"}

    async def _examine(self, finding: Finding) -> Failure | None:
        """None for one that does not come again."""
        try:
            failure = await examine(self.client, Job.parse(finding.job), self._labels(finding))
        except NotFailing:
            return None
        return failure if finding.symptom.shown_by(failure.symptom) else None

    async def _shrink(
        self, finding: Finding, cut: Callable[[Shrinker], Awaitable[None]]
    ) -> Finding | None:
        if (failure := await self._examine(finding)) is None:
            return None
        shrinker = Shrinker(self.client, failure, self._labels(finding))
        await cut(shrinker)
        best = shrinker.best
        core = Finding(
            number=finding.number,
            lanes=finding.lanes,
            job=best.specimen.to_job(),
            form=best.form,
            symptom=finding.symptom,
            message=best.result.message,
            executed=best.result.executed,
        )
        return _recognized(core, best.symptom, best.result.versions)


def _recognized(core: Finding, symptom: Symptom, versions: Mapping[str, str]) -> Finding:
    known = known_by_form(core.form, symptom, core.message, versions)
    return (
        core.model_copy(update={"known_as": known.name, "known_form": known.form})
        if known
        else core
    )
