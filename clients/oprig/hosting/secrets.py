"""Keeps the lab's secrets from the processes that run users' jobs."""

import os
import re
from contextlib import suppress
from urllib.parse import parse_qs, unquote, urlsplit

from oprig.settings import ALL

SECRETS = (*(setting.variable for setting in ALL if setting.secret), "PGPASSWORD", "REDISCLI_AUTH")
# Not in a path: a folder may have such a name, and PATH must stay.
TOKEN = re.compile(r"(?<![\w/-])oprig_[\w-]{43}(?![\w/-])")


def without_secrets(*given: str | None) -> dict[str, str]:
    """Returns the environment for a process that runs users' jobs. `given` are tokens and URLs."""
    secrets = {text.strip() for text in (*given, *map(os.environ.get, SECRETS)) if text}
    for url in list(secrets):
        with suppress(ValueError):
            parts = urlsplit(url)
            secrets |= {unquote(parts.password or ""), *parse_qs(parts.query).get("password", ())}
    secrets.discard("")
    # By value too, since a secret is often passed in under a second name.
    return {
        name: value
        for name, value in os.environ.items()
        if value.strip() not in secrets and not TOKEN.search(value)
    }
