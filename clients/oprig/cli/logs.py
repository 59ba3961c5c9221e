"""Sends the logs of the service and of workers to standard error."""

import logging


def start_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Ours alone: libraries log URLs, which can hold passwords.
    logging.getLogger("oprig").setLevel(level.upper())
