"""A job's calls as a PyTorch module."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch.fx.traceback import annotate
from torch.utils._pytree import tree_leaves

from oprig.arguments import Call, Operand, StepResult, TorchName
from oprig.errors import Location
from oprig.limits import Limits
from oprig.plan import Plan
from oprig_workers.arrays import Array, to_numpy, to_torch
from oprig_workers.case import Case
from oprig_workers.draft import Stop

# With `Model.marks_steps`, an exported node has its step's name under this key of `meta["custom"]`.
STEP = "oprig_step"


def aten_op(call: Call) -> Any:
    return getattr(getattr(torch.ops.aten, call.overload.op), call.overload.name)


class Evaluation:
    """One pass through a plan's calls."""

    def __init__(self, tensors: Mapping[Location, torch.Tensor], device: str = "cpu") -> None:
        self._tensors = tensors
        self._device = device
        self._results: dict[str, Any] = {}

    def step(self, name: str, call: Call) -> Any:
        arguments = {key: self.resolve(value) for key, value in call.arguments.items()}
        if self._device != "cpu" and any(p.name == "device" for p in call.overload.parameters):
            arguments["device"] = self._device
        # By position as far as possible, as a user's own code would: the Arm passes count on it.
        args = []
        for parameter in call.overload.parameters:
            if parameter.keyword_only or parameter.name not in arguments:
                break
            args.append(arguments.pop(parameter.name))
        self._results[name] = aten_op(call)(*args, **arguments)
        return self._results[name]

    def resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.resolve(item) for item in value]
        if isinstance(value, Operand):
            return self._tensors[value.location]
        if isinstance(value, StepResult):
            result = self._results[value.step]
            return result if value.index is None else result[value.index]
        return getattr(torch, value.name) if isinstance(value, TorchName) else value

    def outputs(self, plan: Plan) -> tuple[torch.Tensor, ...]:
        leaves = tree_leaves(self.resolve(plan.outputs))
        return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))


class Model(torch.nn.Module):
    """Holds each constant as its role says, as the Arm passes treat the roles differently.

    One that a call writes to is state, and so a buffer.
    """

    def __init__(self, plan: Plan, case: Case, written: Sequence[Location]) -> None:
        super().__init__()
        self._plan = plan
        self._fed = list(case.fed)
        self._names = {at: f"constant{index}" for index, at in enumerate(case.constants)}
        self.has_state = bool(written)
        self.marks_steps = False
        roles = {operand.location: operand.tensor.role for operand in plan.operands}
        for at, name in self._names.items():
            tensor, role = to_torch(case.constants[at]), roles[at]
            if at in written or role in ("buffer", "non_persistent_buffer"):
                self.register_buffer(name, tensor, persistent=role != "non_persistent_buffer")
            elif role == "attribute":
                setattr(self, name, tensor)
            else:
                trains = role == "parameter" and tensor.is_floating_point()
                self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=trains))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        constants = {at: getattr(self, name) for at, name in self._names.items()}
        evaluation = Evaluation(dict(zip(self._fed, inputs, strict=True)) | constants)
        for name, call in self._plan.calls.items():
            with annotate({STEP: name}) if self.marks_steps else nullcontext():
                evaluation.step(name, call)
        return evaluation.outputs(self._plan)

    def call(
        self,
        module: torch.nn.Module,
        inputs: Sequence[Array],
        through: Callable[..., Any] | None = None,
    ) -> list[Array]:
        """Run a module that was made from this one, and leave its state as it was."""
        with self.keeping_state(module):
            return [to_numpy(output) for output in (through or module)(*map(to_torch, inputs))]

    @contextmanager
    def keeping_state(self, module: torch.nn.Module) -> Iterator[None]:
        # Not by name, which the quantizer changes; not in submodules, which are its observers.
        buffers = list(module.buffers(recurse=False)) if self.has_state else []
        before = [buffer.clone() for buffer in buffers]
        with torch.no_grad():
            yield
            for buffer, values in zip(buffers, before, strict=True):
                buffer.copy_(values)


class Reference(NamedTuple):
    model: Model
    module: torch.nn.Module
    """What gives the right outputs: the model itself, or its quantized form."""


def ask_pytorch(plan: Plan, case: Case, limits: Limits) -> tuple[Model, list[Array]]:
    """Give the module and its outputs, or stop with PyTorch's reason for rejecting the job."""
    tensors = {at: to_torch(array) for at, array in (case.fed | case.constants).items()}
    _refuse_huge_results(plan, tensors, limits)
    evaluation = Evaluation(tensors)
    for name, call in plan.calls.items():
        where = str(call.overload) if name == "op" else f"{call.overload} ({name})"
        _or_invalid(where, evaluation.step, name, call)
    outputs = _or_invalid("the outputs", lambda: list(map(to_numpy, evaluation.outputs(plan))))
    if not outputs:
        raise Stop("invalid_job", "the job gives no tensor, so there is nothing to compare")
    # Not every op that writes says so in its schema: batch_norm in training does not.
    written = [
        at
        for at, array in case.constants.items()
        if tensors[at]._version or to_numpy(tensors[at]).tobytes() != array.tobytes()
    ]
    return Model(plan, case, written).eval(), outputs


def _or_invalid(where: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except MemoryError:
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
            results = tree_leaves(evaluation.step(name, call))
        except Exception:
            # Its shape depends on values, or it is wrong, which the real run will put better.
            continue
        size = sum(result.numel() for result in results if isinstance(result, torch.Tensor))
        if excess := limits.excess("max_tensor_elements", size):
            raise Stop("invalid_job", f"{call.overload} gives {size:,} elements, {excess}")
