"""Times data sets: beside Arm's reference model and TFLite Micro, and on one worker and on two."""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from oprig import CheckFailed, Client, Result
from oprig_simulators import tosa, tosa_reference
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import load
from tools.benchmarks import models
from tools.benchmarks.measuring import peak_bytes, timed, warm_oprig
from tools.benchmarks.streams import keyword_spotting
from tools.sweeps.models.zoo import ds_cnn

TARGET = "ethos-u55-128"
SAMPLES, MANY_SAMPLES, PICTURES = 500, 10_000, 600
ROUNDS = 5

Check = Callable[[Client], Result]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.of_frame, self.of_state = nn.Linear(16, 32), nn.Linear(32, 32)

    def forward(self, frame: Tensor, state: Tensor) -> Tensor:
        return torch.tanh(self.of_frame(frame) + self.of_state(state))


def _check(model: Any, inputs: Any = None, **fields: Any) -> Check:
    """Seeded weights may quantize badly, which costs no check."""

    def check(client: Client) -> Result:
        try:
            return client.check(model, inputs, target=TARGET, diagnose=False, **fields)
        except CheckFailed as failure:
            if (result := failure.record.result) and result.cause == "quantization":
                return result
            raise

    return check


def _spotter(count: int, channels: int = 64, scheme: str = "int8") -> Check:
    torch.manual_seed(0)
    model = ds_cnn(channels)
    samples = torch.randn(count, 1, 49, 10)
    model(samples[:SAMPLES])
    return _check(
        model.eval(), samples=samples, quantize={"scheme": scheme, "calibration": samples[:50]}
    )


def _stream() -> Check:
    torch.manual_seed(0)
    frames = torch.randn(SAMPLES, 1, 16)
    return _check(Recurrent(), (frames[0], torch.zeros(1, 32)), samples=frames, feedback={1: 0})


def _pictures() -> Check:
    model, pictures = models.seeded("mobilenet_v2", 64)[0], models.images(PICTURES, 64)
    return _check(model, samples=pictures, quantize={"calibration": pictures[:4]})


def _once_compiled(
    client: Client, check: Check, peer: Callable[[], object] = int
) -> tuple[float, Result, float]:
    """Gives the median job's seconds and result, and the peer's. They take turns."""
    check(client)
    jobs, peers = [], []
    for _ in range(ROUNDS):
        jobs.append(timed(partial(check, client)))
        peers += [timed(peer)[0] for _ in range(10)]
    return *sorted(jobs, key=lambda job: job[0])[ROUNDS // 2], statistics.median(peers)


def _each(seconds: float, result: Result) -> str:
    job, run, judge = (1000 * result.timings[n] / SAMPLES for n in ("total", "run", "judge"))
    stages = f"job {job:.2f} ms a sample (run {run:.2f}, judge {judge:.2f})"
    return f"{stages}, {1000 * seconds / SAMPLES:.2f} with capture and upload"


def beside_the_reference_model(client: Client) -> None:
    for channels, scheme in ((64, "int8"), (32, "int8"), (64, "16a8w")):
        check = _spotter(SAMPLES, channels, scheme)
        graph = client.download(check(client).artifacts["delegate0.tosa"])
        (spec,) = tosa.load(graph).inputs
        run = partial(tosa_reference.run, graph, [np.ones(spec.shape, spec.dtype)])
        seconds, result, peer = _once_compiled(client, check, run)
        ratio = (
            f"{1000 * peer:.1f} ms, {peer * SAMPLES / result.timings['total']:.1f} times the job"
        )
        title = f"keyword spotting, {channels} channels in {scheme}"
        print(f"{title}: {_each(seconds, result)}; reference model {ratio}", flush=True)


def beside_tflite_micro(client: Client) -> None:
    data = keyword_spotting()
    samples = np.random.default_rng(0).integers(-128, 128, (SAMPLES, 1, 49, 10, 1), np.int8)
    micro = partial(kernels.start(load(data)), [samples[0]])
    seconds, result, peer = _once_compiled(client, _check(data, samples=samples), micro)
    ratio = f"{1000 * peer:.1f} ms, {peer * SAMPLES / result.timings['run']:.1f} times the run"
    print(f"its .tflite: {_each(seconds, result)}; TFLite Micro {ratio}", flush=True)


def stream(client: Client) -> None:
    seconds, result, _ = _once_compiled(client, _stream())
    print(f"a stream whose state is fed back: {_each(seconds, result)}", flush=True)


def memory() -> None:
    """A new worker for each count, as a peak never falls."""
    for count in (SAMPLES, MANY_SAMPLES):
        with warm_oprig(1) as client:
            _spotter(count)(client)
            (toolchain,) = psutil.Process(client.workers()[0].pid).children()
            print(
                f"{count:,} spectrograms peak at {peak_bytes(toolchain.pid) / 2**20:.0f} MiB",
                flush=True,
            )


def on_two_workers() -> int:
    checks = {
        f"{MANY_SAMPLES:,} spectrograms": _spotter(MANY_SAMPLES),
        f"{PICTURES} pictures": _pictures(),
    }
    times: dict[str, list[tuple[float, Result]]] = {title: [] for title in checks}
    for workers in (1, 2):
        with warm_oprig(workers) as client:
            for title, check in checks.items():
                seconds, result = timed(partial(check, client))
                # The first has filled the cache.
                times[title].append(
                    (seconds, result) if result.cached else timed(partial(check, client))
                )
    status = 0
    for title, ((one_s, one), (two_s, two)) in times.items():
        print(
            f"{title}: {one_s:.1f} s on one worker, {two_s:.1f} s on two, {one_s / two_s:.2f} times"
        )
        if (one.outputs, one.samples, one.findings) != (two.outputs, two.samples, two.findings):
            print(f"{title}: the results differ", file=sys.stderr)
            status = 1
    return status


def main() -> int:
    with warm_oprig(1) as client:
        for measure in (beside_the_reference_model, beside_tflite_micro, stream):
            measure(client)
    memory()
    return on_two_workers()
