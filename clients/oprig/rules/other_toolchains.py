"""Chooses the other toolchains that are worth trying on a job that has failed."""

from collections.abc import Collection, Mapping

from oprig.job.change import Change
from oprig.job.schema import Job
from oprig.job.toolchains import in_ranges
from oprig.protocol.result import Result

MOST_TRIED = 3
MENDABLE = ("mismatch", "compile", "run")


def worth_trying(
    job: Job, result: Result, toolchains: Mapping[str, Mapping[str, str]], warm: Collection[str]
) -> list[str]:
    """Loading one takes longer than most jobs, so it needs a reason. `toolchains` has versions."""
    if not (job.diagnose and result.verdict == "fail" and result.cause in MENDABLE):
        return []
    others = sorted(set(toolchains) - {job.toolchain}, key=lambda name: (name not in warm, name))
    fixing = []
    if result.known_fault and result.known_fault.mended_in:
        tool, _, version = result.known_fault.mended_in.partition(" ")
        fixing = [name for name in others if in_ranges(toolchains[name], {tool: f">={version}"})]
    if job.explain:
        return (fixing or ([] if result.way_out else others))[:MOST_TRIED]
    return [name for name in fixing if name in warm or not result.way_out][:1]


def on_toolchain(job: Job, name: str) -> Change:
    summary = f"Use the toolchain `{name}`. The job was run on it, and passed."
    return Change.of(job, summary, {"toolchain": name}, tried=True)
