"""`oprig serve`. Every `oprig` command loads this, so the server itself is imported late."""

import argparse
import ipaddress
from pathlib import Path

from oprig.cli.command import Command, Exit, add_setting, whole_number
from oprig.errors import ServiceError
from oprig.limits import Limits
from oprig.local import usable_cores


def _loopback(host: str) -> str:
    address = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    try:
        if ipaddress.ip_address(address).is_loopback:
            return address
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{host!r} is not a loopback address, and the service has no way to tell who is calling; "
        "reach it from other machines through an SSH tunnel"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting(parser, "host", "a loopback address", "127.0.0.1", type=_loopback)
    add_setting(parser, "port", "0 takes a free one", 8000, type=whole_number(0, 65535))
    add_setting(parser, "data_dir", "for jobs and blobs", "oprig-data", type=Path, metavar="DIR")
    workers = whole_number(0, 1024)
    add_setting(parser, "workers", "local workers", usable_cores(), type=workers, metavar="N")
    for name, field in Limits.model_fields.items():
        meaning = "most " + str(field.description).lower().rstrip(".")
        add_setting(parser, name, meaning, field.default, type=whole_number(1), metavar="N")
    # For `oprig.local_service`: a free port, throwaway data, and an end when stdin closes.
    parser.add_argument("--private", action="store_true", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    try:
        from oprig_service.server import serve, serve_privately
    except ModuleNotFoundError as error:
        raise ServiceError(
            f"this install is the client alone (it has no {error.name}); "
            "give --server URL, or install oprig with the extra [all]"
        ) from None
    limits = Limits(**{name: getattr(arguments, name) for name in Limits.model_fields})
    if arguments.private:
        serve_privately(arguments.workers, limits)
    else:
        serve(arguments.host, arguments.port, arguments.data_dir, arguments.workers, limits)
    return Exit.OK


SERVE = Command("Start the service, with local workers.", add_arguments, run)
