"""Vela as ExecuTorch calls it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig_simulators import SimulatorError
from oprig_workers.compiling.build import Build
from oprig_workers.internals import private
from oprig_workers.programs.delegates import load_tosa
from oprig_workers.programs.program import Source
from oprig_workers.vela.reports import WITH_LAYERS, estimates, read_reports, rows
from oprig_workers.vela.settings import checked

FUSED = ("TABLE", "CLAMP", "RESCALE")


def compile_spec(job: Job) -> Any:
    settings = Vela.of(job)
    checked(job, settings)
    return EthosUCompileSpec(
        job.canonical_target.name,
        system_config=settings.system_config,
        memory_mode=settings.memory_mode,
        extra_flags=settings.extra_flags,
        config_ini=settings.config,
    )


@contextmanager
def watch() -> Iterator[dict[bytes, Source]]:
    """Catch each call of Vela: left to itself, each delegate overwrites the last one's files."""
    sources = {}

    def watched(vela_compile: Any, tosa: bytes, flags: list[str], **options: Any) -> Any:
        with TemporaryDirectory(dir=".") as path:
            folder = Path(Path(path).name)
            options["intermediate_path"] = str(folder)
            compiled = vela_compile(tosa, [*flags, WITH_LAYERS], **options)
            blob, graph = bytes(compiled.processed_bytes), bytes(tosa)
            reports = read_reports(folder / "output")
        sources[blob] = Source(graph, estimates(reports), _cycles(reports, graph), reports)
        return compiled

    with private.around("vela", watched):
        yield sources


def again(build: Build, job: Job) -> Build:
    """The same program, with each of its TOSA graphs put through Vela for this job."""
    spec, blobs = compile_spec(job), {}
    sources: dict[bytes, Source] = {}
    for blob, source in build.sources.items():
        with watch() as made:
            private.compile_tosa(source.tosa, spec)
        (blobs[blob],) = made
        sources |= made
    file = private.read_pte(build.pte)
    for stored in file.program.backend_delegate_data:
        stored.data = blobs[bytes(stored.data)]
    for delegate in file.program.execution_plan[0].delegates:
        delegate.compile_specs = private.compile_specs(spec)
    # Reading leaves an empty list, which would take bytes that a fresh compile does not write.
    file.program.named_data = None
    return replace(build, pte=private.write_pte(file), sources=sources)


def _cycles(reports: dict[str, str], graph: bytes) -> dict[str, int]:
    """Vela lists a fused operation under its last result, such as the table after a convolution."""
    cycles: Counter[str] = Counter()
    try:
        makers = {
            tensor.name: node for node in load_tosa(graph).main.nodes for tensor in node.outputs
        }
    except SimulatorError:
        return {}
    for row in rows(reports, "layers"):
        operator, node = row["Original Operator"].upper(), makers.get(row["Name"])
        while node and node.operator in FUSED and not operator.startswith(node.operator):
            node = makers.get(node.input.name)
        cycles[node.output.name if node else row["Name"]] += int(row["Op Cycles"])
    return dict(cycles)
