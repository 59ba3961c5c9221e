"""Keeps a service without tokens to this machine's own users: no web page, and no proxy."""

import re

from fastapi import Request

from oprig.spelling import quote
from oprig_service.settings import is_loopback

AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]+))?")
FORWARDING = re.compile(
    r"via|.*forwarded.*|.*-(real|client|connecting)-ip|x-original-.*|x-envoy-.*"
)


def _loopback_port(authority: str) -> str | None:
    """Returns the port of `host:port` if the host is this machine, and otherwise None."""
    parts = AUTHORITY.fullmatch(authority)
    return (parts["port"] or "80") if parts and is_loopback(parts["v6"] or parts["name"]) else None


def _sign_of_a_proxy(request: Request) -> str | None:
    for name in request.headers:
        if FORWARDING.fullmatch(name):
            return f"it has the header {quote(name)}"
    # Unless it is told to, nginx adds no header, and puts this service's own address in `Host`.
    return "it is in HTTP/1.0, as nginx's are" if request.scope["http_version"] == "1.0" else None


def foreign_caller(request: Request) -> str | None:
    if sign := _sign_of_a_proxy(request):
        return (
            f"this request seems to be forwarded ({sign}), and the service has no tokens; "
            "make one with `oprig token create`"
        )
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    # Any port will do in `Host`, as a tunnel changes it. A foreign name means DNS rebinding.
    if (port := _loopback_port(host)) is None:
        return f"the Host {quote(host)} is refused: use localhost or 127.0.0.1, or turn tokens on"
    if origin is not None and _loopback_port(origin.removeprefix("http://")) != port:
        return f"the Origin {quote(origin)} is refused: other sites may not call this service"
    return None
