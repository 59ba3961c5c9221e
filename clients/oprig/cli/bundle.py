"""`oprig bundle` writes a job's program, inputs and expected outputs for firmware."""

import argparse
from pathlib import Path

from oprig.bundles import OWN_FILE, bundle_files
from oprig.bundles.c_arrays import STEM
from oprig.bundles.contents import Contents, check_job, gather
from oprig.cli.command import Exit, Subcommand
from oprig.cli.connect import with_service
from oprig.cli.one_job import add_job_arguments, find_job
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.trials import verdict_on
from oprig.errors import NotFound, SuiteError
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.reports.programs import kernels_to_link
from oprig.rules.changes import has_verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    meaning = "where the files go; default bundle"
    parser.add_argument("--out", "-o", type=Path, default="bundle", metavar="DIR", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    found, folder = find_job(arguments), arguments.out
    if not isinstance(found, str):
        check_job(found.job)

    async def make(client: AsyncClient) -> tuple[JobRecord, Contents]:
        with show_status() as status:
            status("running the job")
            if isinstance(found, str):
                record = await _stored(client, found)
            else:
                for data in found.blobs.values():
                    await client.upload(data)
                record = await verdict_on(client, found.job.to_json())
            return record, await gather(client, record)

    record, contents = with_service(arguments.server, 1, make)
    terminal = Terminal()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files = bundle_files(contents)
        # What an earlier bundle has left would pass for a part of this one.
        for path in folder.iterdir() if (folder / f"{STEM}.h").exists() else ():
            if OWN_FILE.fullmatch(path.name):
                path.unlink()
        for name, content in files.items():
            (folder / name).write_bytes(content)
            terminal.line(str(folder / name))
    except OSError as error:
        raise SuiteError(f"cannot write to {folder}: {error.strerror}") from None
    terminal.line(f"Kernels to link: {kernels_to_link(contents.summary)}")
    for sentence in contents.origin:
        terminal.line(sentence)
    # An xfail excuses a build, but the bundle is no better for it.
    if not (record.result and (record.failed or record.cause)):
        return Exit.OK
    terminal.line((record.outcome, "bold red"), f"  {record.result.message}")
    return Exit.FAILURE if has_verdict(record) else Exit.NO_VERDICT


async def _stored(client: AsyncClient, job_id: str) -> JobRecord:
    try:
        record = await client.wait(job_id)
    except NotFound as error:
        raise SuiteError(str(error)) from None
    check_job(Job.parse(record.job))
    if record.result and record.result.compared is None:
        # A result of format 1 does not describe its program.
        return await verdict_on(client, record.job)
    return record


BUNDLE = Subcommand(add_arguments, run)
