"""Sets Vela up for ExecuTorch, and collects its reports."""

from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig_simulators import SimulatorError
from oprig_workers.internals import private
from oprig_workers.programs.delegates import load_tosa
from oprig_workers.programs.program import DelegateSource
from oprig_workers.targets.vela_reports import WITH_LAYERS, estimates, read_reports, rows
from oprig_workers.targets.vela_settings import checked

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


def watch(sources: dict[bytes, DelegateSource]) -> AbstractContextManager[Any]:
    """Catches each call of Vela, or each delegate would overwrite the last one's files."""

    def watched(vela_compile: Any, tosa: bytes, flags: list[str], **options: Any) -> Any:
        with TemporaryDirectory(dir=".") as path:
            folder = Path(Path(path).name)
            options["intermediate_path"] = str(folder)
            compiled = vela_compile(tosa, [*flags, WITH_LAYERS], **options)
            blob, graph = bytes(compiled.processed_bytes), bytes(tosa)
            reports = read_reports(folder / "output")
        sources[blob] = DelegateSource(graph, estimates(reports), _cycles(reports, graph), reports)
        return compiled

    return private.around("vela", watched)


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
