"""Shrinks one finding of a hunt, simplifies it, and writes it up."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from pydantic import ConfigDict

from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.catalogue import known_by_pattern
from oprig.diagnosis.reproduction import files_for
from oprig.diagnosis.requests import explaining
from oprig.diagnosis.shrink import Shrinker
from oprig.diagnosis.trials import Failure, examine, verdict_on
from oprig.errors import NotFailing
from oprig.hunting.findings import HuntFinding
from oprig.hunting.journal import Journal
from oprig.hunting.settings import HuntSettings, on_toolchain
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
    """The shrunk job has these outcomes, by toolchain."""
    files: dict[str, bytes]
    """These are a script and a bug report, by name."""


@dataclass(frozen=True)
class Triage:
    client: AsyncClient
    settings: HuntSettings
    journal: Journal

    async def cut(self, finding: HuntFinding) -> HuntFinding | None:
        async def cut(shrinker: Shrinker) -> None:
            shrinker.may_leave_npu = True
            await shrinker.cut_nodes()
            shrinker.may_leave_npu = False
            if not finding.symptom.wording:
                await shrinker.cut_settings()

        if finding.pattern[1:] or finding.symptom.cause != "compile":
            return await self._shrink(finding, cut)
        # There is nothing to cut from one node, and no CPU kernel to blame for a crash.
        return _recognized(
            finding, finding.symptom, self.journal.versions(finding.toolchain_names[0])
        )

    async def polish(self, finding: HuntFinding) -> HuntFinding | None:
        tries = TRIES_FOR_A_CRASH if finding.symptom.cause == "compile" else POLISHING_TRIES
        tries = 0 if finding.known_as else tries

        async def polish(shrinker: Shrinker) -> None:
            if finding.symptom.wording and tries:
                await shrinker.cut_settings()
            await shrinker.cut_tensors(most_tries=tries)

        return await self._shrink(finding, polish)

    async def write_up(self, finding: HuntFinding) -> WriteUp | None:
        if (failure := await self._examine(finding)) is None:
            return None
        job, labels, own = Job.parse(finding.job), self._labels(finding), finding.toolchain_names[0]
        explanation = None
        if not finding.known_as:
            asked = explaining(job, None) | {"labels": labels, "diagnose": False}
            result = (await verdict_on(self.client, asked)).result
            explanation = result.explanation if result else None
        outcomes = {own: f"fail/{failure.symptom.cause}"}
        for toolchain in (
            toolchain for toolchain in self.settings.toolchain_names if toolchain != own
        ):
            again = on_toolchain(finding.job, toolchain) | {"labels": labels, "diagnose": False}
            outcomes[toolchain] = (await verdict_on(self.client, again)).outcome
        files = await files_for(self.client, failure, labels, explanation)
        return WriteUp(explanation=explanation, outcomes=outcomes, files=files)

    def is_on_cpu(self, core: HuntFinding) -> bool:
        delegating = read_target(self.settings.target).family != "portable"
        return delegating and core.executed == "kernels" and not core.symptom.rewritten

    def _labels(self, finding: HuntFinding) -> dict[str, str]:
        return {"shrinks": f"hunt-{self.settings.seed}-{finding.number}"}

    async def _examine(self, finding: HuntFinding) -> Failure | None:
        """Returns None for a finding that does not come again."""
        try:
            failure = await examine(self.client, Job.parse(finding.job), self._labels(finding))
        except NotFailing:
            return None
        return failure if finding.symptom.shown_by(failure.symptom) else None

    async def _shrink(
        self, finding: HuntFinding, cut: Callable[[Shrinker], Awaitable[None]]
    ) -> HuntFinding | None:
        if (failure := await self._examine(finding)) is None:
            return None
        shrinker = Shrinker(self.client, failure, self._labels(finding))
        await cut(shrinker)
        best = shrinker.best
        core = HuntFinding(
            number=finding.number,
            toolchain_names=finding.toolchain_names,
            job=best.editable.to_job(),
            pattern=best.pattern,
            symptom=finding.symptom,
            message=best.result.message,
            executed=best.result.executed,
        )
        return _recognized(core, best.symptom, best.result.versions)


def _recognized(core: HuntFinding, symptom: Symptom, versions: Mapping[str, str]) -> HuntFinding:
    known = known_by_pattern(core.pattern, symptom, core.message, versions)
    return (
        core.model_copy(update={"known_as": known.name, "known_form": known.pattern})
        if known
        else core
    )
