"""Tries changes that may get a job past a fault. One is offered only if the job passes with it."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from oprig.job.schema import Job
from oprig.job.schemes import layer_names
from oprig.protocol.result import Result, Workaround
from oprig.spelling import in_yaml
from oprig_workers.judging.expectations import check_delegation
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.probe import probe
from oprig_workers.search.remedies import listed

OTHER_SCHEME = {"int8": "16a8w", "16a8w": "int8"}
ANY_DELEGATES: dict[str, Any] = {"delegates": "any", "host_ops": {}}
# These are too long to paste, so the job keeps its own.
BULKY = ("calibration", "vela_ini", "outputs")


class CandidateChange(NamedTuple):
    name: str
    """A known fault's label `workaround` uses this name."""
    summary: str
    fields: dict[str, dict[str, Any]]


def changes(
    job: Job, suspects: Sequence[list[str]], *, after_lowering: bool
) -> Iterator[CandidateChange]:
    """Yields the likeliest first. Each suspect lists the nodes that play one part in the fault."""
    if after_lowering and job.canonical_target.npu and job.all_options.optimise != "Size":
        yield CandidateChange(
            "size", "Have Vela optimise for size.", {"options": {"optimise": "Size"}}
        )
    if (settings := job.quantization) is None:
        return
    names, schemes = layer_names(job.plan), job.node_schemes
    in_floats = (
        "Leave {} in floats" + (", on the CPU" if job.canonical_target.integer_only else "") + "."
    )

    def for_layers(
        name: str, summary: str, nodes: list[str], scheme: str | bool
    ) -> CandidateChange:
        layers = dict.fromkeys((names[node] for node in nodes), scheme)
        said = summary.format(listed([f"`{layer}`" for layer in layers]))
        return CandidateChange(name, said, {"quantize": {"layers": settings.layers | layers}})

    def for_part(number: int, nodes: list[str]) -> Iterator[CandidateChange]:
        wide = all(schemes.get(node, settings.scheme) == "16a8w" for node in nodes)
        if wide and job.plan.calls.keys() - nodes:
            yield for_layers(f"int8 {number}", "Quantize {} to int8.", nodes, "int8")
        yield for_layers(f"floats {number}", in_floats, nodes, False)

    other = OTHER_SCHEME[settings.scheme]
    whole = CandidateChange(
        other, f"Quantize the model as {other}.", {"quantize": {"scheme": other}}
    )
    by_part = [list(for_part(*pair)) for pair in enumerate(suspects, 1)][::-1]
    # Many faults are of 16a8w alone, and few of int8 alone.
    early = [whole] if other == "int8" else []
    yield from chain(*by_part[:1], early, *by_part[1:], [] if early else [whole])
    if suspects[1:]:
        yield for_layers("floats", in_floats, list(chain(*suspects)), False)
    channels = "all its channels" if settings.per_channel else "each channel"
    summary = f"Give a weight one scale for {channels}."
    yield CandidateChange(
        "channels", summary, {"quantize": {"per_channel": not settings.per_channel}}
    )


def try_change(job: Job, change: CandidateChange, context: JobContext) -> Workaround | None:
    """The whole job is run again, with its own data, runner and tolerance."""
    changed = _with(job, change.fields)
    asked = _with(changed, {"expect": ANY_DELEGATES}).to_json() | {"xfail": None, "explain": False}
    result = probe(Job.parse(asked | {"keep_values": False}), context, must_fit=True).result
    if result.verdict != "pass":
        return None
    named = list(change.fields)
    if _moves_ops(changed, result):
        changed, named = _with(changed, {"expect": ANY_DELEGATES}), [*named, "expect"]
    whole = {name: changed.to_json()[name] for name in named}
    fields = {n: {k: v for k, v in own.items() if k not in BULKY} for n, own in whole.items()}
    kept = [f"`{name}.{key}`" for name, own in whole.items() for key in BULKY if own.get(key)]
    sentences = [
        change.summary,
        "The job was run so, and passed"
        + (", with nothing delegated" if result.executed == "kernels" else "")
        + ".",
        *([f"Keep its {' and '.join(kept)}."] if kept else []),
    ]
    paste = "\n".join(f"{name}: {in_yaml(value)}" for name, value in fields.items())
    return Workaround(summary=" ".join(sentences), fields=fields, paste=paste)


def _moves_ops(job: Job, result: Result) -> bool:
    """This is true if the job's own `expect` would fail for what is now on the CPU."""
    delegation = result.delegation
    return bool(delegation and any(check_delegation(job, delegation.count, delegation.host_ops)))


def _with(job: Job, fields: dict[str, dict[str, Any]]) -> Job:
    own = job.to_json() | ({"quantize": job.quantization.to_json()} if job.quantization else {})
    merged = {name: own.get(name, {}) | value for name, value in fields.items()}
    return Job.parse(job.to_json() | merged)
