"""Finds out who is calling, and whether they may."""

import secrets
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from oprig.errors import Forbidden, Unauthorized
from oprig_service.api.context import Context, Service
from oprig_service.api.guard import foreign_caller
from oprig_service.roles import GRANTS
from oprig_service.settings import Settings, is_loopback
from oprig_service.store import tokens

_bearer = HTTPBearer(auto_error=False, description="From `oprig token create`, if tokens are on.")


@dataclass(frozen=True)
class Caller:
    name: str
    grants: frozenset[str]
    has_token: bool = True

    def require(self, grant: str) -> None:
        if grant in self.grants:
            return
        role = next(role for role, granted in GRANTS.items() if grant in granted)
        if self.has_token:
            raise Forbidden(f"the token {self.name!r} lacks the role `{role}`")
        raise Forbidden("this service takes only its own workers: it has no --redis and no tokens")


OWN_WORKER = Caller("(local worker)", frozenset(GRANTS["worker"]))


def _identify(sql: Connection, secret: str | None, settings: Settings) -> Caller:
    if secret and (token := tokens.find(sql, secret)):
        return Caller(token.name, frozenset().union(*(GRANTS[r] for r in token.roles.split())))
    if tokens.in_use(sql) or not is_loopback(settings.host):
        wrong = "the token is unknown or revoked" if secret else "this service needs a token"
        raise Unauthorized(f"{wrong}; set OPRIG_TOKEN, or send `Authorization: Bearer …`")
    grants = GRANTS["program"] | (GRANTS["worker"] if settings.redis else set())
    return Caller("(anonymous)", frozenset(grants), has_token=False)


async def _caller(
    request: Request,
    service: Service,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Caller:
    secret = credentials.credentials if credentials else None
    if secret and secrets.compare_digest(secret.encode(), service.worker_secret.encode()):
        return OWN_WORKER
    caller = await service.read(_identify, secret, service.settings)
    # A page on another site cannot know a token. Without one, its address gives it away.
    if not caller.has_token and (reason := foreign_caller(request)):
        raise Forbidden(reason)
    return caller


async def caller_of(request: Request, service: Context) -> Caller:
    """Serves a route that does without FastAPI's dependencies."""
    return await _caller(request, service, await _bearer(request))


Calling = Annotated[Caller, Depends(_caller)]


def may(grant: str) -> Any:
    async def check(caller: Calling) -> None:
        caller.require(grant)

    return Depends(check)


async def _turn_away_other_sites(request: Request, service: Service) -> None:
    reason = foreign_caller(request)
    if reason and not await service.read(tokens.in_use):
        raise Forbidden(reason)


OPEN = Depends(_turn_away_other_sites)
"""This marks a route that needs no token."""
