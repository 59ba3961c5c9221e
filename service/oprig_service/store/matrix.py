"""The support matrix: op by target and scheme, for one toolchain."""

from collections import defaultdict
from typing import NamedTuple, get_args

from sqlalchemy import Connection, func, select

from oprig.job.fields import Answer
from oprig.job.toolchains import DEFAULT
from oprig_service.store.briefs import Brief, briefs_of
from oprig_service.store.grid import Column, column_of
from oprig_service.store.tables import op_calls
from oprig_service.support import Support

WORST_FIRST = get_args(Support)


class Evidence(Answer):
    support: Support
    """The worst that any call shows."""
    job: Brief
    """The latest that shows it."""
    calls: dict[Support, int]


class MatrixRow(Answer):
    op: str
    """With its overload."""
    cells: list[Evidence | None]


class Matrix(Answer):
    toolchain: str
    toolchains: list[str]
    columns: list[Column]
    rows: list[MatrixRow]


class _Group(NamedTuple):
    """The calls of one cell that are alike."""

    versions: str
    support: Support
    calls: int
    latest: int


def support_matrix(sql: Connection, toolchain: str | None) -> Matrix:
    c = op_calls.c
    names = sorted(sql.scalars(select(c.toolchain).distinct()), key=lambda n: (n != DEFAULT, n))
    toolchain = toolchain or next(iter(names), DEFAULT)
    kind = (c.op, c.target, c.scheme, c.versions, c.support)
    query = select(*kind, func.count(), func.max(c.job))
    groups: dict[tuple[str, str, str], list[_Group]] = defaultdict(list)
    for row in sql.execute(query.filter_by(toolchain=toolchain).group_by(*kind)):
        groups[row.op, row.target, row.scheme].append(_Group(*row[-4:]))
    current = {at: _worst_first(rows) for at, rows in groups.items()}
    briefs = briefs_of(sql, [rows[0].latest for rows in current.values()])
    cells = {
        at: Evidence(
            support=rows[0].support,
            job=briefs[rows[0].latest],
            calls={row.support: row.calls for row in rows},
        )
        for at, rows in current.items()
    }
    headings = sorted({at[1:] for at in cells}, key=lambda heading: str(heading).lower())
    return Matrix(
        toolchain=toolchain,
        toolchains=names + [toolchain] * (toolchain not in names),
        columns=[column_of((*heading, toolchain)) for heading in headings],
        rows=[
            MatrixRow(op=op, cells=[cells.get((op, *heading)) for heading in headings])
            for op in sorted({at[0] for at in cells})
        ],
    )


def _worst_first(rows: list[_Group]) -> list[_Group]:
    """What older versions of the toolchain did says nothing of today's."""
    versions = max(rows, key=lambda row: row.latest).versions
    current = (row for row in rows if row.versions == versions)
    return sorted(current, key=lambda row: WORST_FIRST.index(row.support))
