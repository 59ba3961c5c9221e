"""`oprig repro` writes a script and a bug report for a failing job."""

import argparse
from pathlib import Path

from oprig.cli.command import Exit, Subcommand
from oprig.cli.failing_job import FailingJob, work_on
from oprig.cli.one_job import add_job_arguments
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.reproduction import REPORT_FILE, reproduce
from oprig.errors import SuiteError
from oprig.hunting.journal import NAME as JOURNAL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    meaning = "where the files go; default repro"
    parser.add_argument("--out", "-o", type=Path, default="repro", metavar="DIR", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.out
    if (folder / JOURNAL).exists():
        raise SuiteError(f"--out: {folder} holds a hunt, whose {REPORT_FILE} would be lost")

    async def make(client: AsyncClient, subject: FailingJob) -> dict[str, bytes]:
        with show_status() as status:
            status("running the job")
            labels = {"reproduces": subject.job_id or subject.job.case_name}
            return await reproduce(client, subject.job, labels)

    files = work_on(arguments, make)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
            Terminal().line(str(folder / name))
    except OSError as error:
        raise SuiteError(f"cannot write to {folder}: {error.strerror}") from None
    return Exit.OK


REPRO = Subcommand(add_arguments, run)
