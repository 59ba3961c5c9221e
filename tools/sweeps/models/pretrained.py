"""Models with published weights, which are fetched from huggingface.co when they are first used."""

from collections.abc import Iterable

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from tools.benchmarks import models
from tools.sweeps.models.zoo import Entry


def _weights(name: str) -> dict[str, Tensor]:
    return load_file(hf_hub_download(name, "model.safetensors"))


def _filled(model: nn.Module, name: str, layers: Iterable[str]) -> nn.Module:
    """`layers` are the file's names for the model's layers, in order. Some may not exist."""
    weights = _weights(name)
    theirs = [layer for layer in layers if f"{layer}.weight" in weights]
    ours = [layer for layer in model.modules() if hasattr(layer, "weight")]
    for layer, prefix in zip(ours, theirs, strict=True):
        layer.load_state_dict({key: weights[f"{prefix}.{key}"] for key in layer.state_dict()})
    return model


def resnet18() -> nn.Module:
    parts = ("conv1", "bn1", "conv2", "bn2", "downsample.0", "downsample.1")
    blocks = [f"layer{s}.{b}.{part}" for s in range(1, 5) for b in range(2) for part in parts]
    return _filled(models.resnet18(), "timm/resnet18.a1_in1k", ["conv1", "bn1", *blocks, "fc"])


def mobilenet_v2() -> nn.Module:
    first = [f"blocks.0.0.{part}" for part in ("conv_dw", "bn1", "conv_pw", "bn2")]
    parts = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
    rest = [f"blocks.{s}.{b}.{part}" for s in range(1, 7) for b in range(4) for part in parts]
    layers = ["conv_stem", "bn1", *first, *rest, "conv_head", "bn2", "classifier"]
    return _filled(models.mobilenet_v2(), "timm/mobilenetv2_100.ra_in1k", layers)


def minilm_layer() -> nn.Module:
    weights = _weights("sentence-transformers/all-MiniLM-L6-v2")
    names = {
        "self_attn.out_proj": "attention.output.dense",
        "norm1": "attention.output.LayerNorm",
        "linear1": "intermediate.dense",
        "linear2": "output.dense",
        "norm2": "output.LayerNorm",
    }
    state = {}
    for kind in ("weight", "bias"):
        projections = (f"attention.self.{role}" for role in ("query", "key", "value"))
        stacked = torch.cat([weights[f"encoder.layer.0.{name}.{kind}"] for name in projections])
        state[f"self_attn.in_proj_{kind}"] = stacked
        state |= {f"{a}.{kind}": weights[f"encoder.layer.0.{b}.{kind}"] for a, b in names.items()}
    layer = nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", 1e-12, batch_first=True)
    layer.load_state_dict(state)
    return layer


PRETRAINED = {
    "resnet18.a1_in1k": Entry("residual", resnet18, (1, 3, 96, 96), pretrained=True),
    "mobilenetv2_100.ra_in1k": Entry("mobile", mobilenet_v2, (1, 3, 96, 96), pretrained=True),
    "all-MiniLM-L6-v2, layer 0": Entry("attention", minilm_layer, (1, 8, 384), pretrained=True),
}
