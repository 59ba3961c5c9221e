"""A program's cycles and memory, each marked as estimated or measured."""

from collections.abc import Callable, Iterable, Mapping

from oprig.result import Figure, Performance
from oprig_simulators import ethosu
from oprig_workers.subject import Subject

# Delegates run one after another, and take turns with the same scratch memory.
COMBINED_BY: dict[str, Callable[[Iterable[int]], int]] = {
    "cycles": sum,
    "npu_cycles": sum,
    "sram_bytes": max,
    "dram_bytes": max,
    "flash_bytes": sum,
}


def estimate(subject: Subject) -> Performance | None:
    blobs = [d.blob for d in subject.program.delegates if d.backend == "EthosUBackend"]
    if not blobs:
        return None
    estimates = [subject.sources[blob].estimates for blob in blobs if blob in subject.sources]
    figures = {
        name: combine(estimated[name] for estimated in estimates)
        for name, combine in COMBINED_BY.items()
        if estimates
    }
    figures["scratch_bytes"] = max(ethosu.load(blob).scratch_size for blob in blobs)
    return Performance(
        **{name: Figure(value=value, source="estimated") for name, value in figures.items()}
    )


def with_measured(
    performance: Performance | None, measured: Mapping[str, int]
) -> Performance | None:
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    return (performance or Performance()).model_copy(update=figures) if figures else performance
