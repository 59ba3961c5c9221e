"""Prove the shortcuts on a toolchain, and add the digests of its code to `proven.json`.

First read what has changed in the code that each one replaces: jobs show only the paths they take.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from oprig import Client, JobRecord, load_suite, local_service
from oprig.cli.command import Exit
from oprig.job.run import Run
from oprig.settings import FIRST_TOOLCHAIN, SHORTCUTS
from oprig.suites.loading import Suite, join_suites
from oprig_workers.internals.shortcuts import PROVEN
from tools.benchmarks.mixed_jobs import mixed_jobs

EXAMPLES = Path(__file__).parents[2] / "examples"
USUAL = [EXAMPLES / name for name in ("first.yaml", "known-faults.yaml")]
COMPARED = ("program.pte", "reference0.npy")
TOOLS = ("executorch", "torch", "torchao")
ASK = """
import json, oprig_workers.internals.shortcuts as shortcuts
print(json.dumps(shortcuts.fingerprints()))
"""


def fingerprints(toolchain: str) -> dict[str, str]:
    command = [sys.executable, "-m", "oprig", "toolchain", "python", toolchain, "-c", ASK]
    found = json.loads(subprocess.check_output(command).splitlines()[-1])
    return {name: digest for name, digest in found.items() if digest}


def compile_all(suite: Suite, toolchain: str, *, shortcuts: bool) -> list[JobRecord]:
    jobs = [entry | {"toolchain": toolchain, "cache": False} for entry in suite.run.entries()]
    own = {SHORTCUTS.variable: str(int(shortcuts)), FIRST_TOOLCHAIN.variable: toolchain}
    with mock.patch.dict(os.environ, own), local_service(workers=1) as url, Client(url) as client:
        return client.wait_run(client.submit_run(Suite(Run(jobs=jobs), suite.blobs, []))).jobs


def made(record: JobRecord) -> list[Any]:
    assert record.result is not None
    return [record.outcome, *map(record.result.artifacts.get, COMPARED)]


def with_digests(proven: dict[str, Any], digests: dict[str, str], note: str) -> str:
    added = {name: dict(row) for name, row in proven.items()}
    for name, digest in digests.items():
        row = added.setdefault(name, {})
        row[digest] = sorted({*row.get(digest, []), note})
    return json.dumps(added, indent=2) + "\n"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.generators.proven_shortcuts", description=__doc__
    )
    parser.add_argument("toolchain", help="a name from `oprig toolchain list`")
    parser.add_argument("suites", nargs="*", type=Path, help="to compile beside the usual jobs")
    options = parser.parse_args(argv)
    mixed = Suite(Run(name="mixed", jobs=mixed_jobs()), {}, [])
    suite = join_suites([mixed, load_suite(*USUAL, *options.suites)])
    before, digests = PROVEN.read_text(), fingerprints(options.toolchain)
    plain = compile_all(suite, options.toolchain, shortcuts=False)
    try:
        PROVEN.write_text(with_digests(json.loads(before), digests, "on trial"))
        quick = compile_all(suite, options.toolchain, shortcuts=True)
    finally:
        PROVEN.write_text(before)
    differing = [(a, b) for a, b in zip(plain, quick, strict=True) if made(a) != made(b)]
    for a, b in differing:
        message = b.result.message if b.result else ""
        print(f"{' '.join(a.case)} differs: {a.outcome} -> {b.outcome}: {message}")
    results = [job.result for job in quick if job.result and COMPARED[0] in job.result.artifacts]
    print(f"{len(quick)} jobs gave {len(results)} programs, and {len(differing)} differ")
    if differing or not any(set(result.shortcuts) == set(digests) for result in results):
        return Exit.FAILURE
    versions = results[0].versions
    note = ", ".join(f"{tool} {versions[tool].partition('+')[0]}" for tool in TOOLS)
    PROVEN.write_text(with_digests(json.loads(before), digests, note))
    print(f"proven on {note}: {', '.join(digests)}")
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
