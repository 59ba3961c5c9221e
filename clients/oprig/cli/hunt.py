"""`oprig hunt` searches a target for miscompiles."""

import argparse
import sys
from pathlib import Path

from oprig.cli.command import Exit, Subcommand
from oprig.cli.connect import add_server, add_workers, with_service
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.client.local import usable_cores
from oprig.errors import InvalidRequest, SuiteError
from oprig.hunting.findings import KINDS
from oprig.hunting.hunt import Hunt, HuntResult
from oprig.hunting.journal import Journal
from oprig.hunting.report import describe_coverage, differing, name_of, write_folder
from oprig.hunting.search import NOT_KEPT
from oprig.hunting.settings import HuntSettings
from oprig.job.known import KNOWN_JOB
from oprig.job.schema import Job
from oprig.job.targets import read_target
from oprig.reports.links import run_link
from oprig.settings import whole_number
from oprig.spelling import counted

MOST_JOBS = 10**6
SCHEMES = {"int8": "int8", "16a8w": "16a8w", "false": "float"}
LONGEST_CELL = 90


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, help="such as ethos-u85, or tosa")
    add("--jobs", type=whole_number(1, MOST_JOBS), default=800, metavar="N", help="default 800")
    add("--seed", type=whole_number(0), default=0, metavar="S", help="default 0")
    add("--out", type=Path, required=True, metavar="DIR", help="name it again to carry on")
    add("--quantize", type=str.lower, choices=SCHEMES, help="by default, what the target takes")
    add("--blocks", action="store_true", help="draw real models' blocks, on large feature maps")
    again = "repeat it to see where toolchains differ"
    add("--toolchain", action="append", default=[], metavar="NAME", help=again)
    add_server(parser)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = _read_settings(arguments)
    try:
        journal = Journal(arguments.out, settings)
        hunted = _hunt(arguments, settings, journal)
        report = write_folder(arguments.out, settings, hunted)
    except OSError as error:
        raise SuiteError(f"cannot write to {arguments.out}: {error.strerror}") from None
    except KeyboardInterrupt:
        print("oprig: stopped; the same command carries on from here", file=sys.stderr)
        raise
    _print_result(hunted, report)
    if hunted.groups:
        return Exit.FAILURE
    unjudged = any(outcome.kind in NOT_KEPT for outcome in hunted.outcomes.values())
    return Exit.NO_VERDICT if unjudged else Exit.OK


def _read_settings(arguments: argparse.Namespace) -> HuntSettings:
    try:
        target = read_target(arguments.target)
    except ValueError as error:
        raise InvalidRequest.at(("--target",), str(error)) from None
    scheme = SCHEMES.get(arguments.quantize)
    if scheme == "float" and target.integer_only:
        raise InvalidRequest.at(("--quantize",), f"{target.name} would leave floats to the CPU")
    fields = {"target": target.name, "seed": arguments.seed, "scheme": scheme}
    fields["blocks"] = arguments.blocks
    settings = HuntSettings.model_validate(
        fields | {"toolchains": [*dict.fromkeys(arguments.toolchain)]}
    )
    asked = {"quantize": scheme} if scheme not in (None, "float") else {}
    for flag, more in [
        ("--quantize", asked),
        *(("--toolchain", {"toolchain": name}) for name in settings.toolchains),
    ]:
        try:
            Job.parse(KNOWN_JOB | {"target": target.name} | more)
        except InvalidRequest as error:
            raise InvalidRequest.at((flag,), error.problems[0].message) from None
    return settings


def _hunt(arguments: argparse.Namespace, settings: HuntSettings, journal: Journal) -> HuntResult:
    def announce(run_id: str) -> None:
        if arguments.server:
            Terminal().line(run_link(arguments.server, run_id))

    async def talk(client: AsyncClient) -> HuntResult:
        with show_status() as status:
            return await Hunt(client, settings, journal, status, announce).run(arguments.jobs)

    workers, first = arguments.workers or usable_cores(), settings.toolchain_names[0] or None
    return with_service(arguments.server, workers, talk, toolchain=first)


def _print_result(hunted: HuntResult, report: Path) -> None:
    terminal = Terminal()
    rows = [
        (
            name_of(place, group.core),
            KINDS[group.core.symptom.cause],
            str(len(group.numbers)),
            f"known: {name}"
            if (name := group.core.known_as)
            else group.core.message[:LONGEST_CELL],
        )
        for place, (group, _) in enumerate(hunted.groups, 1)
    ]
    if rows:
        terminal.table(("Finding", "Kind", "Jobs", "What happens"), rows)
        terminal.line()
    if differences := differing(hunted):
        toolchain_names = list(hunted.versions)
        table = [
            (name, *(outcomes[toolchain] for toolchain in toolchain_names))
            for name, outcomes in differences
        ]
        terminal.table(("Where they differ", *toolchain_names), table)
        terminal.line()
    if hunted.coverage.branches:
        terminal.line(f"The jobs took {describe_coverage(hunted.coverage)}.")
    tally = f"{hunted.jobs} jobs, {counted(len(rows), 'group')} of findings"
    terminal.line((tally, "bold"), f": {report}")


HUNT = Subcommand(add_arguments, run)
