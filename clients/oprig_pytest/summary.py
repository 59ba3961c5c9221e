"""Writes the lines that end a run, and say what executed its tests."""

from collections import Counter
from collections.abc import Mapping, Sequence

from oprig.reports.links import job_link
from oprig.spelling import counted
from oprig_pytest.outcomes import Line, jobs_in

MOST_LINKS = 20
MOST_FIGURES = 20
MOST_MODELS = 10
FIGURES = {
    "accuracy": "accuracy",
    "samples": "samples",
    "weak": "weak",
    "host_ops": "on the CPU",
    "latency": "latency",
    "cycles": "cycles",
}
# A model's four lines have these.
IN_CHECKS = ("accuracy", "samples", "weak", "latency", "cycles", "cycles_note")
MEANINGS = {
    "silicon": "Vela's command stream, on a real NPU",
    "firmware": "Arm's firmware",
    "emulated_firmware": "firmware on QEMU, with the NPU simulated",
    "command_stream": "Vela's command stream, simulated",
    "tosa": "the TOSA graph, simulated",
    "vgf": "the VGF, on Vulkan",
    "kernels": "ExecuTorch's CPU kernels alone",
    "nothing": "nothing ran",
}

Jobs = list[tuple[str, Line]]
"""Each job comes with the id of its test."""


def summarize(stats: Mapping[str, Sequence[object]], *, hooked: bool) -> list[str]:
    """`stats` holds pytest's reports by outcome. Under the hook, there is always a line."""
    reports = [report for group in stats.values() for report in group]
    kinds = Counter(
        (str(job["target"]), str(job["executed"]), job["runner"] or "", job["toolchain"])
        for report in reports
        for job in jobs_in(report)
    )
    lines = [
        f"{counted(count, 'job')} on {target}: executed {executed} "
        f"({MEANINGS.get(executed, executed)})"
        + (f", runner {runner}" if runner else "")
        + (f", toolchain {toolchain}" if toolchain != "default" else "")
        for (target, executed, runner, toolchain), count in sorted(kinds.items())
    ]
    compared = Counter(job["compared"] for report in reports for job in jobs_in(report))
    if listed := [f"{count:,} {what}" for what, count in compared.most_common() if what]:
        lines.append(f"compared: {', '.join(listed)}")
    jobs = [(getattr(report, "nodeid", ""), job) for report in reports for job in jobs_in(report)]
    checks, jobs = _checks(sorted(jobs, key=lambda pair: pair[0]), hooked=hooked)
    lines = [*checks, *lines, *_figures(jobs)]
    if hooked:
        with_jobs = {getattr(report, "nodeid", None) for report in reports if jobs_in(report)}
        passed = {getattr(report, "nodeid", None) for report in stats.get("passed", ())}
        if without := len(passed - with_jobs):
            lines.append(f"{counted(without, 'test')} passed without sending a program to oprig")
        return lines or ["no test sent a program to oprig"]
    return lines


def _checks(jobs: Jobs, *, hooked: bool) -> tuple[list[str], Jobs]:
    """Returns the first models' four lines, and the jobs without what those lines have said."""
    lines, rest, models = [], [], 0
    for test, job in jobs:
        # Under the hook, ExecuTorch's own test checks the numbers of the program that it sends.
        is_model = job["checks"] and not (hooked and job["compared"] == "nothing")
        models += bool(is_model)
        if is_model and models <= MOST_MODELS:
            lines.append(f"{test} on {job['target']}")
            lines += [f"  {line}" for line in str(job["checks"]).split("\n")]
            rest.append((test, job | dict.fromkeys(IN_CHECKS)))
        else:
            rest.append((test, job))
    if models > MOST_MODELS:
        lines.append(f"and {counted(models - MOST_MODELS, 'more model')}")
    return lines, rest


def _figures(jobs: Jobs) -> list[str]:
    """Lists accuracy, cycles and the like, also of tests that passed."""
    lines = []
    for field, title in FIGURES.items():
        listed = [f"{title}: {job[field]}, in {test}" for test, job in jobs if job[field]]
        lines += listed[:MOST_FIGURES]
        if more := len(listed[MOST_FIGURES:]):
            lines.append(f"{title}: {counted(more, 'more job')}, listed in the JUnit XML")
    return lines + list({note for _, job in jobs if (note := job["cycles_note"])})


def links(stats: Mapping[str, Sequence[object]], server: str) -> list[str]:
    """Links to the last job of each test that failed, and to the list of all jobs."""
    lines = [
        f"{getattr(report, 'nodeid', '')}: {job_link(server, str(job['id']))}"
        for report in (*stats.get("failed", ()), *stats.get("error", ()))
        for job in jobs_in(report)[-1:]
    ]
    return [*lines[:MOST_LINKS], f"all jobs: {job_link(server, '').rstrip('/')}"]
