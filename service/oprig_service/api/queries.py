"""Reads query strings and headers."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Header
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from sqlalchemy import Connection

from oprig.errors import InvalidRequest
from oprig.job.fields import Count, one_of
from oprig.job.targets import read_target
from oprig.protocol.findings import Cause
from oprig.protocol.records import State
from oprig.protocol.result import Verdict
from oprig.spelling import unknown
from oprig_service.store.records import LONGEST_PAGE
from oprig_service.store.searching import Label, Labelled, as_stored, commit_label
from oprig_service.store.tables import key_of

T = TypeVar("T")
Lister = Callable[[Connection, Mapping[str, str], Labelled, int | None, int], T]

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="A repeat with the same key returns the first record."),
]


class Parameters(BaseModel):
    """A misspelt filter is refused: to ignore it would give a wrong list that looks right."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for name in given:
            if name not in cls.model_fields:
                raise ValueError(unknown("parameter", name, cls.model_fields))
        return given


class Wait(Parameters):
    wait: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Answer as soon as it is finished, or after this many seconds."""


class Paging(Parameters):
    limit: Annotated[int, Field(ge=0, le=LONGEST_PAGE)] = 100
    cursor: Count | None = None
    """This is the `next_cursor` of the page before."""


class RunView(Wait, Paging):
    pass


class BaselineQuery(Parameters):
    label: str
    """The baseline must have this label, such as `branch=main`."""
    name: str | None = None
    """This and the rest describe the run that is to be held against it."""
    commit: str | None = None
    repository: str | None = None
    target: list[str] = Field([], max_length=1000)
    """Write it as in a job's record. Give it again for each target."""


class RunFilter(Paging):
    name: str | None = None
    label: list[Annotated[str, StringConstraints(pattern="=")]] = Field([], max_length=100)
    """`name=value`. Give it again to ask for several. A job has its run's labels too."""
    commit: Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00]+$")] | None = None
    """This is the label `commit`, or its start."""
    verdict: Annotated[Verdict, one_of("verdict", Verdict)] | None = None
    """One of a run's jobs must have it. With `pass`, all of them must."""

    def page_of(self, lister: Lister[T], *, forgiving: bool = False) -> Callable[[Connection], T]:
        """`forgiving` is for labels that were typed: it overlooks capitals and stray spaces."""

        def read(sql: Connection) -> T:
            labelled: list[Label] = [tuple(text.split("=", 1)) for text in self.label]
            if forgiving:
                labelled = [as_stored(sql, *label) for label in labelled]
            labelled += [commit_label(sql, self.commit)] if self.commit else []
            return lister(sql, self.having(), labelled, self.cursor, self.limit)

        return read

    def having(self) -> dict[str, str]:
        others = {"limit", "cursor", "label", "commit", "name"}
        having = self.model_dump(exclude=others, exclude_none=True)
        return having if self.name is None else having | {"name_key": key_of(self.name)}


class JobFilter(RunFilter):
    run_id: str | None = None
    op: str | None = None
    """This finds jobs that are one op, by its name without an overload."""
    state: Annotated[State, one_of("state", State)] | None = None
    cause: Annotated[Cause, one_of("cause", Cause)] | None = None
    scheme: str | None = None
    target: str | None = None
    """Any spelling will do. `tosa` stands for every TOSA target."""

    def having(self) -> dict[str, str]:
        having = super().having()
        if self.target is not None:
            try:
                # An unescaped plus sign arrives as a space.
                name = read_target(having.pop("target").replace(" ", "+")).name
            except ValueError as error:
                raise InvalidRequest.at(("target",), str(error)) from None
            having["family" if name == "tosa" else "target"] = name
        return having
