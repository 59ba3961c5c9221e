"""Lists changes that may get a job past a fault of the compiler."""

from collections.abc import Iterator, Sequence
from itertools import chain

from oprig.job.change import Candidate
from oprig.job.schema import Job
from oprig.job.schemes import layer_names
from oprig_workers.search.naming import listed

OTHER_SCHEME = {"int8": "16a8w", "16a8w": "int8"}


def other_strategy(job: Job) -> Candidate:
    other = "Performance" if job.all_options.optimise == "Size" else "Size"
    name = other.lower()
    return Candidate(f"Have Vela optimise for {name}.", {"options": {"optimise": other}}, name)


def changes(
    job: Job, suspects: Sequence[list[str]], *, after_lowering: bool
) -> Iterator[Candidate]:
    """Yields the likeliest first. Each suspect lists the nodes that play one part in the fault."""
    if after_lowering and job.canonical_target.npu:
        yield other_strategy(job)
    if (settings := job.quantization) is None:
        return
    names, schemes = layer_names(job.plan), job.node_schemes
    in_floats = (
        "Leave {} in floats" + (", on the CPU" if job.canonical_target.integer_only else "") + "."
    )

    def for_layers(name: str, summary: str, nodes: list[str], scheme: str | bool) -> Candidate:
        layers = dict.fromkeys((names[node] for node in nodes), scheme)
        said = summary.format(listed([f"`{layer}`" for layer in layers]))
        return Candidate(said, {"quantize": {"layers": settings.layers | layers}}, name)

    def for_part(number: int, nodes: list[str]) -> Iterator[Candidate]:
        wide = all(schemes.get(node, settings.scheme) == "16a8w" for node in nodes)
        if wide and job.plan.calls.keys() - nodes:
            yield for_layers(f"int8 {number}", "Quantize {} to int8.", nodes, "int8")
        yield for_layers(f"floats {number}", in_floats, nodes, False)

    other = OTHER_SCHEME[settings.scheme]
    whole = Candidate(f"Quantize the model as {other}.", {"quantize": {"scheme": other}}, other)
    by_part = [list(for_part(*pair)) for pair in enumerate(suspects, 1)][::-1]
    # Many faults are of 16a8w alone, and few of int8 alone.
    early = [whole] if other == "int8" else []
    yield from chain(*by_part[:1], early, *by_part[1:], [] if early else [whole])
    if suspects[1:]:
        yield for_layers("floats", in_floats, list(chain(*suspects)), False)
    channels = "all its channels" if settings.per_channel else "each channel"
    summary = f"Give a weight one scale for {channels}."
    yield Candidate(summary, {"quantize": {"per_channel": not settings.per_channel}}, "channels")
