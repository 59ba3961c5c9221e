"""Keeps web pages out. A browser will send any page's requests to a loopback port."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from oprig.spelling import quote
from oprig_service.api.refusals import refusal

AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]+))?")


def loopback_port(authority: str) -> str | None:
    """Give the port of `host:port` if the host is this machine, and otherwise None."""
    parts = AUTHORITY.fullmatch(authority.lower())
    if parts is None:
        return None
    try:
        host = parts["v6"] or parts["name"]
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return None
    return (parts["port"] or "80") if local else None


def objection(host: str, origin: str | None) -> str | None:
    # Any port will do in `Host`, as a tunnel changes it. A foreign name means DNS rebinding.
    if (port := loopback_port(host)) is None:
        return f"the Host {quote(host)} is refused: use localhost or 127.0.0.1"
    if origin is not None and loopback_port(origin.removeprefix("http://")) != port:
        return f"the Origin {quote(origin)} is refused: other sites may not call this service"
    return None


class LoopbackGuard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        reason = objection(headers.get("host", ""), headers.get("origin"))
        await (refusal(403, reason) if reason else self._app)(scope, receive, send)
