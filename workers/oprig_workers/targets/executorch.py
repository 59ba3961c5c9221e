"""Sets ExecuTorch up for a job's target, from that target's row in `BACKENDS`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig_workers.programs.program import DelegateSource
from oprig_workers.targets import ethos_u, vgf


def compile_spec(job: Job) -> Any:
    if job.canonical_target.npu:
        return ethos_u.compile_spec(job)
    return resolve_name(job.canonical_target.backend.compile_spec)(Recipe.of(job).tosa_spec)


def quantizer_for(job: Job) -> Any:
    return resolve_name(job.canonical_target.backend.quantizer)(compile_spec(job))


def partitioner_for(job: Job) -> Any | None:
    name = job.canonical_target.backend.partitioner
    return resolve_name(name)(compile_spec(job)) if name else None


@contextmanager
def watch_compilers() -> Iterator[dict[bytes, DelegateSource]]:
    """Records what each delegate's blob is made from."""
    sources: dict[bytes, DelegateSource] = {}
    with ethos_u.watch(sources), vgf.watch(sources):
        yield sources
