"""A program's cycles and memory, each marked as estimated or measured."""

from collections.abc import Mapping

from executorch.exir import schema

from oprig.protocol.result import Figure, Performance
from oprig_simulators import ethosu
from oprig_workers.compiling.vela import AREAS
from oprig_workers.subject import Subject


def estimate(subject: Subject) -> Performance | None:
    program = subject.program
    calls = (step for step in program.instructions if isinstance(step, schema.DelegateCall))
    on_npu = {i: d.blob for i, d in enumerate(program.delegates) if d.backend == "EthosUBackend"}
    blobs = [on_npu[call.delegate_index] for call in calls if call.delegate_index in on_npu]
    if not blobs:
        return None
    figures = {"scratch_bytes": max(ethosu.load(blob).scratch_size for blob in blobs)}
    if estimates := {b: subject.sources[b].estimates for b in blobs if b in subject.sources}:
        for name in ("cycles", "npu_cycles"):
            figures[name] = sum(estimates[blob][name] for blob in blobs)
        # Delegates take turns with the working space, while the constants of all stay in place.
        # A program stores equal delegates once.
        for kind in AREAS:
            working = max(each[f"{kind}_working"] for each in estimates.values())
            constants = sum(each[f"{kind}_constants"] for each in estimates.values())
            figures[f"{kind}_bytes"] = working + constants
    return Performance(
        **{name: Figure(value=value, source="estimated") for name, value in figures.items()}
    )


def with_measured(
    performance: Performance | None, measured: Mapping[str, int]
) -> Performance | None:
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    return (performance or Performance()).model_copy(update=figures) if figures else performance
