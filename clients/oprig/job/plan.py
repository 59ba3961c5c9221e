"""Turns a job's op or graph into checked calls, which the service checks and the worker runs."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from oprig.errors import InvalidRequest, Location
from oprig.job.arguments import Call, Given, NodeResult, Operand, choose_overload, is_out
from oprig.job.ops import Overload, find_overloads, split_name
from oprig.job.step import Step
from oprig.job.tensor import Argument, Tensor, tensors_in
from oprig.spelling import quote, unknown

REFERENCE = re.compile(r"\$([^\[\]]+)(?:\[(-?\d{1,9})\])?")


@dataclass(frozen=True)
class Outline:
    """Holds the fields of a job that say what it computes, as they were written."""

    op: str | None
    graph: list[Step] | None
    inputs: list[Argument]
    kwargs: dict[str, Argument]
    out: Tensor | None
    outputs: list[int | str] | None
    calibration: list[list[Argument]]


@dataclass(frozen=True)
class Plan:
    operands: list[Operand]
    """The job supplies these tensors: its inputs in order, then its keywords and literals."""
    calls: dict[str, Call]
    outputs: list[Operand | NodeResult]
    calibration: list[dict[Location, Tensor]]
    """Each calibration sample has tensors that stand in for operands."""
    modules: dict[str, str]
    """A node has the path of the module that makes the call here, if the job gives one."""
    marks: dict[str, bool]
    """A node has its `quantized` here, if the job gives that."""
    rewrites: Mapping[str, Any] = field(default_factory=dict)
    """A node has its entry of the job's `rewrites` here."""


def plan_job(job: Outline, fed_back: Collection[int] = ()) -> Plan:
    inputs = Given(("inputs",), job.inputs).items()
    calls: dict[str, Call] = {}
    outputs: list[Operand | NodeResult] = []
    if job.op is not None:
        calls["op"] = _plan_op(job, job.op, inputs)
        outputs = _op_outputs(job, calls)
    elif job.graph is not None:
        scope = _Scope(inputs, calls)
        for index, step in enumerate(job.graph):
            scope.add(index, step)
        outputs = _graph_outputs(job, scope)
    operands = {at: Operand(at, tensor) for at, tensor in tensors_in(job.inputs, ("inputs",))}
    for call in calls.values():
        operands |= {found.location: found for found in _operands_in([*call.arguments.values()])}
    ordered = sorted(operands.values(), key=_input_order)
    steps = list(zip(calls, job.graph or (), strict=False))
    modules = {name: step.module for name, step in steps if step.module}
    marks = {name: step.quantized for name, step in steps if step.quantized is not None}
    return Plan(ordered, calls, outputs, _plan_calibration(job, ordered, fed_back), modules, marks)


def _input_order(operand: Operand) -> tuple[bool, Location]:
    in_inputs = operand.location[0] == "inputs"
    return not in_inputs, operand.location if in_inputs else ()


def _operands_in(value: Any) -> Iterator[Operand]:
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _operands_in(item)


def _overloads(name: str, at: Location) -> list[Overload]:
    try:
        return find_overloads(name)
    except ValueError as error:
        raise InvalidRequest.at(at, str(error)) from None


def _plan_op(job: Outline, name: str, inputs: list[Given]) -> Call:
    overloads = _overloads(name, ("op",))
    named = split_name(name)[1] is not None
    kwargs = {key: Given(("kwargs", key), value) for key, value in job.kwargs.items()}
    if job.out is not None:
        kwargs["out"] = Given(("out",), job.out)
    if named and job.out is None:
        overloads += _functional_forms(overloads[0])
    return choose_overload(overloads, ("inputs",), inputs, kwargs, named=named)


def _functional_forms(overload: Overload) -> list[Overload]:
    """An out variant that is given no out tensor means the form that allocates its own."""
    own = [parameter.name for parameter in overload.parameters if not is_out(parameter)]
    kinds = [parameter.type for parameter in overload.parameters if not is_out(parameter)]
    return [
        other
        for other in find_overloads(overload.op)
        if other != overload
        and [(p.name, p.type) for p in other.parameters] == list(zip(own, kinds, strict=True))
    ]


def _result(calls: dict[str, Call], step: str, index: int | None, at: Location) -> NodeResult:
    overload = calls[step].overload
    returns = overload.returns
    if not returns:
        raise InvalidRequest.at(at, f"{overload} returns nothing")
    if len(returns) == 1 and returns[0].endswith("[]"):
        # How many there are depends on the shapes, so PyTorch checks this index.
        return NodeResult(step, index, returns[0] if index is None else returns[0][:-2])
    if index is not None and not -len(returns) <= index < len(returns):
        raise InvalidRequest.at(at, f"{overload} has no result {index}: it gives {len(returns)}")
    if len(returns) == 1:
        return NodeResult(step, None, returns[0])
    whole = "Tensor[]" if set(returns) <= {"Tensor", "Tensor[]"} else "Any[]"
    return NodeResult(step, index, whole if index is None else returns[index])


class _Scope:
    """A node of a graph can refer to the inputs, and to the nodes before it."""

    def __init__(self, inputs: list[Given], calls: dict[str, Call]) -> None:
        self.inputs = inputs
        self.calls = calls

    def add(self, index: int, step: Step) -> None:
        at = ("graph", index)
        name = step.name or f"step {index}"
        if name in self.calls:
            raise InvalidRequest.at((*at, "name"), f"an earlier node is named {name!r} too")
        args = [self.resolve(given) for given in Given((*at, "args"), step.args).items()]
        kwargs = {k: self.resolve(Given((*at, "kwargs", k), v)) for k, v in step.kwargs.items()}
        overloads = _overloads(step.op, (*at, "op"))
        named = split_name(step.op)[1] is not None
        try:
            self.calls[name] = choose_overload(overloads, (*at, "args"), args, kwargs, named=named)
        except InvalidRequest as error:
            problem = error.problems[0]
            if problem.location[0] == "graph":
                raise
            raise InvalidRequest.at(
                problem.location, f"{problem.message}, in graph[{index}]", problem.code
            ) from None

    def resolve(self, given: Given) -> Given:
        value = given.value
        if isinstance(value, Tensor):
            message = 'put this tensor in `inputs`, and refer to it by position, as in "$0"'
            raise InvalidRequest.at(given.location, message)
        if isinstance(value, str) and value.startswith("$"):
            return self._follow(value, given.location)
        if isinstance(value, list):
            items = given.items()
            resolved = [self.resolve(item) for item in items]
            if any(new is not old for new, old in zip(resolved, items, strict=True)):
                return Given(given.location, resolved)
        return given

    def _follow(self, text: str, at: Location) -> Given:
        reference = REFERENCE.fullmatch(text)
        if not reference:
            raise InvalidRequest.at(at, f'{quote(text)} is not like "$0", "$name" or "$name[1]"')
        name, index = reference[1], None if reference[2] is None else int(reference[2])
        if name in self.calls:
            return Given(at, _result(self.calls, name, index, at))
        if not re.fullmatch(r"[0-9]{1,9}", name):
            raise InvalidRequest.at(at, unknown("earlier node", name, self.calls))
        if int(name) >= len(self.inputs):
            raise InvalidRequest.at(
                at, f"there is no {text}: the job has {len(self.inputs)} inputs"
            )
        given = self.inputs[int(name)]
        if index is None:
            return given
        if not isinstance(given.value, list) or not -len(given.value) <= index < len(given.value):
            raise InvalidRequest.at(at, f"input {name} has no item {index}")
        return given.item(index)


def _as_output(given: Given, at: Location) -> Operand | NodeResult:
    if isinstance(given.value, Tensor):
        return Operand(given.location, given.value)
    if isinstance(given.value, NodeResult) and given.value.type.startswith("Tensor"):
        return given.value
    raise InvalidRequest.at(at, "this gives no tensor, so there is nothing to compare")


def _op_outputs(job: Outline, calls: dict[str, Call]) -> list[Operand | NodeResult]:
    if job.outputs is None:
        return [_as_output(Given((), _result(calls, "op", None, ("op",))), ("op",))]
    outputs = []
    for given in Given(("outputs",), job.outputs).items():
        at = given.location
        if not isinstance(given.value, int):
            raise InvalidRequest.at(at, "the outputs of an op are indices, as in [1, 2]")
        outputs.append(_as_output(Given(at, _result(calls, "op", given.value, at)), at))
    return outputs


def _graph_outputs(job: Outline, scope: _Scope) -> list[Operand | NodeResult]:
    if job.outputs is None:
        at = ("graph", len(scope.calls) - 1)
        return [_as_output(Given(at, _result(scope.calls, [*scope.calls][-1], None, at)), at)]
    outputs = []
    for given in Given(("outputs",), job.outputs).items():
        if not str(given.value).startswith("$"):
            message = 'the outputs of a graph are references, as in ["$y", "$r[1]"]'
            raise InvalidRequest.at(given.location, message)
        outputs.append(_as_output(scope.resolve(given), given.location))
    return outputs


def _plan_calibration(
    job: Outline, operands: list[Operand], fed_back: Collection[int]
) -> list[dict[Location, Tensor]]:
    variables = enumerate(o for o in operands if not o.tensor.constant)
    fed = [o for n, o in variables if o.location[0] == "inputs" and n not in fed_back]
    # A sample may repeat all the inputs, or leave out weights, plain values and what is fed back.
    positions = list(dict.fromkeys(operand.location[1] for operand in fed))
    samples = []
    for number, sample in enumerate(job.calibration):
        at = ("quantize", "calibration", number)
        if len(sample) not in (len(job.inputs), len(positions)):
            raise InvalidRequest.at(
                at,
                f"a sample has an entry for each of the {len(job.inputs)} inputs, or for each of "
                f"the {len(positions)} that hold a tensor and are not constant; "
                f"this has {len(sample)}",
            )
        entries = Given(at, sample).items()
        by_position = dict(
            enumerate(entries)
            if len(sample) == len(job.inputs)
            else zip(positions, entries, strict=True)
        )
        samples.append({o.location: _stand_in(o, by_position[o.location[1]]) for o in fed})
    return samples


def _stand_in(operand: Operand, given: Given) -> Tensor:
    for index in map(int, operand.location[2:]):
        if not isinstance(given.value, list) or index >= len(given.value):
            raise InvalidRequest.at(given.location, "expected a list like the input's")
        given = given.item(index)
    own, tensor = operand.tensor, given.value
    if not isinstance(tensor, Tensor):
        try:
            tensor = Tensor.parse({"data": tensor, "dtype": own.element_type})
        except InvalidRequest as error:
            raise InvalidRequest.at(given.location, error.problems[0].message) from None
    if (tensor.dimensions, tensor.element_type) != (own.dimensions, own.element_type):
        raise InvalidRequest.at(
            given.location,
            f"this is {tensor.element_type}{tensor.dimensions}, "
            f"but the input is {own.element_type}{own.dimensions}",
        )
    return tensor.model_copy(update={"layout": own.layout})
