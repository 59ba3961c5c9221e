"""`oprig bundle` writes a job's program, inputs and expected outputs for firmware."""

import argparse
import re
from pathlib import Path

from oprig.bundles import DEFAULT_PREFIX, bundle_files, is_own_file
from oprig.bundles.contents import FRAMES, VECTORS, Contents, check_job, gather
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
from oprig.protocol.result import FIRST_SAMPLES
from oprig.reports.programs import kernels_to_link
from oprig.rules.changes import has_verdict
from oprig.spelling import counted, quote

MOST_VECTORS = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    meaning = "where the files go; default bundle"
    parser.add_argument("--out", "-o", type=Path, default="bundle", metavar="DIR", help=meaning)
    meaning = (
        f"begins each symbol and file, so that bundles link together; default {DEFAULT_PREFIX}"
    )
    parser.add_argument(
        "--prefix", type=_prefix, default=DEFAULT_PREFIX, metavar="NAME", help=meaning
    )
    meaning = f"how many the self-test has; default {VECTORS}, or {FRAMES} frames of a stream"
    parser.add_argument("--vectors", type=_count, metavar="N", help=meaning)


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", text):
        wanted = "a letter, and then up to 39 letters, digits or underscores"
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {quote(text)}")
    return text


def _count(text: str) -> int:
    """One vector could not show a stale output."""
    if text not in map(str, range(2, MOST_VECTORS + 1)):
        raise argparse.ArgumentTypeError(f"expected 2 to {MOST_VECTORS}, not {quote(text)}")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    found, folder, prefix = find_job(arguments), arguments.out, arguments.prefix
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
            status("finding test vectors")
            return record, await gather(client, record, arguments.vectors)

    tflite = not isinstance(found, str) and found.job.is_tflite
    record, contents = with_service(arguments.server, 1, make, tflite=tflite)
    terminal = Terminal()
    try:
        files = bundle_files(contents, prefix)
        folder.mkdir(parents=True, exist_ok=True)
        # What an earlier bundle has left would pass for a part of this one.
        for path in folder.iterdir() if (folder / f"{prefix}_bundle.h").exists() else ():
            if is_own_file(path.name, prefix):
                path.unlink()
        for name, content in files.items():
            (folder / name).write_bytes(content)
            terminal.line(str(folder / name))
    except OSError as error:
        raise SuiteError(f"cannot write to {folder}: {error.strerror}") from None
    terminal.line(f"Kernels to link: {kernels_to_link(contents.summary)}")
    for sentence in [*contents.origin, *_describe_self_test(contents, prefix)]:
        terminal.line(sentence)
    # An xfail excuses a build, but the bundle is no better for it.
    if not (record.result and (record.failed or record.cause)):
        return Exit.OK
    terminal.line((record.outcome, "bold red"), f"  {record.result.message}")
    return Exit.FAILURE if has_verdict(record) else Exit.NO_VERDICT


def _describe_self_test(contents: Contents, prefix: str) -> list[str]:
    vectors = contents.vectors
    checked = sum(vector.is_checked for vector in vectors)
    size = sum(tensor.values.nbytes for vector in vectors for tensor in vector.tensors)
    said = [f"The self-test has {counted(len(vectors), 'vector')}, in {size:,} bytes."]
    if checked < len(vectors):
        unchecked = len(vectors) - checked
        said[0] += f" The outputs of {unchecked} were NOT checked against a reference."
    if contents.section:
        placed = [f"The program lies in the section {contents.section}."]
    else:
        macro = f"{prefix.upper()}_PROGRAM_SECTION"
        placed = (
            [f"Define {macro}, so that the NPU can read the program."] if contents.has_npu else []
        )
    return said + contents.gaps + placed


async def _stored(client: AsyncClient, job_id: str) -> JobRecord:
    try:
        record = await client.wait(job_id)
    except NotFound as error:
        raise SuiteError(str(error)) from None
    check_job(job := Job.parse(record.job))
    result = record.result
    # A result of format 1 does not describe its program, and older streams kept no frames.
    if result and (
        result.compared is None or (job.is_ordered and FIRST_SAMPLES not in result.artifacts)
    ):
        return await verdict_on(client, record.job)
    return record


BUNDLE = Subcommand(add_arguments, run)
