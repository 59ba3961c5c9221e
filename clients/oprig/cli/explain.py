"""`oprig explain` finds the first node of a failing job that goes wrong, and the stage to blame."""

import argparse

from oprig.cli.command import Exit, Subcommand
from oprig.cli.failing_job import FailingJob, work_on
from oprig.cli.one_job import add_job_arguments
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.requests import explaining
from oprig.diagnosis.trials import require_failure, verdict_on
from oprig.errors import ServiceError
from oprig.protocol.records import JobRecord
from oprig.reports.explanation import describe_explanation, describe_remedy
from oprig.reports.links import job_link


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only the explanation, as JSON")


def _describe(record: JobRecord) -> str:
    return f"explaining: {record.waiting or record.progress or record.state}"


def run(arguments: argparse.Namespace) -> int:
    async def explain(client: AsyncClient, subject: FailingJob) -> int:
        with show_status() as status:
            job = explaining(subject.job, subject.job_id)
            record = await verdict_on(client, job, lambda now: status(_describe(now)))
        result, _ = require_failure(record)
        terminal, explanation = Terminal(), result.explanation
        if explanation is None:
            why = "; ".join([result.message, *result.notes])
            advice = "`oprig shrink` still works, as it tries each part in a job of its own"
            raise ServiceError(f"the job ended before it was explained ({why}); {advice}")
        if arguments.json:
            print(explanation.model_dump_json(indent=2, ensure_ascii=True))
            return Exit.OK
        terminal.line((record.outcome, "bold red"), f"  {record.target} {record.scheme}")
        terminal.line(f"  {result.message}")
        terminal.line()
        for line in [*describe_explanation(explanation), *describe_remedy(result)]:
            terminal.line(line)
        if arguments.server:
            terminal.line(job_link(arguments.server, subject.job_id or record.id))
        return Exit.OK

    return work_on(arguments, explain, or_whole=True)


EXPLAIN = Subcommand(add_arguments, run)
