"""Improves post-training quantization, on the graph that `prepare_pt2e` gives.

This file needs only torch and torchao. The worker imports it, and an export script holds a copy.
"""

import dataclasses
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torchao.quantization import pt2e

# A node's arguments have too many types for a checker to follow.
Node = Any
Samples = Sequence[Sequence[torch.Tensor]]
Visit = Callable[[Node, Any], Any]
Roundings = dict[Node, Callable[[torch.Tensor], torch.Tensor]]

OBSERVERS = {
    "histogram": pt2e.HistogramObserver,
    "min_max": pt2e.MinMaxObserver,
    "moving_average": pt2e.MovingAverageMinMaxObserver,
}
# Outside its range, each activation is constant to within half a step of int8.
VARIES_WITHIN = {
    "hardswish": (-3, math.inf),
    "hardsigmoid": (-3, 3),
    "sigmoid": (-6.5, 6.5),
    "tanh": (-3.2, 3.2),
    "silu": (-10, math.inf),
    "gelu": (-4, math.inf),
}
# Each layer has its channels on this axis, counted from the end.
CHANNEL_AXES = {"linear": -1, "conv1d": -2, "conv2d": -3}
# If a channel of their input is scaled by a positive number, so is that of their result.
POINTWISE = ("relu", "leaky_relu", "dropout", "clone")
POOLING = ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "upsample_nearest2d")
# A channel that calibration has hardly seen may be larger later, so no gain is above this.
MOST_GAIN = 16
# All samples are in memory at once. They are thinned out to about this many input values.
MOST_VALUES = 2**22
FEWEST_SAMPLES, MOST_SAMPLES = 8, 128


def with_observer(config: Any, name: str, epsilon: float) -> Any:
    """Returns one of Arm's configurations, with another observer for its activations."""
    observer = OBSERVERS[name].with_args(eps=epsilon)
    spec = dataclasses.replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return dataclasses.replace(config, input_activation=spec, output_activation=spec)


def clip(prepared: GraphModule) -> None:
    """Spends no range on values that the next activation does not tell apart."""
    readers: dict[torch.nn.Module, list[Node]] = {}
    for node in prepared.graph.find_nodes(op="call_module"):
        readers.setdefault(prepared.get_submodule(node.target), []).extend(_readers(node))
    for observer, nodes in readers.items():
        ranges = [VARIES_WITHIN.get(op_of(node), (-math.inf, math.inf)) for node in nodes]
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        if low > -math.inf and isinstance(observer, tuple(OBSERVERS.values())):
            observer.register_forward_pre_hook(lambda _, x, a=low, b=high: x[0].clamp(a, b))


def _readers(observer: Node) -> list[Node]:
    """Where the scheme changes, one observer follows another."""
    users = ([user] if user.op != "call_module" else _readers(user) for user in observer.users)
    return [reader for readers in users for reader in readers]


def add_biases(module: GraphModule) -> None:
    """Gives each layer a bias to correct. This comes before `prepare_pt2e`."""
    for node in list(module.graph.nodes):
        if (
            op_of(node) in CHANNEL_AXES
            and not any(node.args[2:3])
            and node.args[1].op == "get_attr"
        ):
            weight, name = operator.attrgetter(node.args[1].target)(module), f"{node.name}_bias"
            module.register_parameter(name, torch.nn.Parameter(weight.new_zeros(len(weight))))
            with module.graph.inserting_before(node):
                bias = module.graph.get_attr(name)
            bias.meta["val"] = node.meta["val"].new_zeros(len(weight))
            node.args = (*node.args[:2], bias, *node.args[3:])
    module.recompile()


def correct_biases(prepared: GraphModule, samples: Samples) -> None:
    """Takes the mean error of quantizing off each channel's bias. This comes after calibration."""
    for layer, error in mean_errors(prepared, stacked(samples), roundings(prepared)).items():
        if any(layer.args[2:3]):
            _change(prepared, layer.args[2], error.flatten().neg().add)


@torch.no_grad()
def mean_errors(
    prepared: GraphModule, inputs: Sequence[torch.Tensor], rounding: Roundings
) -> dict[Node, torch.Tensor]:
    """Measures each layer's error on what the layers before it give, once they are corrected."""
    layers, means, errors = set(_layers(prepared)), {}, {}

    def measure(node: Node, value: Any) -> Any:
        if node in layers:
            means[node] = _by_channel(value, node).mean(1)
        return value

    def correct(node: Node, value: Any) -> Any:
        if node not in layers:
            return rounding[node](value) if node in rounding else value
        error = (_by_channel(value, node).mean(1) - means[node]).nan_to_num(0, 0, 0)
        errors[node] = error.view(-1, *[1] * (-1 - CHANNEL_AXES[op_of(node)]))
        return value - errors[node]

    simulate(prepared, inputs, measure)
    simulate(prepared, inputs, correct)
    return errors


@torch.no_grad()
def equalize(prepared: GraphModule, samples: Samples) -> None:
    """Scales weak channels up, and the next layers' weights down. This comes before calibration.

    The model computes the same in floats, and its channels then share a range better.
    """
    layers, groups = _layers(prepared), list[tuple[list[Node], list[Node]]]()
    for layer in layers:
        if not any(layer in writers for writers, _ in groups):
            groups += filter(None, [_group_of(layer, layers)])
    sources = {reader.args[0]: reader for _, readers in groups for reader in readers}
    peaks: dict[Node, torch.Tensor] = {}

    def measure(node: Node, value: Any) -> Any:
        if node in sources:
            peaks[node] = _by_channel(value, sources[node]).abs().amax(1)
        return value

    simulate(prepared, stacked(samples), measure)
    for writers, readers in groups:
        gain = _gain(prepared, writers, readers, [peaks[reader.args[0]] for reader in readers])
        for constant in (one for writer in writers for one in filter(None, writer.args[1:3])):
            _change(prepared, constant, _along_rows(gain, _value(prepared, constant)).mul)
        for reader in readers:
            columns = _columns(_value(prepared, reader.args[1]), len(gain))
            scaled = columns / gain.view(len(columns), 1, -1, 1)
            _change(prepared, reader.args[1], scaled.view_as)


def _gain(
    prepared: GraphModule, writers: list[Node], readers: list[Node], peaks: list[torch.Tensor]
) -> torch.Tensor:
    """Shares the imbalance evenly between the channels and the weights that read them."""
    observer = prepared.get_submodule(writers[0].args[1].target)
    if not isinstance(observer, pt2e.PerChannelMinMaxObserver):
        # With one scale for a whole weight, it is the weight's own rows that are uneven.
        peaks = [_value(prepared, one.args[1]).flatten(1).abs().amax(1) for one in writers]
    size = torch.stack(peaks).amax(0)
    columns = (_columns(_value(prepared, one.args[1]), len(size)) for one in readers)
    reach = torch.stack([one.abs().amax((1, 3)).flatten() for one in columns]).amax(0)
    share = (size / reach).sqrt().nan_to_num(0, 0, 0)
    return torch.where(share > 0, share.max() / share, 1).clamp(max=MOST_GAIN)


def _group_of(layer: Node, layers: list[Node]) -> tuple[list[Node], list[Node]] | None:
    """Finds the layers that write and read the channels that must be scaled with this layer's."""
    axis, scaled, readers = CHANNEL_AXES[op_of(layer)], [layer], []
    for node in scaled:
        # The sides of a sum share a scale.
        before = node.all_input_nodes if op_of(node) == "add" else []
        before += node.all_input_nodes[:1] if _passes_on(node, axis) else []
        readers += [user for user in node.users if user in layers]
        after = [user for user in node.users if user not in layers]
        scaled += [other for other in (*before, *after) if other not in scaled]
    for node in scaled:
        count = sum(given in scaled for given in node.args if isinstance(given, torch.fx.Node))
        is_joint = count == {"add": 2, "mul": 1}.get(op_of(node))
        if not (node in layers or is_joint or _passes_on(node, axis)):
            return None
    writers = [node for node in scaled if node in layers]
    alike = {CHANNEL_AXES[op_of(node)] for node in (*writers, *readers)} == {axis}
    sizes = {node.meta["val"].shape[axis:][0] for node in scaled if "val" in node.meta}
    return (writers, readers) if readers and alike and len(sizes) == 1 else None


def _passes_on(node: Node, axis: int) -> bool:
    if op_of(node) in ("sum", "mean") and node.args[2:] == (True,) and node.args[1]:
        rank = node.meta["val"].ndim
        return all(dim % rank > axis % rank for dim in node.args[1])
    is_pooling = op_of(node) in POOLING and axis == CHANNEL_AXES["conv2d"]
    return node.op == "call_module" or op_of(node) in POINTWISE or is_pooling


def simulate(prepared: GraphModule, inputs: Sequence[torch.Tensor], visit: Visit) -> list[Any]:
    """Runs all samples side by side, and no observer. `visit` may replace each node's value."""
    given, values, has_samples = iter(inputs), dict[Node, Any](), set[Node]()
    unread = Counter(used for node in prepared.graph.nodes for used in node.all_input_nodes)
    for node in prepared.graph.nodes:
        varying = [used for used in node.all_input_nodes if used in has_samples]

        def call(*slices: Any, node: Node = node, varying: list[Node] = varying) -> Any:
            own = values | dict(zip(varying, slices, strict=True))
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), own.__getitem__)
            return node.target(*args, **kwargs)

        if node.op == "output":
            break
        if node.op == "placeholder":
            value = next(given).clone()
        elif node.op == "get_attr":
            value = operator.attrgetter(node.target)(prepared).detach()
        elif node.op == "call_module":
            value = values[node.args[0]]
        elif _is_op(node) and not node.target._schema.returns:
            # It only asserts something.
            value = None
        else:
            value = torch.vmap(call)(*map(values.get, varying)) if varying else call()
        if varying or node.op == "placeholder":
            has_samples.add(node)
        values[node] = visit(node, value)
        unread.subtract(node.all_input_nodes)
        for used in node.all_input_nodes:
            if not unread[used]:
                del values[used]
    count = len(inputs[0])
    return [
        values[one] if one in has_samples else values[one].expand(count, *values[one].shape)
        for one in node.args[0]
    ]


def roundings(prepared: GraphModule) -> Roundings:
    """Returns what each calibrated observer will do to its values. Biases stay as they are."""
    nodes = prepared.graph.find_nodes(op="call_module")
    observers = {node: prepared.get_submodule(node.target) for node in nodes}
    narrow = (torch.int8, torch.uint8, torch.int16)
    made = {one: _rounding(one) for one in set(observers.values()) if one.dtype in narrow}
    return {node: made[one] for node, one in observers.items() if one in made}


def _rounding(observer: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    scale, zero_point = observer.calculate_qparams()

    def rounded(value: torch.Tensor) -> torch.Tensor:
        shape = [1] * value.ndim
        if scale.numel() > 1:
            shape[observer.ch_axis] = -1
        step, zero = scale.view(shape), zero_point.view(shape)
        codes = (value / step).round_().add_(zero).clamp_(observer.quant_min, observer.quant_max)
        return torch.as_tensor(codes.sub_(zero).mul_(step), dtype=value.dtype)

    return rounded


def spread(count: int, values_each: int) -> range:
    """Chooses as many samples as may be in memory at once."""
    most = min(MOST_SAMPLES, max(FEWEST_SAMPLES, MOST_VALUES // max(1, values_each)))
    return range(0, count, math.ceil(count / most))


def stacked(samples: Samples) -> list[torch.Tensor]:
    chosen = spread(len(samples), sum(tensor.numel() for tensor in samples[0]))
    return [torch.stack(column) for column in zip(*(samples[n] for n in chosen), strict=True)]


def op_of(node: Node) -> str:
    """Returns the bare op, such as `relu` for `aten.relu_.default`."""
    return str(node.target).split(".")[1].removesuffix("_") if _is_op(node) else ""


def _is_op(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def _layers(prepared: GraphModule) -> list[Node]:
    """Lists the quantized convolutions and linear layers whose constants nothing else reads."""
    uses = Counter(node.target for node in prepared.graph.find_nodes(op="get_attr"))

    def is_own(observer: Node) -> bool:
        constant = observer.args[0] if observer.op == "call_module" else observer
        is_constant = constant is not observer and constant.op == "get_attr"
        return (
            is_constant and len(observer.users) == len(constant.users) == uses[constant.target] == 1
        )

    layers = (node for node in prepared.graph.nodes if op_of(node) in CHANNEL_AXES)
    return [node for node in layers if all(map(is_own, filter(None, node.args[1:3])))]


def _by_channel(value: torch.Tensor, layer: Node) -> torch.Tensor:
    return value.movedim(CHANNEL_AXES[op_of(layer)], 0).flatten(1)


def _along_rows(vector: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    return vector.view(-1, *[1] * (tensor.ndim - 1))


def _columns(weight: torch.Tensor, channels: int) -> torch.Tensor:
    """Gives a weight the axes: group, output channel, input channel and tap."""
    groups = channels // weight.shape[1]
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _value(prepared: GraphModule, observer: Node) -> torch.Tensor:
    value: torch.Tensor = operator.attrgetter(observer.args[0].target)(prepared)
    return value.detach()


def _change(
    prepared: GraphModule, observer: Node, how: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    """The constant gets a new tensor, as the user's own model still has the old one."""
    path, _, name = observer.args[0].target.rpartition(".")
    owner = prepared.get_submodule(path)
    old, new = getattr(owner, name), how(_value(prepared, observer))
    is_parameter = isinstance(old, torch.nn.Parameter)
    setattr(owner, name, torch.nn.Parameter(new, old.requires_grad) if is_parameter else new)
