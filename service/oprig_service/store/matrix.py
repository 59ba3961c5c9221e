"""The support matrix tabulates ops by target and scheme, for one toolchain."""

from collections import defaultdict
from typing import NamedTuple, get_args

from sqlalchemy import Connection, func, select

from oprig.job.fields import Answer
from oprig.job.toolchains import DEFAULT
from oprig_service.store.grid import Column, column_of
from oprig_service.store.job_summaries import JobSummary, summaries_of
from oprig_service.store.tables import op_calls
from oprig_service.support import Support

WORST_FIRST = get_args(Support)


class SupportCell(Answer):
    support: Support
    """This is the worst that any call shows."""
    job: JobSummary
    """This is the latest job that shows it."""
    calls: dict[Support, int]


class MatrixRow(Answer):
    op: str
    """The name includes its overload."""
    cells: list[SupportCell | None]


class SupportMatrix(Answer):
    toolchain: str
    toolchains: list[str]
    columns: list[Column]
    rows: list[MatrixRow]


class _Group(NamedTuple):
    """Groups the calls of one cell that are alike."""

    versions: str
    support: Support
    calls: int
    latest: int


def support_matrix(sql: Connection, toolchain: str | None) -> SupportMatrix:
    c = op_calls.c
    names = sorted(sql.scalars(select(c.toolchain).distinct()), key=lambda n: (n != DEFAULT, n))
    toolchain = toolchain or next(iter(names), DEFAULT)
    kind = (c.op, c.target, c.scheme, c.versions, c.support)
    query = select(*kind, func.count(), func.max(c.job))
    groups: dict[tuple[str, str, str], list[_Group]] = defaultdict(list)
    for row in sql.execute(query.filter_by(toolchain=toolchain).group_by(*kind)):
        groups[row.op, row.target, row.scheme].append(_Group(*row[-4:]))
    current = {at: _worst_first(rows) for at, rows in groups.items()}
    summaries = summaries_of(sql, [rows[0].latest for rows in current.values()])
    cells = {
        at: SupportCell(
            support=rows[0].support,
            job=summaries[rows[0].latest],
            calls={row.support: row.calls for row in rows},
        )
        for at, rows in current.items()
    }
    headings = sorted({at[1:] for at in cells}, key=lambda heading: str(heading).lower())
    return SupportMatrix(
        toolchain=toolchain,
        toolchains=names + ([toolchain] if toolchain not in names else []),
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
