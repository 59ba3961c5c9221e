"""ResNet-18 with the ImageNet weights `timm/resnet18.a1_in1k`, and photographs to feed it.

The layers are written out because timm needs torchvision, whose wheel on PyPI does not import
beside the worker's torch. The weights are Ross Wightman's (Apache-2.0). The photographs come
with scikit-image, which gives each one's source.
"""

from collections import OrderedDict

import skimage.data
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

PHOTOS = (
    "chelsea",
    "coffee",
    "rocket",
    "astronaut",
    "stereo_motorcycle",
    "retina",
    "immunohistochemistry",
    "hubble_deep_field",
)
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(before, after, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(after))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(y + self.downsample(x))


def resnet18() -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(before, after), Block(after, after))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def photos() -> list[Tensor]:
    """Each is a batch of one, 224 by 224."""
    return [_photo(name) for name in PHOTOS]


def _photo(name: str) -> Tensor:
    pixels = getattr(skimage.data, name)()
    image = torch.tensor(pixels[0] if isinstance(pixels, tuple) else pixels).permute(2, 0, 1) / 255
    side = min(image.shape[1:])
    top, left = ((length - side) // 2 for length in image.shape[1:])
    square = image[None, :, top : top + side, left : left + side]
    small: Tensor = nn.functional.interpolate(square, 224, mode="bicubic", antialias=True)
    return ((small - MEAN) / DEVIATION).contiguous()
