"""Tunes models that fail by default, for accuracy or for memory, and prints a row for each."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from sklearn import datasets
from torch import Tensor, nn
from torch.nn import functional

import oprig
from oprig.tuning.outcome import score_of
from tools.sweeps.models import zoo

Case = tuple[nn.Module, dict[str, Any]]

BOARD, DROP = "himax-we2", {"max_accuracy_drop": 0.05}
TESTED, CALIBRATED = 200, 64


def _shuffled(inputs: Any, answers: Any) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(inputs))
    return torch.tensor(inputs, dtype=torch.float32)[order], torch.tensor(answers)[order]


def _digits(side: int, channels: int) -> tuple[Tensor, Tensor]:
    digits = datasets.load_digits()
    x, y = _shuffled(digits.images[:, None] / 8 - 1, digits.target)
    return functional.interpolate(x, side, mode="bilinear").repeat(1, channels, 1, 1), y


def _trained(model: nn.Module, x: Tensor, y: Tensor, loss: Any, steps: int = 300) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        batch = torch.randint(TESTED, len(x), (32,))
        optimizer.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def _data(x: Tensor, y: Tensor, **fields: Any) -> dict[str, Any]:
    quantize = fields.pop("quantize", {}) | {"calibration": x[-CALIBRATED:]}
    return {"samples": x[:TESTED], "classes": y[:TESTED], "quantize": quantize} | fields


def _folding_in(x: Tensor, model: Any) -> Any:
    """The first layer takes on the standardizing, so that the firmware feeds raw readings."""
    model[0].weight /= x.std(0)
    model[0].bias -= model[0].weight @ x.mean(0)
    return model


def tumours() -> Case:
    """Its raw features span five orders of magnitude."""
    x, y = _shuffled(*datasets.load_breast_cancer(return_X_y=True))
    standard = (x - x.mean(0)) / x.std(0)
    model = _trained(zoo.perceptron(nn.ReLU, 30, 32, 2), standard, y, functional.cross_entropy)
    return _folding_in(x, model), _data(x, y, expect={"max_accuracy_drop": 0.02})


def diabetes() -> Case:
    """A regressor on raw measurements."""
    x, y = _shuffled(*datasets.load_diabetes(return_X_y=True, scaled=False))
    y = ((y - y.mean()) / y.std()).float()[:, None]
    standard = (x - x.mean(0)) / x.std(0)
    model = _trained(zoo.perceptron(nn.ReLU, 10, 8, 1), standard, y, functional.mse_loss, 100)
    return _folding_in(x, model), _data(x, y, metric="r2", expect={"max_accuracy_drop": 0.01})


def masked_classes() -> Case:
    """Two unused classes are switched off by a large bias."""
    x, y = _digits(8, 1)
    layers = nn.Sequential(nn.Flatten(), *zoo.perceptron(nn.ReLU, 64, 32, 12).children())
    model: Any = _trained(layers, x, y, functional.cross_entropy)
    model[-1].bias[10:] = -1e4
    return model, _data(x, y, expect=DROP)


def detector() -> Case:
    """One head gives a box in pixels, and a score."""
    x, y = 0.2 * torch.randn(800, 1, 16, 16), torch.zeros(800, 3)
    for number, (left, top) in enumerate(torch.randint(12, (800, 2)).tolist()):
        x[number, 0, top : top + 4, left : left + 4] += number % 2
        y[number] = torch.tensor([left / 16, top / 16, 1]) * (number % 2)
    head = zoo.perceptron(nn.ReLU, 392, 32, 3).children()
    layers = nn.Sequential(nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Flatten(), *head)
    model: Any = _trained(layers, x, y, functional.mse_loss)
    model[-1].weight[:2] *= 640
    model[-1].bias[:2] *= 640
    return model, _data(x, y) | {"classes": None}


def upscaled_digits() -> Case:
    """Its fastest schedule takes more SRAM than it may have."""
    x, y = _digits(64, 1)
    blocks = zoo.conv(1, 32), zoo.conv(32, 32, stride=2), zoo.conv(32, 16, stride=2)
    layers = nn.Sequential(*blocks, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(256, 10))
    model = _trained(layers, x, y, functional.cross_entropy, 60)
    return model, _data(x, y, expect=DROP | {"max_sram_bytes": 80_000})


def segmenter() -> Case:
    """It finds a digit's strokes under noise, and its float I/O takes too much SRAM."""
    x, _ = _digits(48, 1)
    mask, x = (x > 0).long(), x + 0.5 * torch.randn_like(x)
    layers = nn.Sequential(zoo.conv(1, 16), zoo.conv(16, 16), nn.Conv2d(16, 2, 1))
    model = _trained(layers, x, mask[:, 0], functional.cross_entropy, 40)
    return model, _data(x, mask[:, 0], metric="iou", expect=DROP | {"max_sram_bytes": 60_000})


CASES: list[Callable[[], Case]] = [
    *(tumours, diabetes, masked_classes, detector, upscaled_digits, segmenter)
]


def row(make: Callable[[], Case], client: oprig.Client) -> str:
    torch.manual_seed(0)
    model, fields = make()
    started = time.monotonic()
    tuned = oprig.tune(model, board=BOARD, client=client, **fields)
    before = next(one.choosing for one in tuned.candidates if not one.fields)
    cells = [make.__name__, f"{before.cause or before.verdict}, {score_of(before) or 0:.3g}"]
    if best := tuned.best:
        samples = best.result.samples
        in_floats = samples and samples.accuracy and f" ({samples.accuracy.float or 0:.3g})"
        cells += [f"{score_of(best.result) or 0:.3g}{in_floats or ' dB'}", best.name]
    else:
        cells += ["nothing passes", "; ".join(tuned.obstacles)]
    return f"| {' | '.join(cells)} | {time.monotonic() - started:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--log", type=Path, default="tuning.log", help="a later run goes on from it"
    )
    log = parser.parse_args().log
    log.touch()
    with oprig.local_service() as url, oprig.Client(url) as client:
        for make in CASES:
            if f"| {make.__name__} |" not in log.read_text():
                with log.open("a") as file:
                    print(row(make, client), file=file)
    print("| Model | As given | Held out (float) | Settings | Seconds |", log.read_text(), sep="\n")


if __name__ == "__main__":
    main()
