"""Builds a PyTorch module from a job's calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

# These two define the ops that a quantized graph holds beside ATen's.
import executorch.exir.passes.dim_order_ops_registry  # noqa: F401
import torch
import torch.ao.quantization.fx._decomposed
from torch.fx.traceback import annotate, preserve_node_meta
from torch.utils._pytree import tree_leaves

from oprig.errors import Location
from oprig.job.arguments import Call, NodeResult, Operand, TorchName
from oprig.job.limits import Limits
from oprig.job.plan import Plan
from oprig.job.rewrites import RewriteName
from oprig.job.schemes import ARM_MARK
from oprig_workers.frontends.pytorch.each import Each
from oprig_workers.frontends.pytorch.group_calls import call_for_group
from oprig_workers.frontends.pytorch.rewriting import FORMS, in_nhwc
from oprig_workers.messages.stop import Stop
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch

# An exported node has its node's name under this key of `meta["custom"]`.
STEP = "oprig_step"
NODE = "oprig_node"


def aten_op(call: Call) -> Any:
    """The service checks a job against one torch's ops, and a toolchain may have another's."""
    overload = call.overload
    namespace = getattr(torch.ops, overload.namespace)
    try:
        return getattr(getattr(namespace, overload.op), overload.name)
    except AttributeError:
        lack = f"this toolchain's torch {torch.__version__} has no op {overload}"
        raise Stop("unsupported", f"{lack}; use another op, or another toolchain") from None


class Evaluation:
    """Makes one pass through a plan's calls."""

    def __init__(self, tensors: Mapping[Location, Any], device: str = "cpu") -> None:
        self._tensors = tensors
        self._device = device
        self.results: dict[str, Any] = {}

    def step(self, name: str, call: Call, rewrite: RewriteName | None = None) -> Any:
        by_name = self.by_name(call)
        args, kwargs = self.arguments(call, by_name)
        as_given = partial(aten_op(call), *args, **kwargs)
        form = FORMS.get(rewrite) if rewrite else None
        self.results[name] = form(call.overload.op, by_name, as_given) if form else as_given()
        return self.results[name]

    def by_name(self, call: Call) -> dict[str, Any]:
        return {key: self.resolve(value) for key, value in call.arguments.items()}

    def arguments(self, call: Call, by_name: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        arguments = dict(by_name)
        if self._device != "cpu" and any(p.name == "device" for p in call.overload.parameters):
            arguments["device"] = self._device
        # By position as far as possible, as a user's own code would: the Arm passes count on it.
        args = []
        for parameter in call.overload.parameters:
            if parameter.keyword_only or parameter.name not in arguments:
                break
            args.append(arguments.pop(parameter.name))
        return args, arguments

    def resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.resolve(item) for item in value]
        if isinstance(value, Operand):
            return self._tensors[value.location]
        if isinstance(value, NodeResult):
            result = self.results[value.step]
            return result if value.index is None else result[value.index]
        return getattr(torch, value.name) if isinstance(value, TorchName) else value

    def outputs(self, plan: Plan) -> tuple[torch.Tensor, ...]:
        leaves = tree_leaves([self._output(value, plan) for value in plan.outputs])
        return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))

    def _output(self, value: Operand | NodeResult, plan: Plan) -> Any:
        if isinstance(value, NodeResult) and plan.rewrites.get(value.step) == "nhwc":
            with annotate({STEP: value.step}):
                return in_nhwc(self.resolve(value))
        return self.resolve(value)


class Mutation(NamedTuple):
    """Describes an input or a constant that the model writes to."""

    at: Location
    before: Array
    returned: bool
    """The model also returns it, as an in-place op does."""


class JobModule(torch.nn.Module):
    """Holds each constant as its role says, as the Arm passes treat the roles differently.

    One that a call writes to is state, and so a buffer.
    """

    def __init__(self, plan: Plan, job_data: JobData, writes: Sequence[Mutation]) -> None:
        super().__init__()
        self.plan = plan
        self.fed = list(job_data.fed)
        self._names = {at: f"constant{index}" for index, at in enumerate(job_data.constants)}
        self.writes = writes
        self.state = {w.at: self._names[w.at] for w in writes if w.at in self._names}
        roles = {operand.location: operand.tensor.role for operand in plan.operands}
        for at, name in self._names.items():
            tensor, role = to_torch(job_data.constants[at]), roles[at]
            if at in self.state or role in ("buffer", "non_persistent_buffer"):
                self.register_buffer(name, tensor, persistent=role != "non_persistent_buffer")
            elif role == "attribute":
                setattr(self, name, tensor)
            else:
                trains = role == "parameter" and tensor.is_floating_point()
                self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=trains))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        constants = {at: getattr(self, name) for at, name in self._names.items()}
        evaluation = Evaluation(dict(zip(self.fed, inputs, strict=True)) | constants)
        for name, call in self.plan.calls.items():
            mark = self.plan.marks.get(name)
            with annotate({STEP: name} | ({} if mark is None else {ARM_MARK: {"quantized": mark}})):
                evaluation.step(name, call, self.plan.rewrites.get(name))
        return evaluation.outputs(self.plan)


def export(module: torch.nn.Module, inputs: Sequence[Array]) -> torch.export.ExportedProgram:
    """Marks each fx node with the job's node under `STEP`, and with its own name under `NODE`."""
    with preserve_node_meta():
        exported = torch.export.export(module, tuple(map(to_torch, inputs)), strict=False)
    for node in exported.graph.nodes:
        if isinstance(module, torch.fx.GraphModule) and node.meta.get("from_node"):
            custom = node.meta.get("custom", {}) | {NODE: node.meta["from_node"][0].name}
            node.meta["custom"] = custom
    return exported


def evaluate(model: JobModule, job_data: JobData) -> list[Array]:
    """Returns the model's results and then its writes, for another sample."""
    constants = {at: to_torch(array) for at, array in job_data.constants.items()}
    return evaluate_each(model, constants, [job_data.inputs])[0]


def evaluate_each(
    model: JobModule,
    constants: Mapping[Location, torch.Tensor],
    group: Sequence[Sequence[Array]],
) -> list[list[Array]]:
    """The samples share the constants, so a model that writes to them takes one at a time."""
    fed = dict(zip(model.fed, Each.of_inputs(group), strict=True))
    together, count = Evaluation({**constants, **fed}), len(group)
    for name, call in model.plan.calls.items():
        args, kwargs = together.arguments(call, together.by_name(call))
        where = f"{call.overload} ({name}) on a sample"
        together.results[name] = _or_invalid(
            where, call_for_group, count, aten_op(call), args, kwargs
        )
    returned, found = [one.step for one in model.plan.outputs if isinstance(one, NodeResult)], []
    for number in range(count):
        tensors = {**constants, **{at: each.values[number] for at, each in fed.items()}}
        alone = Evaluation(tensors)
        alone.results = {name: together.results[name].values[number] for name in returned}
        written = (tensors[write.at] for write in model.writes)
        found.append(list(map(to_numpy, (*alone.outputs(model.plan), *written))))
    return found


def build_and_run_eager(
    plan: Plan, job_data: JobData, limits: Limits
) -> tuple[JobModule, list[Array]]:
    """Returns the module with its results and writes, or stops with PyTorch's objection."""
    given = job_data.fed | job_data.constants
    tensors = {at: to_torch(array) for at, array in given.items()}
    _refuse_huge_results(plan, tensors, limits)
    layouts = {at: (tensor.shape, tensor.stride()) for at, tensor in tensors.items()}
    evaluation = Evaluation(tensors)
    order: dict[Location, bool] = {}
    for name, call in plan.calls.items():
        where = str(call.overload) if name == "op" else f"{call.overload} ({name})"
        if call.overload.op == "bincount":
            # Its one large value costs gigabytes before the result could be looked at.
            counted = evaluation.resolve(call.arguments["self"])
            bins = _or_invalid(where, lambda t: int(t.max()), counted) + 1 if counted.numel() else 0
            _hold_to("max_tensor_elements", limits, where, bins)
        results = _or_invalid(where, evaluation.step, name, call)
        _hold_to("max_tensor_elements", limits, where, _elements(results))
        if aten_op(call)._schema.is_mutable:
            order |= {at: True for at, tensor in tensors.items() if tensor._version}
    returned = _or_invalid("the outputs", evaluation.outputs, plan)
    _hold_to("max_io_elements", limits, "the job", _elements(returned))
    outputs = _or_invalid("the outputs", lambda: list(map(to_numpy, returned)))
    if not outputs:
        raise Stop("invalid_job", "the job gives no tensor, so there is nothing to compare")
    # Not every op that writes says so in its schema: batch_norm in training does not.
    order |= {at: True for at in given if to_numpy(tensors[at]).tobytes() != given[at].tobytes()}
    writes = [
        Mutation(at, given[at], any(tensors[at] is tensor for tensor in returned))
        for at in order
        # An op such as `t_` changes how an input is seen, and writes nothing.
        if at in job_data.constants or layouts[at] == (tensors[at].shape, tensors[at].stride())
    ]
    return JobModule(plan, job_data, writes).eval(), outputs + [
        to_numpy(tensors[w.at]) for w in writes
    ]


def _or_invalid(where: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (MemoryError, Stop):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n\n")[0]
        raise Stop("invalid_job", f"PyTorch rejects {where}: {reason}") from error


def _refuse_huge_results(
    plan: Plan, tensors: Mapping[Location, torch.Tensor], limits: Limits
) -> None:
    """A few bytes of job can ask for terabytes. Shapes alone show that, at no cost."""
    evaluation = Evaluation({at: tensor.to("meta") for at, tensor in tensors.items()}, "meta")
    for name, call in plan.calls.items():
        try:
            results = evaluation.step(name, call)
        except Exception:
            # Its shape depends on values, or it is wrong, which the real run will put better.
            continue
        _hold_to("max_tensor_elements", limits, str(call.overload), _elements(results))


def _elements(results: Any) -> int:
    return sum(leaf.numel() for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor))


def _hold_to(limit: str, limits: Limits, what: str, size: int) -> None:
    if excess := limits.excess(limit, size):
        raise Stop("invalid_job", f"{what} gives {size:,} elements, {excess}")
