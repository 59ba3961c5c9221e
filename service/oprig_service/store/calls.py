"""Keeps the last result of each call of an op, which is what the support matrix is made of."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from oprig.errors import InvalidRequest
from oprig.job.schema import Job
from oprig_service.store.documents import read_document
from oprig_service.store.tables import jobs, key_of, op_calls
from oprig_service.support import Support, call_in, has_own_terms, releases_in

_THIS = op_calls.c.key == bindparam("which")
_LAST = select(op_calls.c.job).where(_THIS)
_ADD = insert(op_calls)
_RENEW = update(op_calls).where(_THIS)


def note_call(
    sql: Connection,
    row: Any,
    job: Mapping[str, Any],
    support: Support,
    versions: Mapping[str, str],
) -> None:
    """`row` has the job's serial, target, scheme and toolchain."""
    key = key_of(row.target, row.scheme, row.toolchain, call_in(job))
    diff = {"job": row.serial, "support": support, "versions": key_of(releases_in(versions))}
    if (last := sql.scalar(_LAST, {"which": key})) is not None:
        if last < row.serial:
            sql.execute(_RENEW, {"which": key, **diff})
        return
    try:
        op = str(Job.parse(job).plan.calls["op"].overload)
    except InvalidRequest:
        # Only an earlier release took it.
        return
    place = {"op": op, "target": row.target, "scheme": row.scheme, "toolchain": row.toolchain}
    sql.execute(_ADD, {"key": key, **place, **diff})


def fill_op_calls(sql: Connection) -> None:
    """Derives a new, empty `op_calls` from the jobs that are stored."""
    c = jobs.c
    # A job's name stands for its call here, so that a million documents need not be read.
    latest = select(func.max(c.serial)).where(c.support.is_not(None))
    latest = latest.group_by(c.name_key, c.op, c.target, c.scheme, c.toolchain)
    one = select(c.serial, c.target, c.scheme, c.toolchain, c.support, c.job, c.result)
    for number in sql.scalars(latest).all():
        row = sql.execute(one.filter_by(serial=number)).one()
        versions = read_document(row.result).get("versions", {})
        if not has_own_terms(job := read_document(row.job)):
            note_call(sql, row, job, row.support, versions)
