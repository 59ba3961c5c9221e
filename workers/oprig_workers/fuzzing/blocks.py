"""Draws small networks from the blocks of real models, on feature maps that Vela has to stripe."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oprig.diagnosis.nodes import PlainNode

MOST_ELEMENTS = 150_000
SIDES = (7, 14, 16, 20, 24, 28, 32, 40, 48, 49, 56, 64, 80, 96)
CHANNELS = (8, 12, 16, 16, 24, 32, 40, 48, 64, 96)
ACTIVATIONS = ("relu", "relu", "hardtanh", "hardswish", "silu", "leaky_relu", "gelu", "tanh")


class Map(NamedTuple):
    """Refers to a feature map in NCHW, with a batch of one."""

    reference: str
    channels: int
    height: int
    width: int


@dataclass
class Network:
    rng: random.Random
    inputs: list[dict[str, Any]] = field(default_factory=list)
    nodes: list[PlainNode] = field(default_factory=list)
    largest: int = 0

    def one_of(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def tensor(self, *shape: int, **fields: Any) -> str:
        self.inputs.append({"shape": list(shape), **fields})
        return f"${len(self.inputs) - 1}"

    def weights(self, *shape: int, channels: int) -> tuple[str, str]:
        """Returns a weight, and its bias."""
        deviation = round(math.sqrt(2 * channels / math.prod(shape)), 3)
        weight = self.tensor(*shape, normal=[0, deviation], constant=True)
        return weight, self.tensor(channels, normal=[0, 0.1], constant=True)

    def call(self, op: str, *args: Any) -> str:
        self.nodes.append(PlainNode(f"s{len(self.nodes)}", op, list(args), {}))
        return self.nodes[-1].reference

    def map(self, reference: str, *sizes: int) -> Map:
        self.largest = max(self.largest, math.prod(sizes))
        return Map(reference, *sizes)

    def keeping_shape(self, op: str, x: Map, *args: Any) -> Map:
        return x._replace(reference=self.call(op, x.reference, *args))

    def activate(self, x: Map) -> Map:
        op = self.one_of(*ACTIVATIONS)
        # `nn.ReLU6` is exported as this.
        return self.keeping_shape(op, x, *((0.0, 6.0) if op == "hardtanh" else ()))

    def conv(
        self,
        x: Map,
        channels: int,
        size: int = 1,
        *,
        stride: int = 1,
        gap: int = 1,
        groups: int = 1,
    ) -> Map:
        weights = self.weights(channels, x.channels // groups, size, size, channels=channels)
        window = [stride] * 2, [gap * (size // 2)] * 2, [gap] * 2
        result = self.call("conv2d", x.reference, *weights, *window, groups)
        return self.map(result, channels, -(-x.height // stride), -(-x.width // stride))

    def depthwise(self, x: Map, stride: int = 1) -> Map:
        return self.conv(x, x.channels, self.one_of(3, 3, 5), stride=stride, groups=x.channels)

    def max_pool(self, x: Map, size: int, stride: int) -> Map:
        result = self.call("max_pool2d", x.reference, [size] * 2, [stride] * 2, [size // 2] * 2)
        sides = ((side - size % 2) // stride + 1 for side in (x.height, x.width))
        return self.map(result, x.channels, *sides)

    def squeezed(self, x: Map) -> Map:
        op, *args = self.one_of(("adaptive_avg_pool2d", [1, 1]), ("mean", [2, 3], True))
        return Map(self.call(op, x.reference, *args), x.channels, 1, 1)

    def join(self, *maps: Map) -> Map:
        result = self.call("cat", [x.reference for x in maps], 1)
        return self.map(result, sum(x.channels for x in maps), maps[0].height, maps[0].width)


def _plain(net: Network, x: Map) -> Map:
    stride, gap = net.one_of((1, 1), (2, 1), (2, 1), (1, 2))
    size = net.one_of(3, 3, 5, 7) if x.channels < 8 else 3
    return net.activate(net.conv(x, net.one_of(*CHANNELS), size, stride=stride, gap=gap))


def _separable(net: Network, x: Map) -> Map:
    spatial = net.activate(net.depthwise(x, net.one_of(1, 2)))
    return net.activate(net.conv(spatial, net.one_of(*CHANNELS)))


def _excited(net: Network, x: Map) -> Map:
    narrow = net.activate(net.conv(net.squeezed(x), max(4, x.channels // 4)))
    gate = net.keeping_shape(net.one_of("sigmoid", "hardsigmoid"), net.conv(narrow, x.channels))
    return net.keeping_shape("mul", x, gate.reference)


def _inverted_residual(net: Network, x: Map) -> Map:
    wide = net.activate(net.depthwise(net.activate(net.conv(x, x.channels * net.one_of(2, 3, 4)))))
    return net.keeping_shape("add", net.conv(wide, x.channels), x.reference)


def _residual(net: Network, x: Map) -> Map:
    inner = net.conv(net.activate(net.conv(x, x.channels, 3)), x.channels, 3)
    return net.activate(net.keeping_shape("add", inner, x.reference))


def _halves(net: Network, x: Map) -> list[Map]:
    """This is the split of a ShuffleNet's unit, and of a YOLO's C2f."""
    even = net.activate(net.conv(x, net.one_of(*CHANNELS)))
    parts, half = net.call("chunk", even.reference, 2, 1), even.channels // 2
    kept, changed = (even._replace(reference=f"{parts}[{n}]", channels=half) for n in (0, 1))
    return [kept, net.activate(net.conv(changed, half, 3))]


def _cross_stage(net: Network, x: Map) -> Map:
    return net.join(*_halves(net, x))


def _shuffled(net: Network, x: Map) -> Map:
    joined, channels, *sides = _cross_stage(net, x)
    groups = net.call("view", joined, [1, 2, channels // 2, *sides])
    swapped = net.call("transpose", groups, 1, 2)
    return Map(net.call("reshape", swapped, [1, channels, *sides]), channels, *sides)


def _pyramid(net: Network, x: Map) -> Map:
    once = net.max_pool(x, 5, 1)
    return net.conv(net.join(x, once, net.max_pool(once, 5, 1)), net.one_of(*CHANNELS))


def _pooled(net: Network, x: Map) -> Map:
    if net.one_of(True, False) or min(x.height, x.width) < 2:
        return net.max_pool(x, net.one_of(2, 3), 2)
    result = net.call("avg_pool2d", x.reference, [2, 2], [2, 2])
    return Map(result, x.channels, x.height // 2, x.width // 2)


def _upsampled(net: Network, x: Map) -> Map:
    if net.one_of(True, False):
        result = net.call("upsample_nearest2d.vec", x.reference, None, [2.0, 2.0])
    else:
        weights = net.weights(x.channels, x.channels, 2, 2, channels=x.channels)
        result = net.call("conv_transpose2d", x.reference, *weights, [2, 2])
    return net.map(result, x.channels, 2 * x.height, 2 * x.width)


def _skipping(net: Network, x: Map) -> Map:
    """This is one level of a U-Net."""
    up = _upsampled(net, net.activate(net.conv(x, net.one_of(*CHANNELS), 3, stride=2)))
    return net.join(up, x) if (up.height, up.width) == (x.height, x.width) else up


def _features(net: Network, x: Map) -> str:
    return x.reference


def _classifier(net: Network, x: Map) -> str:
    flat, classes = net.call("flatten", net.squeezed(x).reference, 1), net.one_of(2, 10, 12, 100)
    scores = net.call("linear", flat, *net.weights(classes, x.channels, channels=classes))
    return net.call("softmax", scores, 1) if net.one_of(True, False) else scores


def _mask(net: Network, x: Map) -> str:
    scores = net.conv(x, net.one_of(1, 2, 17, 21)).reference
    op, *args = net.one_of(("sigmoid",), ("softmax", 1), ("tanh",))
    return net.call(op, scores, *args)


def _detections(net: Network, x: Map) -> str:
    fields = net.one_of(4, 6, 21)
    rows = net.call("permute", net.conv(x, 2 * fields, 3).reference, [0, 2, 3, 1])
    boxes = net.call("reshape", rows, [1, -1, fields])
    return net.call("sigmoid", boxes) if net.one_of(True, False) else boxes


BLOCKS: tuple[Callable[[Network, Map], Map], ...] = (
    *(_plain, _plain, _separable, _inverted_residual, _excited, _residual),
    *(_cross_stage, _shuffled, _pyramid, _pooled, _upsampled, _skipping),
)
HEADS = (_features, _classifier, _classifier, _mask, _detections, _detections)


def draw_network(rng: random.Random) -> dict[str, Any]:
    """Returns the `graph`, `inputs`, `outputs` and `seed` of a job."""
    while True:
        net, height = Network(rng), rng.choice(SIDES)
        sizes = rng.choice((1, 3, 3, 8, 16, 32)), height, net.one_of(height, height, *SIDES[:3])
        x = net.map(net.tensor(1, *sizes, normal=[0, 1]), *sizes)
        stem = [_plain] if x.channels < min(CHANNELS) else []
        for block in [*stem, *rng.choices(BLOCKS, k=rng.choice((1, 2, 2)))]:
            x = block(net, x)
        output = rng.choice(HEADS)(net, x)
        if net.largest <= MOST_ELEMENTS:
            fields = {"graph": [node.to_json() for node in net.nodes], "inputs": net.inputs}
            return fields | {"outputs": [output], "seed": rng.randrange(2**31)}
