"""Quotes, escapes and corrects users' words for our messages."""

import difflib
import heapq
import json
import math
import re
from collections.abc import Collection, Mapping

MOST_LISTED = 16
MOST_QUOTED = 80
MOST_COMPARED = 40
LONGEST_NAME = 40
PLAIN = re.compile(r"16a8w|(?!(y|n|yes|no|on|off|true|false|null)$)[a-z_][\w.]*", re.IGNORECASE)


def shorten(text: str, most: int = MOST_QUOTED) -> str:
    return text if len(text) <= most else text[:most] + "..."


def quote(value: object) -> str:
    """Shows a user's value in a message, cut short if it is long."""
    return shorten(repr(value))


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def milliseconds(ms: float) -> str:
    """Writes three significant digits, and never an exponent."""
    places = max(2 - math.floor(math.log10(ms)), 0) if 0 < ms < math.inf else 0
    return f"{ms:,.{places}f}"


def short_name(layer: str) -> str:
    """A converter joins the names of all that it has fused. The end of a path says most."""
    first = layer.partition(";")[0]
    return first if len(first) <= LONGEST_NAME else "..." + first[-LONGEST_NAME:]


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def in_yaml(value: object) -> str:
    """Writes settings on one line, to be pasted. YAML 1.1 and 1.2 read them alike."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{in_yaml(k)}: {in_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return value if isinstance(value, str) and PLAIN.fullmatch(value) else json.dumps(value)


def unknown(kind: str, name: object, known: Collection[str]) -> str:
    """Says that `name` is not among `known`, and suggests what was probably meant."""
    message = f"unknown {kind} {quote(name)}"
    if near := _nearest(str(name)[:MOST_QUOTED].lower(), known):
        return f"{message}; did you mean {near!r}?"
    if 0 < len(known) <= MOST_LISTED:
        return f"{message}; choose from {', '.join(map(shorten, known))}"
    return message


def _nearest(word: str, known: Collection[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in known if len(choice) <= 2 * MOST_QUOTED}
    matcher = difflib.SequenceMatcher(b=word)

    def shared_letters(choice: str) -> float:
        matcher.set_seq1(choice)
        return matcher.quick_ratio()

    # A full comparison takes cubic time, and the choices may be thousands of a user's own names.
    likely = heapq.nlargest(MOST_COMPARED, by_lower, key=shared_letters)
    near = difflib.get_close_matches(word, likely, n=1)
    return by_lower[near[0]] if near else None
