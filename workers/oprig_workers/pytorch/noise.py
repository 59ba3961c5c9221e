"""How far rounding can move each output. A long or ill-conditioned graph magnifies it.

A target may round each value inside the graph the other way than the reference does. So the
reference is run again with such values nudged, and how far its outputs move is the noise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.op_kinds import computes
from oprig_workers.pytorch.forms import Form
from oprig_workers.pytorch.model import export

TRIALS = 24
# A float result is nudged by this many of its last places: a long sum is off by more than one.
LAST_PLACES = {torch.float32: 64, torch.float64: 64}
FEW_PLACES = 2
# In steps. A value that is this near to its grid was only moved, and not computed.
ON_GRID = 1e-3


class _Nudged(torch.fx.Interpreter):
    """Trial 0 nudges everything up, trial 1 down, and the rest at random."""

    def __init__(
        self, module: torch.fx.GraphModule, trial: int, spared: set[torch.fx.Node]
    ) -> None:
        super().__init__(module)
        self._trial, self._spared = trial, spared
        self._random = torch.Generator().manual_seed(trial)

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        if node in self._spared:
            return result
        if node.target is torch.ops.quantized_decomposed.quantize_per_tensor.default:
            return self._nudge_steps(node, result)
        if _computes_floats(node):
            return tree_map_only(torch.Tensor, self._nudge_float, result)
        return result

    def _nudge_steps(self, node: torch.fx.Node, result: torch.Tensor) -> torch.Tensor:
        # An input is quantized by the same kernel on both sides.
        if node.all_input_nodes[0].op != "call_function":
            return result
        real, scale, _, lowest, highest, _ = self.fetch_args_kwargs_from_env(node)[0]
        steps = real / scale
        rounded = (steps - steps.round()).abs() > ON_GRID
        nudged: torch.Tensor = result.long() + self._directions(result) * rounded
        return nudged.clamp(lowest, highest).to(result.dtype)

    def _nudge_float(self, result: torch.Tensor) -> torch.Tensor:
        if not result.is_floating_point() or result.element_size() == 1:
            return result
        share = LAST_PLACES.get(result.dtype, FEW_PLACES) * torch.finfo(result.dtype).eps
        # Into a tensor of the same strides, which a later view counts on.
        factors = 1 + share * self._directions(result).double()
        return torch.empty_like(result).copy_(result * factors)

    def _directions(self, like: torch.Tensor) -> torch.Tensor:
        if self._trial < 2:
            return torch.tensor(1 - 2 * self._trial)
        return torch.randint(-1, 2, like.shape, generator=self._random)


def _computes_floats(node: torch.fx.Node) -> bool:
    """An ATen op whose result stays a float, and is not a view of, or written into, another."""
    op = node.target
    return (
        isinstance(op, torch._ops.OpOverload)
        and op.namespace == "aten"
        and not any(returned.alias_info for returned in op._schema.returns)
        and not any("quantize_per" in str(user.target) for user in node.users)
    )


def spread(form: Form, inputs: Sequence[Array], *, inside: bool = False) -> list[Array]:
    """For each element of each output, the furthest that it moves.

    With `inside`, an output's own last rounding is left out.
    """
    module = form.module
    if not isinstance(module, torch.fx.GraphModule):
        module = export(module, inputs).module(check_guards=False)
        form = Form.of(form.model, module)
    plain, spared = form.call(inputs), _last_roundings(module) if inside else set()
    furthest: list[Array] = [np.zeros(output.shape) for output in plain]
    for trial in range(TRIALS):
        nudged = form.call(inputs, _Nudged(module, trial, spared).run)
        furthest = list(map(np.maximum, furthest, map(_distance, nudged, plain)))
    return furthest


def _last_roundings(module: torch.fx.GraphModule) -> set[torch.fx.Node]:
    """The nodes whose results nothing computes with."""
    last: set[torch.fx.Node] = set()
    for node in reversed(module.graph.nodes):
        ops = (str(user.target).partition(".")[2] for user in node.users if user.op != "output")
        if last.issuperset(node.users) and not any(map(computes, ops)):
            last.add(node)
    return last


def _distance(one: Array, other: Array) -> Array:
    if one.shape != other.shape:
        return np.full(other.shape, np.inf)
    with np.errstate(all="ignore"):
        apart = np.abs(one.astype(np.complex128) - other.astype(np.complex128))
        same = (one == other) | ((one != one) & (other != other))
    return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
