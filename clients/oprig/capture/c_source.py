"""Finds the models that a C or C++ file holds as arrays or as string literals."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

from oprig.errors import CaptureError
from oprig.job.programs import HEAD_BYTES
from oprig.spelling import quote

# No pattern here backtracks, so the time is linear in any text.
STRING = r'"(?:[^"\\\n]|\\.)*+"?'
COMMENT_OR_STRING = re.compile(rf"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|({STRING})", re.DOTALL)
INITIALIZER = re.compile(rf'\{{(?!\s*+")([^{{}}]*+)(\}}?)|((?:{STRING}\s*+)++)', re.DOTALL)
NUMBER = re.compile(r"(?:\([\w ]++\)\s*+)?(-?)(0[xX][0-9a-fA-F]{1,16}|[0-9]{1,22})[uUlL]{0,3}")
NAME = re.compile(r"(\w++)\s*+\[[^\[\]]*+\][^\[\]]*+\Z")
LONGEST_DECLARATION = 400
ELEMENT_BYTES = (1, 4, 8, 2)
PIECE = 2**20


def decode_source(source: bytes) -> str:
    """PowerShell saves what `xxd` prints as UTF-16. json's rule knows such text by its start."""
    return source.decode(json.detect_encoding(source), errors="replace")


def arrays_in(source: str, is_model: Callable[[bytes], bool]) -> list[tuple[str, bytes]]:
    """Returns the name and the bytes of each array whose first bytes `is_model` accepts."""
    text, found = COMMENT_OR_STRING.sub(r" \1", source), list[tuple[str, bytes]]()
    for match in INITIALIZER.finditer(text):
        numbers, closed, strings = match.groups()
        if len(match[0]) < HEAD_BYTES:
            continue
        width = _element_bytes(numbers, is_model) if numbers else None
        data = _string_bytes(strings) if strings else b""
        if not (width or is_model(data[:HEAD_BYTES])):
            continue
        named = NAME.search(text[max(0, match.start() - LONGEST_DECLARATION) : match.start()])
        name = named[1] if named else f"array{len(found)}"
        if width and not closed:
            raise CaptureError(f"the array `{name}` is damaged: it has no closing brace")
        try:
            found.append((name, b"".join(_pieces(numbers, width)) if width else data))
        except ValueError as error:
            raise CaptureError(f"the array `{name}` cannot be read: {error}") from None
    return found


def _element_bytes(numbers: str, is_model: Callable[[bytes], bool]) -> int | None:
    """Some tools write a model as little-endian words, to have it aligned."""
    first = numbers[:PIECE].split(",", HEAD_BYTES)[:HEAD_BYTES]
    for width in ELEMENT_BYTES:
        with suppress(ValueError):
            if is_model(b"".join(_element(text, width) for text in first[: HEAD_BYTES // width])):
                return width
    return None


def _pieces(numbers: str, width: int) -> Iterator[bytes]:
    """A list of all the numbers would take ten times the memory of their text."""
    numbers, start = numbers.rstrip().removesuffix(","), 0
    while start <= len(numbers):
        end = numbers.find(",", start + PIECE)
        end = len(numbers) if end < 0 else end
        yield b"".join([_element(text, width) for text in numbers[start:end].split(",")])
        start = end + 1


@lru_cache(maxsize=4096)
def _element(text: str, width: int) -> bytes:
    if not (number := NUMBER.fullmatch(text.strip())):
        raise ValueError(f"{quote(text.strip())} is no number")
    sign, digits = number.groups()
    value = int(sign + digits, 8 if digits.isdecimal() and digits[0] == "0" else 0)
    try:
        return value.to_bytes(width, "little", signed=value < 0)
    except OverflowError:
        raise ValueError(f"{text.strip()} does not fit {8 * width} bits") from None


def _string_bytes(strings: str) -> bytes:
    parts = (part[1:-1] for part in re.findall(STRING, strings) if "\\" in strings[:64])
    try:
        # An escape that C has and Python lacks would only raise a warning.
        escaped = (re.sub(r"\\([\\?])", _as_hex, part).encode("latin-1") for part in parts)
        return b"".join(codecs.escape_decode(part)[0] for part in escaped)
    except ValueError:
        return b""


def _as_hex(escape: re.Match[str]) -> str:
    return f"\\x{ord(escape[1]):02x}"
