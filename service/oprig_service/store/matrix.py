"""The support matrix: op by target and scheme."""

from collections import defaultdict
from typing import get_args

from sqlalchemy import Connection, func, select

from oprig.job.fields import Answer
from oprig_service.store.briefs import Brief, briefs_of
from oprig_service.store.grid import Column
from oprig_service.store.tables import jobs
from oprig_service.support import Support


class Evidence(Answer):
    support: Support
    job: Brief


class MatrixRow(Answer):
    op: str
    cells: list[Evidence | None]


class Matrix(Answer):
    columns: list[Column]
    rows: list[MatrixRow]


def support_matrix(sql: Connection) -> Matrix:
    c = jobs.c
    kind = (c.support, c.op, c.target, c.scheme)
    query = select(*kind, func.max(c.serial)).where(c.support.in_(get_args(Support)))
    latest = sql.execute(query.group_by(*kind)).all()
    briefs = briefs_of(sql, [row[-1] for row in latest])
    found: dict[tuple[str, str, str], list[Evidence]] = defaultdict(list)
    for support, op, target, scheme, serial in sorted(latest, key=lambda row: -row[-1]):
        found[op, target, scheme].append(Evidence(support=support, job=briefs[serial]))
    cells = {at: _decisive(newest_first) for at, newest_first in found.items()}
    headings = sorted({at[1:] for at in cells}, key=lambda heading: str(heading).lower())
    return Matrix(
        columns=[Column(target=target, scheme=scheme) for target, scheme in headings],
        rows=[
            MatrixRow(op=op, cells=[cells.get((op, *heading)) for heading in headings])
            for op in sorted({at[0] for at in cells})
        ],
    )


def _decisive(newest_first: list[Evidence]) -> Evidence:
    """The worst of the latest run, so that a right job does not hide the wrong one beside it."""
    run = newest_first[0].job.run
    together = [each for each in newest_first if each.job.run == run] if run else newest_first[:1]
    return min(together, key=lambda each: get_args(Support).index(each.support))
