"""Small models of unlike kinds, with seeded weights."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Entry(NamedTuple):
    kind: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    pretrained: bool = False


class Wired(nn.Module):
    """Named parts, and a function that joins them."""

    def __init__(self, wiring: Callable[[Any, Tensor], Any], **parts: nn.Module) -> None:
        super().__init__()
        self._wiring = wiring
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x: Tensor) -> Any:
        return self._wiring(self, x)


def conv(
    before: int,
    after: int,
    kernel: int = 3,
    stride: int = 1,
    groups: int = 1,
    act: type[nn.Module] = nn.ReLU,
) -> nn.Module:
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after, momentum=None), act())


def head(channels: int, classes: int = 10) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def skip(*body: nn.Module) -> nn.Module:
    return Wired(lambda m, x: x + m.body(x), body=nn.Sequential(*body))


def joined(*branches: nn.Module) -> nn.Module:
    parts = nn.ModuleList(branches)
    return Wired(lambda m, x: torch.cat([part(x) for part in m.parts], 1), parts=parts)


def excite(channels: int, gate: type[nn.Module]) -> nn.Module:
    squeezed = channels // 4
    weights = nn.Conv2d(channels, squeezed, 1), nn.ReLU(), nn.Conv2d(squeezed, channels, 1), gate()
    return Wired(lambda m, x: x * m.gate(x), gate=nn.Sequential(nn.AdaptiveAvgPool2d(1), *weights))


def classifier(block: Callable[[], nn.Module], count: int, after: int = 16) -> nn.Module:
    return nn.Sequential(conv(3, 16, stride=2), *(block() for _ in range(count)), head(after))


def basic() -> nn.Module:
    return nn.Sequential(skip(conv(16, 16), conv(16, 16, act=nn.Identity)), nn.ReLU())


def bottleneck(groups: int) -> nn.Module:
    body = conv(16, 8, 1), conv(8, 8, groups=groups), conv(8, 16, 1, act=nn.Identity)
    return nn.Sequential(skip(*body), nn.ReLU())


def inverted(act: type[nn.Module], gate: type[nn.Module] | None = None) -> nn.Module:
    gating = [excite(48, gate)] if gate else []
    wide = conv(16, 48, 1, act=act), conv(48, 48, groups=48, act=act)
    return skip(*wide, *gating, conv(48, 16, 1, act=nn.Identity))


def separable(channels: int = 16) -> nn.Module:
    return nn.Sequential(conv(channels, channels, groups=channels), conv(channels, channels, 1))


def fire() -> nn.Module:
    return nn.Sequential(conv(16, 8, 1), joined(conv(8, 8, 1), conv(8, 8)))


def inception() -> nn.Module:
    pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(16, 4, 1))
    return joined(conv(16, 4, 1), conv(16, 4), conv(16, 4, 5), pooled)


def shuffle() -> nn.Module:
    def wiring(m: Any, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        both = torch.cat([kept, m.body(changed)], 1)
        return torch.unflatten(both, 1, (2, 8)).transpose(1, 2).flatten(1, 2)

    return Wired(wiring, body=separable(8))


def ds_cnn(channels: int = 32) -> nn.Module:
    first = nn.Conv2d(1, channels, (10, 4), 2, (5, 1))
    stem = first, nn.BatchNorm2d(channels, momentum=None), nn.ReLU()
    return nn.Sequential(*stem, *(separable(channels) for _ in range(4)), head(channels, 12))


def temporal(dilations: tuple[int, ...]) -> nn.Module:
    blocks = (skip(nn.Conv1d(16, 16, 3, padding=d, dilation=d), nn.ReLU()) for d in dilations)
    body = nn.Sequential(nn.Conv1d(10, 16, 3), *blocks)
    return Wired(lambda m, x: m.head(m.body(x).mean(-1)), body=body, head=nn.Linear(16, 12))


def perceptron(act: type[nn.Module], *widths: int) -> nn.Module:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), act())]
    return nn.Sequential(*layers[:-1])


def recurrent(cell: Callable[..., nn.Module]) -> nn.Module:
    parts = {"cell": cell(8, 16, batch_first=True), "head": nn.Linear(16, 10)}
    return Wired(lambda m, x: m.head(m.cell(x)[0][:, -1]), **parts)


def encoder(width: int, activation: str, *, norm_first: bool) -> nn.Module:
    return nn.TransformerEncoderLayer(
        width, 2, 2 * width, 0.0, activation, batch_first=True, norm_first=norm_first
    )


def vision_transformer() -> nn.Module:
    def wiring(m: Any, x: Tensor) -> Any:
        return m.head(m.block(m.patches(x).flatten(2).transpose(1, 2)).mean(1))

    block = encoder(16, "gelu", norm_first=True)
    return Wired(wiring, patches=nn.Conv2d(3, 16, 3, 3), block=block, head=nn.Linear(16, 10))


def detector() -> nn.Module:
    def wiring(m: Any, x: Tensor) -> Any:
        fine = m.fine(x)
        both = torch.cat([fine, functional.interpolate(m.coarse(fine), scale_factor=2.0)], 1)
        return m.boxes(both), m.scores(both).sigmoid()

    fine, coarse = conv(3, 16, stride=2, act=nn.SiLU), conv(16, 16, stride=2, act=nn.LeakyReLU)
    heads = {"boxes": nn.Conv2d(32, 4, 1), "scores": nn.Conv2d(32, 3, 1)}
    return Wired(wiring, fine=fine, coarse=coarse, **heads)


def single_shot() -> nn.Module:
    def wiring(m: Any, x: Tensor) -> Any:
        maps = [fine := m.fine(x), m.coarse(fine)]
        rows = [m.head(one).permute(0, 2, 3, 1).reshape(1, -1, 6) for one in maps]
        return torch.cat(rows, 1)

    fine = nn.Sequential(conv(3, 16, stride=2, act=nn.ReLU6), separable())
    return Wired(wiring, fine=fine, coarse=conv(16, 16, stride=2), head=nn.Conv2d(16, 12, 3, 1, 1))


def u_net(up: nn.Module) -> nn.Module:
    deep = nn.Sequential(nn.MaxPool2d(2), conv(8, 16), conv(16, 8), up)
    return nn.Sequential(conv(3, 8), joined(nn.Identity(), deep), conv(16, 8), nn.Conv2d(8, 4, 1))


def atrous() -> nn.Module:
    branches = (nn.Sequential(nn.Conv2d(16, 8, 3, 1, d, d), nn.ReLU()) for d in (1, 2))
    up = nn.Upsample(scale_factor=2.0, mode="bilinear")
    return nn.Sequential(conv(3, 16, stride=2), joined(*branches), nn.Conv2d(16, 5, 1), up)


def lenet() -> nn.Module:
    stages = (
        part
        for before, after in ((3, 6), (6, 16))
        for part in (nn.Conv2d(before, after, 5), nn.Tanh(), nn.AvgPool2d(2))
    )
    return nn.Sequential(*stages, nn.Flatten(), perceptron(nn.Tanh, 144, 32, 10))


def upscaler() -> nn.Module:
    first = nn.Conv2d(3, 12, 3, 1, 1), nn.Tanh(), skip(conv(12, 12, act=nn.ELU))
    return nn.Sequential(*first, nn.Conv2d(12, 4, 3, 1, 1), nn.PixelShuffle(2))


PICTURE, SPECTRUM, SEQUENCE = (1, 3, 24, 24), (1, 10, 32), (1, 4, 8)
ZOO = {
    "resnet": Entry("residual", lambda: classifier(basic, 4), PICTURE),
    "bottlenecks": Entry("residual", lambda: classifier(lambda: bottleneck(1), 3), PICTURE),
    "resnext": Entry("residual", lambda: classifier(lambda: bottleneck(2), 2), PICTURE),
    "mobilenet-v1": Entry("mobile", lambda: classifier(separable, 5), PICTURE),
    "mobilenet-v2": Entry("mobile", lambda: classifier(lambda: inverted(nn.ReLU6), 3), PICTURE),
    "mobilenet-v3": Entry(
        "mobile", lambda: classifier(lambda: inverted(nn.Hardswish, nn.Hardsigmoid), 2), PICTURE
    ),
    "efficientnet": Entry(
        "mobile", lambda: classifier(lambda: inverted(nn.SiLU, nn.Sigmoid), 2), PICTURE
    ),
    "squeezenet": Entry("mobile", lambda: classifier(fire, 2), PICTURE),
    "shufflenet": Entry("mobile", lambda: classifier(shuffle, 2), PICTURE),
    "inception": Entry("branching", lambda: classifier(inception, 2), PICTURE),
    "lenet": Entry("plain", lenet, PICTURE),
    "autoencoder": Entry("plain", lambda: perceptron(nn.ReLU, 64, 48, 32, 8, 32, 48, 64), (1, 64)),
    "perceptron": Entry("plain", lambda: perceptron(nn.GELU, 64, 48, 48, 10), (2, 64)),
    "ds-cnn": Entry("keyword spotting", ds_cnn, (1, 1, 49, 10)),
    "tc-resnet": Entry("keyword spotting", lambda: temporal((1, 1, 1)), SPECTRUM),
    "dilated-tcn": Entry("keyword spotting", lambda: temporal((1, 2, 4)), SPECTRUM),
    "rnn": Entry("recurrent", lambda: recurrent(nn.RNN), SEQUENCE),
    "gru": Entry("recurrent", lambda: recurrent(nn.GRU), SEQUENCE),
    "lstm": Entry("recurrent", lambda: recurrent(nn.LSTM), SEQUENCE),
    "encoder": Entry("attention", lambda: encoder(16, "relu", norm_first=False), (1, 8, 16)),
    "vit": Entry("attention", vision_transformer, (1, 3, 12, 12)),
    "yolo": Entry("detection", detector, PICTURE),
    "ssd": Entry("detection", single_shot, PICTURE),
    "u-net": Entry("segmentation", lambda: u_net(nn.ConvTranspose2d(8, 8, 2, 2)), PICTURE),
    "fcn": Entry("segmentation", lambda: u_net(nn.Upsample(scale_factor=2.0)), PICTURE),
    "deeplab": Entry("segmentation", atrous, PICTURE),
    "upscaler": Entry("super-resolution", upscaler, (1, 3, 12, 12)),
}


def build(entry: Entry) -> tuple[nn.Module, list[Tensor]]:
    """A model, and some inputs for it. Batch norm takes its statistics from them."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model, samples = entry.make(), [_sample(entry.shape) for _ in range(4)]
        if not entry.pretrained:
            for layer in model.modules():
                if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
                    nn.init.kaiming_normal_(layer.weight)
            model.train()(torch.cat(samples))
    return model.eval().requires_grad_(False), samples


def _sample(shape: tuple[int, ...]) -> Tensor:
    """A picture has broad patches of colour, so that pictures still differ after pooling."""
    if len(shape) != 4:
        return torch.randn(shape)
    patches: Tensor = functional.interpolate(
        torch.randn(*shape[:2], 4, 4), shape[2:], mode="bilinear"
    )
    return patches + torch.randn(shape) / 4
