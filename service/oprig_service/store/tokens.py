"""Stores access tokens. Only their digests are kept."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from oprig.errors import InvalidRequest
from oprig.spelling import unknown
from oprig_service.store.tables import now, tokens

_ACTIVE = tokens.c.revoked_at.is_(None)
_LISTED = select(tokens.c.name, tokens.c.roles, tokens.c.created_at, tokens.c.revoked_at)
_BY_DIGEST = _LISTED.where(_ACTIVE, tokens.c.digest == bindparam("digest"))
_ANY = select(tokens.c.name).limit(1)


class Token(NamedTuple):
    name: str
    roles: str
    """The roles are separated by spaces."""
    created_at: datetime
    revoked_at: datetime | None


def _digest(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def create(sql: Connection, name: str, roles: Iterable[str]) -> str:
    if name in active_names(sql):
        raise InvalidRequest.at((), f"there is a token named {name!r} already; revoke it first")
    secret = f"oprig_{secrets.token_urlsafe(32)}"
    row = {"digest": _digest(secret), "name": name, "roles": " ".join(roles), "created_at": now()}
    sql.execute(insert(tokens), row)
    return secret


def revoke(sql: Connection, name: str) -> None:
    if name not in (names := active_names(sql)):
        raise InvalidRequest.at((), unknown("token", name, names))
    sql.execute(update(tokens).where(_ACTIVE, tokens.c.name == name).values(revoked_at=now()))


def listing(sql: Connection) -> list[Token]:
    return [Token(*row) for row in sql.execute(_LISTED.order_by(tokens.c.created_at))]


def active_names(sql: Connection) -> list[str]:
    return [token.name for token in listing(sql) if token.revoked_at is None]


def find(sql: Connection, secret: str) -> Token | None:
    row = sql.execute(_BY_DIGEST, {"digest": _digest(secret)}).first()
    return Token(*row) if row else None


def in_use(sql: Connection) -> bool:
    """Revoked ones count: to revoke the last token must not open the service to everyone."""
    return sql.scalar(_ANY) is not None
