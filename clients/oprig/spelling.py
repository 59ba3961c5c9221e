"""Users' words in our messages: quoted, made printable, or corrected."""

import difflib
from collections.abc import Collection

MOST_LISTED = 16
MOST_QUOTED = 80


def quote(value: object) -> str:
    """Show a user's value in a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= MOST_QUOTED else text[:MOST_QUOTED] + "..."


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def unknown(kind: str, name: object, known: Collection[str]) -> str:
    """Say that `name` is not among `known`, and suggest what was probably meant."""
    by_lower = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(str(name)[:MOST_QUOTED].lower(), by_lower, n=1)
    message = f"unknown {kind} {quote(name)}"
    if near:
        return f"{message}; did you mean {by_lower[near[0]]!r}?"
    if 0 < len(known) <= MOST_LISTED:
        return f"{message}; choose from {', '.join(known)}"
    return message
