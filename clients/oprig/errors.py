"""Defines every error that oprig raises, typed by who has to act."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oprig.spelling import shorten

Location = tuple[str | int, ...]
MOST_MESSAGE = 2000


@dataclass(frozen=True)
class Problem:
    """Describes one mistake in a job or a run, and where it is."""

    location: Location
    message: str
    code: str | None = None
    """A program reads this, where it has to tell one kind of mistake from another."""

    def __post_init__(self) -> None:
        # Either may hold a user's words, of any length.
        short = tuple(shorten(part) if isinstance(part, str) else part for part in self.location)
        object.__setattr__(self, "location", short)
        object.__setattr__(self, "message", shorten(self.message, MOST_MESSAGE))

    @property
    def field(self) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location)
        return "".join(parts).removeprefix(".")

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.location else self.message


class OprigError(Exception):
    """All of oprig's errors derive from this. A verdict of `fail` is a result, and no error."""


class InvalidRequest(OprigError, ValueError):
    """A job, a run or a query is malformed, or past a limit."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = list(problems)

    @classmethod
    def at(cls, location: Location, message: str, code: str | None = None) -> "InvalidRequest":
        return cls([Problem(location, message, code)])

    def under(self, *prefix: str | int) -> "InvalidRequest":
        return InvalidRequest([replace(p, location=(*prefix, *p.location)) for p in self.problems])


class SuiteError(OprigError):
    """A suite file cannot be read, or holds a mistake."""


class CaptureError(OprigError):
    """A module does not export, does not fit its inputs, or holds what a graph cannot say."""


class NotFailing(OprigError):
    """A job was to be shrunk, explained or reproduced, but has no failure that could be."""


class TooLarge(OprigError):
    """A request body or a blob is past its limit."""


class NotFound(OprigError):
    """The service has no such job, run or blob."""


class Conflict(OprigError):
    """The request contradicts an earlier one."""


class Forbidden(OprigError):
    """The service refuses this caller."""


class Unauthorized(Forbidden):
    """The service needs a token, and got none that it knows."""


class NoSpace(OprigError):
    """The service's disk is full. Nothing of the request was kept."""


class Unreachable(OprigError):
    """The service did not answer, even after retries."""


class ServiceError(OprigError):
    """The service failed, or what answered is not an oprig service."""


class WaitTimeout(OprigError, TimeoutError):
    """The caller's time ran out. The job or run itself carries on."""


STATUS_CODES: dict[type[OprigError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    InvalidRequest: 422,
    Unreachable: 503,
    NoSpace: 507,
}
