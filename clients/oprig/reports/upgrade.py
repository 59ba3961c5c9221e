"""Says in words what another toolchain changes."""

from collections.abc import Iterator, Sequence

from oprig.job.toolchains import DEFAULT, TOOLS
from oprig.protocol.records import JobRecord
from oprig.rules.upgrade import Difference, Upgrade

# In the order in which they are shown: the gravest last, where a terminal leaves them in sight.
TITLES = {
    "cycles": "cycles",
    "memory": "memory",
    "accuracy": "accuracy",
    "off_the_cpu": "moved off the CPU",
    "to_the_cpu": "moved to the CPU",
    "partly_mended": "partly fixed",
    "mended": "fixed",
    "no_verdict": "no verdict",
    "newly_wrong": "newly wrong",
}
COSTS = ("cycles", "memory")


def names_toolchains(jobs: Sequence[JobRecord]) -> bool:
    return any(job.toolchain != DEFAULT for job in jobs)


def on_toolchain(job: JobRecord) -> str:
    """This is written after a job's target and scheme."""
    return f" on {job.toolchain}" if job.toolchain != DEFAULT else ""


def describe_versions(upgrade: Upgrade) -> str:
    """A digest is shown only if no version accounts for it, as it then shows an edit."""
    tools = {tool: pair for tool, pair in upgrade.versions.items() if tool in TOOLS}
    pairs = (tools or upgrade.versions).items()
    return ", ".join(f"{tool} {old or 'absent'} -> {new or 'absent'}" for tool, (old, new) in pairs)


def describe_counts(upgrade: Upgrade) -> str:
    cases = {
        title: len({one.job_id for one in getattr(upgrade, kind)})
        for kind, title in reversed(TITLES.items())
    }
    counts = ", ".join(f"{title} {count}" for title, count in cases.items() if count)
    changed = f"{upgrade.changed} of {upgrade.cases} cases changed"
    return f"{changed} ({counts})" if counts else f"nothing changed in {upgrade.cases} cases"


def differences(upgrade: Upgrade) -> Iterator[tuple[str, list[tuple[Difference, str]]]]:
    """Yields each title, with its differences and the words for them."""
    for kind, title in TITLES.items():
        if listed := getattr(upgrade, kind):
            yield title, [(one, _describe(one, kind)) for one in listed]


def _describe(one: Difference, kind: str) -> str:
    before, after = one.before, one.after
    if isinstance(before, str) or isinstance(after, str):
        return f"{before} -> {after}" + (f": {one.message}" if one.message else "")
    if kind in COSTS:
        share = f" ({(after - before) / before:+.1%})" if before else ""
        return f"{one.subject} {before:,} -> {after:,}{share}"
    times = " on the CPU" if kind.endswith("cpu") else ""
    return f"{one.subject}{times} {before:.6g} -> {after:.6g}"
