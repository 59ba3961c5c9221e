"""Sets Vela up for ExecuTorch, and collects its reports."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from executorch.backends.arm.ethosu import EthosUCompileSpec

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig_simulators import SimulatorError
from oprig_workers.internals import private
from oprig_workers.messages import transcript
from oprig_workers.messages.clues import leaving
from oprig_workers.programs.delegates import load_tosa
from oprig_workers.programs.program import DelegateSource
from oprig_workers.targets.vela_reports import (
    MOST_PRINTED,
    WITH_LAYERS,
    VelaOp,
    errors_in,
    estimates,
    layer_starts,
    read_reports,
    read_streams,
)
from oprig_workers.targets.vela_settings import checked

FUSED = ("TABLE", "CLAMP", "RESCALE")


class VelaCall(NamedTuple):
    """A failure of Vela leaves this as a clue."""

    graph: bytes
    again: Callable[[bytes], None]
    """This compiles another TOSA graph with the same settings."""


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


def watch(sources: dict[bytes, DelegateSource]) -> AbstractContextManager[Any]:
    """Catches each call of Vela, or each delegate would overwrite the last one's files."""

    def watched(vela_compile: Any, tosa: bytes, flags: list[str], **options: Any) -> Any:
        graph, start = bytes(tosa), transcript.mark()

        def again(other: bytes) -> None:
            with TemporaryDirectory(dir=".") as path:
                vela_compile(other, [*flags], **options | {"intermediate_path": Path(path).name})

        with TemporaryDirectory(dir=".") as path, leaving(VelaCall(graph, again)):
            folder = Path(Path(path).name)
            options["intermediate_path"] = str(folder)
            compiled = vela_compile(tosa, [*flags, *WITH_LAYERS], **options)
            reports = read_reports(folder / "output")
            starts = layer_starts(folder / "output", partial(_results, graph))
            streams = read_streams(folder / "output")
        errors = errors_in(transcript.since(start, MOST_PRINTED))
        source = DelegateSource(graph, estimates(reports), starts, reports, streams, errors)
        sources[bytes(compiled.processed_bytes)] = source
        return compiled

    return private.around("vela", watched)


def _results(graph: bytes, ops: list[VelaOp]) -> Iterator[str]:
    """Vela lists a fused operation under its last result, such as the table after a convolution."""
    try:
        nodes = load_tosa(graph).main.nodes
    except SimulatorError:
        nodes = ()
    makers = {tensor.name: node for node in nodes for tensor in node.outputs}
    for kind, result in ops:
        node = makers.get(result)
        while node and node.operator in FUSED and not kind.upper().startswith(node.operator):
            node = makers.get(node.input.name)
        yield node.output.name if node else result
