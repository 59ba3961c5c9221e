"""ResNet-18 and MobileNetV2 with seeded weights: the real layers and sizes, without a download."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

CLASSES = 1000
# Expansion, channels, blocks, stride of the first block.
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.body(x), self.shortcut(x))


def _conv(before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False),
        # Without momentum, one batch sets the statistics.
        nn.BatchNorm2d(after, momentum=None),
    )


def _classifier(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def resnet18() -> nn.Module:
    layers = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    before = 64
    for after in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if after == before else 2
        body = nn.Sequential(_conv(before, after, 3, stride), nn.ReLU(), _conv(after, after, 3))
        shortcut = nn.Identity() if stride == 1 else _conv(before, after, 1, stride)
        layers += [Residual(body, shortcut), nn.ReLU()]
        before = after
    return nn.Sequential(*layers, _classifier(before))


def _inverted_residual(before: int, after: int, expansion: int, stride: int) -> nn.Module:
    wide = before * expansion
    expand = [_conv(before, wide, 1), nn.ReLU6()] if expansion > 1 else []
    body = nn.Sequential(
        *expand, _conv(wide, wide, 3, stride, groups=wide), nn.ReLU6(), _conv(wide, after, 1)
    )
    return Residual(body, nn.Identity()) if stride == 1 and before == after else body


def mobilenet_v2() -> nn.Module:
    layers = [_conv(3, 32, 3, 2), nn.ReLU6()]
    before = 32
    for expansion, after, blocks, stride in MOBILENET_STAGES:
        for block in range(blocks):
            layers.append(_inverted_residual(before, after, expansion, 1 if block else stride))
            before = after
    return nn.Sequential(*layers, _conv(before, 1280, 1), nn.ReLU6(), _classifier(1280))


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet18": resnet18,
    "mobilenet_v2": mobilenet_v2,
}


def seeded(name: str, size: int) -> tuple[nn.Module, Tensor]:
    """A model and an image for it.

    Batch norm takes its statistics from a batch of such images. With the default ones the
    activations fade layer by layer, and an output that ignores its input would prove little.
    """
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = ARCHITECTURES[name]()
        # Trained weights are bell-shaped, and take longer to decode than the default uniform ones.
        for weights in model.parameters():
            if weights.dim() > 1:
                nn.init.kaiming_normal_(weights)
        batch = images(4, size)
        model.train()(batch)
    return model.eval().requires_grad_(False), batch[:1].clone()


def images(count: int, size: int) -> Tensor:
    """Broad patches of colour under noise, so that images still differ after pooling."""
    patches: Tensor = nn.functional.interpolate(
        torch.randn(count, 3, 4, 4), size=size, mode="bilinear"
    )
    return patches + torch.randn(count, 3, size, size)
