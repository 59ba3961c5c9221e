"""`oprig worker`. Every command loads this, so the worker itself is imported late."""

import argparse

from oprig import settings
from oprig.cli.command import Command, Exit, add_flag, needs_extra
from oprig.cli.logs import start_logging
from oprig.errors import InvalidRequest
from oprig.hosting.memory import job_limit_mib, usable_mib, usual_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, settings.SERVER, meaning="the service to work for")
    add_flag(parser, settings.TOKEN, meaning="with the role `worker`; safer in the environment")
    memory = usable_mib()
    # It cannot know how many more share the machine, and so reckons with a full house.
    fits = job_limit_mib(memory, usual_workers(memory))
    add_flag(parser, settings.MEMORY_LIMIT_MIB, meaning="for a job", default=fits)
    for setting in (settings.REDIS, settings.ALIVE_FILE, settings.LOG_LEVEL):
        add_flag(parser, setting)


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
