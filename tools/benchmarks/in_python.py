"""Times `oprig.check` on one warm worker: a small module, a whole model, and calls."""

import statistics
from functools import partial
from typing import Any
from unittest import mock

import torch

import oprig
from oprig import Client
from tools.benchmarks import models, upstream
from tools.benchmarks.measuring import timed, warm_oprig, warm_peer
from tools.sweeps.models.zoo import ds_cnn

TARGET = "ethos-u55-128"
REPEATS = 20
SAMPLES, SPECTROGRAM = 500, (1, 49, 10)


def small_module(client: Client) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval()
    inputs = torch.randn(REPEATS, 4, 8)
    fields: dict[str, Any] = {"quantize": {"calibration": inputs}, "target": TARGET}
    checks = [partial(client.check, model, x, **fields) for x in inputs]
    median = statistics.median(timed(check)[0] for check in checks)
    print(f"a small module on another input, with capture: {1000 * median:.0f} ms")


def whole_model(client: Client) -> None:
    model, image = models.seeded("resnet18", 224)
    for title, x, target in (
        ("new", image, TARGET),
        ("another input", image.flip(3), TARGET),
        ("another size of NPU", image, "ethos-u55-256"),
    ):
        check = partial(client.check, model, x, quantize={"calibration": image}, target=target)
        seconds, result = timed(check)
        stages = ", ".join(f"{name} {s:.1f}" for name, s in result.timings.items() if s >= 0.05)
        print(f"ResNet-18, {title}: {seconds:.1f} s ({stages})", flush=True)


def calls(client: Client) -> None:
    """A call's run is what the worker spends in its runner."""
    torch.manual_seed(0)
    spotter = ds_cnn()
    spotter(spectrograms := torch.randn(SAMPLES, *SPECTROGRAM))
    runs, call = list[float](), client.call

    def noting(*arguments: Any) -> Any:
        answer = call(*arguments)
        runs.append(answer.result.timings["run"] if answer.result else 0)
        return answer

    for title, model, samples in (
        ("one layer", torch.nn.Linear(8, 8), torch.randn(SAMPLES, 8)),
        ("keyword spotting", spotter, spectrograms),
    ):
        fields: dict[str, Any] = {"quantize": {"calibration": samples[:50]}, "target": TARGET}
        device = oprig.compile(model.eval(), samples[:1], client=client, **fields)
        for count, repeats in ((1, 100), (SAMPLES, 3)):
            pairs = []
            with mock.patch.object(client, "call", noting):
                for _ in range(repeats):
                    runs.clear()
                    pairs.append((timed(partial(device, samples[:count]))[0], sum(runs)))
            whole, run = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
            print(f"{title}, a call with {count}: {whole:.1f} ms, of which {run:.1f} ms run")


def main() -> int:
    with warm_peer(upstream.run_job, 1) as pool:
        print(f"upstream compiles ResNet-18: {pool.submit(upstream.compile_resnet).result():.1f} s")
    with warm_oprig(1) as client:
        for measure in (small_module, whole_model, calls):
            measure(client)
    return 0
