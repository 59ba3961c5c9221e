"""`oprig worker`. Every command loads this, so the worker itself is imported late."""

import argparse
from pathlib import Path

from oprig.cli.command import Command, Exit, add_setting, needs_extra, whole_number
from oprig.cli.logs import add_log_level, start_logging
from oprig.errors import InvalidRequest
from oprig.hosting.memory import job_limit_mib, usable_mib, usual_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting(parser, "server", "the service to work for", metavar="URL")
    add_setting(parser, "redis", "its queue; without one, wait on the service", metavar="URL")
    add_setting(parser, "token", "with the role `worker`; safer in the environment")
    memory = usable_mib()
    # It cannot know how many more share the machine, and so reckons with a full house.
    fits = job_limit_mib(memory, usual_workers(memory))
    add_setting(parser, "memory_limit_mib", "for a job", fits, type=whole_number(1), metavar="N")
    meaning = "touched whenever the service answers, for a health check"
    add_setting(parser, "alive_file", meaning, type=Path, metavar="FILE")
    add_log_level(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.server:
        raise InvalidRequest.at(("--server",), "say which service to work for")
    with needs_extra("worker"):
        from oprig_workers.supervision.remote import join_lab
    start_logging(arguments.log_level)
    join_lab(
        arguments.server,
        arguments.redis,
        arguments.token,
        arguments.memory_limit_mib,
        arguments.alive_file,
    )
    return Exit.OK


WORKER = Command(add_arguments, run)
