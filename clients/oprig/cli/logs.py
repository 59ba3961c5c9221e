"""Logs of the service and of workers, on standard error."""

import argparse
import logging

from oprig.cli.command import add_setting
from oprig.spelling import unknown

LEVELS = ("debug", "info", "warning", "error")


def _read_level(text: str) -> str:
    if text.lower() not in LEVELS:
        raise argparse.ArgumentTypeError(unknown("level", text, LEVELS))
    return text.lower()


def add_log_level(parser: argparse.ArgumentParser) -> None:
    add_setting(parser, "log_level", ", ".join(LEVELS), "info", type=_read_level, metavar="LEVEL")


def start_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Ours alone: libraries log URLs, which can hold passwords.
    logging.getLogger("oprig").setLevel(level.upper())
