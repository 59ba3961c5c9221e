"""Smaller graphs that may fail as a specimen does, the boldest first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from oprig.diagnosis.specimen import Specimen, Values
from oprig.diagnosis.steps import PlainStep, references_in, source_of

WINDOW = 6


def windows(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    """A few steps from anywhere in a long graph. Each is quick to try."""
    steps = specimen.steps
    for start in range(0, len(steps) - WINDOW // 2, WINDOW // 2) if len(steps) > WINDOW else ():
        inside, after = steps[start : start + WINDOW], steps[start + WINDOW :]
        read = [*(reference for step in after for reference in step.uses), *specimen.outputs]
        head = replace(specimen, outputs=_results_of(inside, read))
        yield _without(head, steps[:start], values)


def single_outputs(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    outputs = specimen.outputs
    items = [name for name in values if name.partition("[")[0] in outputs and name not in outputs]
    choices = [[output] for output in [*(outputs if outputs[1:] else ()), *items]]
    choices += [[o for o in outputs if o != dropped] for dropped in outputs if outputs[2:]]
    return (replace(specimen, outputs=choice).pruned() for choice in choices)


def tails(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    """The last steps, fed what the earlier ones gave."""
    for kept in _lengths(len(specimen.steps)):
        yield _without(specimen, specimen.steps[:-kept], values)


def heads(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    """An earlier step as the output."""
    for kept in _lengths(len(specimen.steps)):
        read = [reference for step in specimen.steps[kept:] for reference in step.uses]
        if outputs := _results_of(specimen.steps[kept - 1 : kept], read):
            yield replace(specimen, outputs=outputs).pruned()


def single_steps(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    """One step replaced by its value, or bypassed."""
    read = [*(r for step in specimen.steps for r in step.uses), *specimen.outputs]
    for step in specimen.steps:
        results = _results_of([step], read)
        if not set(results) & set(specimen.outputs):
            yield _without(specimen, [step], values)
        for argument in step.uses:
            operand = specimen.operands.get(argument)
            if not (operand and operand.traits.get("constant")):
                yield specimen.rewired(dict.fromkeys(results, argument)).pruned()


def fewer_keywords(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    return _with_simpler(specimen, _without_keywords)


def fewer_arguments(specimen: Specimen, values: Values) -> Iterator[Specimen]:
    """A step without its last argument, a constant, or an item of a list of tensors."""
    constants = [name for name, o in specimen.operands.items() if o.traits.get("constant")]
    return _with_simpler(specimen, lambda step: _simpler_calls(step, constants))


def _with_simpler(
    specimen: Specimen, calls: Callable[[PlainStep], Iterator[PlainStep]]
) -> Iterator[Specimen]:
    for index, step in enumerate(specimen.steps):
        for simpler in calls(step):
            steps = [*specimen.steps[:index], simpler, *specimen.steps[index + 1 :]]
            yield replace(specimen, steps=steps).pruned()


def _without_keywords(step: PlainStep) -> Iterator[PlainStep]:
    yield from [replace(step, kwargs={})] * (len(step.kwargs) > 1)
    for name in step.kwargs:
        yield replace(step, kwargs={k: v for k, v in step.kwargs.items() if k != name})


def _simpler_calls(step: PlainStep, constants: Sequence[str]) -> Iterator[PlainStep]:
    if step.args[1:]:
        yield replace(step, args=step.args[:-1])
    for place, argument in enumerate(step.args):
        before, after = step.args[:place], step.args[place + 1 :]
        if argument in constants and after:
            yield replace(step, args=[*before, None, *after])
        elif isinstance(argument, list) and len(list(references_in(argument))) > 2:
            for dropped in range(len(argument)):
                fewer = argument[:dropped] + argument[dropped + 1 :]
                yield replace(step, args=[*before, fewer, *after])


def _lengths(total: int) -> list[int]:
    """Each length below a small total. For a large one, 1, 2, 3, 4, 8… and as many short of it."""
    powers = [3, *(2**power for power in range(total.bit_length()))]
    return sorted({n for power in powers for n in (power, total - power) if 0 < n < total})


def _results_of(steps: Sequence[PlainStep], read: Sequence[str]) -> list[str]:
    names = {step.name for step in steps}
    return [reference for reference in dict.fromkeys(read) if source_of(reference) in names]


def _without(specimen: Specimen, steps: Sequence[PlainStep], values: Values) -> Specimen:
    kept = [o for o in specimen.outputs if o not in _results_of(steps, specimen.outputs)]
    read = [reference for step in specimen.steps for reference in step.uses]
    return replace(specimen, outputs=kept).with_inputs_for(_results_of(steps, read), values)
