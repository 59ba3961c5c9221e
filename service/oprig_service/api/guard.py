"""Keeps web pages out of a service without tokens. A browser sends any page's requests."""

import re
from collections.abc import Mapping

from oprig.spelling import quote
from oprig_service.settings import is_loopback

AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]+))?")


def _loopback_port(authority: str) -> str | None:
    """Give the port of `host:port` if the host is this machine, and otherwise None."""
    parts = AUTHORITY.fullmatch(authority)
    return (parts["port"] or "80") if parts and is_loopback(parts["v6"] or parts["name"]) else None


def foreign_caller(headers: Mapping[str, str]) -> str | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    # Any port will do in `Host`, as a tunnel changes it. A foreign name means DNS rebinding.
    if (port := _loopback_port(host)) is None:
        return f"the Host {quote(host)} is refused: use localhost or 127.0.0.1, or turn tokens on"
    if origin is not None and _loopback_port(origin.removeprefix("http://")) != port:
        return f"the Origin {quote(origin)} is refused: other sites may not call this service"
    return None
