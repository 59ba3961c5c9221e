"""The service that a command talks to: the one named, or a private one."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from oprig.cli.command import add_setting
from oprig.client import Client
from oprig.local import local_service


def add_server(parser: argparse.ArgumentParser) -> None:
    add_setting(parser, "server", "the service to use, instead of a private one", metavar="URL")


@contextmanager
def connect(server: str | None, *, workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        url = server or stack.enter_context(local_service(workers=workers))
        yield stack.enter_context(Client(url))
