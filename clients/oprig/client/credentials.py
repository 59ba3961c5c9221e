"""Reads tokens and passwords as people paste them. No message repeats one."""

import re
from typing import TYPE_CHECKING

from oprig.errors import InvalidRequest

if TYPE_CHECKING:
    import httpx

HIDDEN = "***"
# pytest would otherwise print these functions' arguments with an error.
__tracebackhide__ = True


def read_token(text: str | None) -> str | None:
    """A token from a file or a CI variable often brings a line end, a space or a BOM with it."""
    token = (text or "").removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[!-~]*", token):
        message = "it has a space, a line break or a character beyond ASCII in it; copy it again"
        raise InvalidRequest.at(("token",), message)
    return token or None


def read_server(text: str) -> tuple["httpx.URL", tuple[str, str] | None]:
    """Returns a service's address, and apart from it any user and password that it held."""
    # Every command loads this module, and not every one needs httpx.
    import httpx

    text = text.strip()
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    # A bare / or # in a password makes a part of it read as the port, and the rest as the path.
    cut_short = re.search("[/?#].*@", text.split("://", 1)[-1])
    if url.scheme not in ("http", "https") or not url.host or cut_short:
        hint = "; in a password, write / ? and # as %2F %3F and %23" if "@" in text else ""
        message = f"{hide_secrets(text)!r} is not an http or https URL{hint}"
        raise InvalidRequest.at(("server",), message)
    login = (url.username, url.password) if url.userinfo else None
    return url.copy_with(userinfo=b"", query=None, fragment=None), login


def hide_secrets(word: str) -> str:
    """Takes tokens and passwords out of an address, or out of one word of a command line."""
    login, at, host = word.rpartition("@")
    if ":" in login:
        scheme, separator, _ = login.partition("://")
        word = f"{scheme + separator if separator else ''}{HIDDEN}{at}{host}"
    return hide_tokens(re.sub(r"(?i)(password=)[^&\s]+", rf"\1{HIDDEN}", word))


def hide_tokens(text: str) -> str:
    return re.sub(r"oprig_[\w-]{40,}", HIDDEN, text)
