"""Whole models and data sets as jobs on one warm worker, each beside its peer."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import torch

from oprig import Client, Result, local_service
from oprig.job.known import KNOWN_JOB
from oprig.settings import CACHE_DIR
from oprig_simulators import tosa, tosa_reference
from tools.benchmarks import models
from tools.sweeps.models.zoo import ds_cnn

SPECTROGRAM = (1, 49, 10)
Row = tuple[str, str]


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def reuse(client: Client) -> Iterator[Row]:
    model, image = models.seeded("resnet18", 224)
    fields: dict[str, Any] = {"quantize": {"calibration": image}, "target": "ethos-u55-128"}
    for title, x, more in (
        ("ResNet-18, new", image, {}),
        ("ResNet-18, another input", image.flip(3), {}),
        ("ResNet-18, another size of NPU", image, {"target": "ethos-u55-256"}),
    ):
        seconds, result = timed(partial(client.check, model, x, **fields | more))
        stages = ", ".join(f"{name} {s:.1f}" for name, s in result.timings.items() if s >= 0.05)
        yield title, f"{seconds:.1f} s ({stages})"


def data_set(client: Client, count: int = 500) -> Iterator[Row]:
    torch.manual_seed(0)
    model = ds_cnn()
    model(samples := torch.randn(count, *SPECTROGRAM))
    seconds, result = timed(lambda: client.check(model.eval(), samples=samples, target="u55"))
    graph = client.download(result.artifacts["delegate0.tosa"])
    (spec,) = tosa.load(graph).inputs
    start = time.perf_counter()
    for _ in range(20):
        tosa_reference.run(graph, [np.ones(spec.shape, spec.dtype)])
    peer = (time.perf_counter() - start) / 20
    stages = ", ".join(f"{n} {1000 * result.timings[n] / count:.1f}" for n in ("run", "judge"))
    each = f"{1000 * seconds / count:.1f} ms ({stages}); the reference model {1000 * peer:.1f} ms"
    yield f"Keyword spotting, each of {count} samples", each


def chains(client: Client) -> Iterator[Row]:
    for length in (100, 1000):
        steps = [
            {
                "name": f"s{n}",
                "op": ("tanh", "add")[n % 2],
                "args": [f"$s{n - 1}", "$0"][: 1 + n % 2],
            }
            for n in range(length)
        ]
        steps[0]["args"] = ["$0"]
        job = {"graph": steps, "inputs": [{"shape": [2, 8], "normal": [0, 1]}], "target": "u55"}
        seconds, result = timed(partial(_result, client, job))
        yield f"A chain of {length:,} steps", f"{seconds:.1f} s, {result.verdict}"


def memory(client: Client) -> Iterator[Row]:
    children = psutil.Process().children(recursive=True)
    (toolchain,) = (p for p in children if "oprig_workers.toolchains.child" in p.cmdline())
    one = {"shape": [64, 64], "normal": [0, 1]}
    for count in (100, 10_000):
        # Linux then counts the peak anew.
        Path(f"/proc/{toolchain.pid}/clear_refs").write_text("5")
        samples = {"inputs": [one | {"shape": [count, 64, 64]}]}
        result = _result(
            client, {"op": "tanh", "inputs": [one], "samples": samples, "target": "u55"}
        )
        status = Path(f"/proc/{toolchain.pid}/status").read_text().splitlines()
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        yield f"Peak memory for {count:,} samples of 16 kB", f"{peak // 1024} MiB, {result.verdict}"


def _result(client: Client, job: dict[str, Any]) -> Result:
    result = client.run(job).result
    assert result is not None
    return result


PARTS: dict[str, Callable[[Client], Iterator[Row]]] = {
    "memory": memory,
    "data-set": data_set,
    "reuse": reuse,
    "chains": chains,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmarks.whole_jobs", description=__doc__
    )
    parser.add_argument("--part", action="append", choices=PARTS, help="by default, all")
    chosen = parser.parse_args().part or PARTS
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, {CACHE_DIR.variable: cache}),
        local_service(workers=1) as url,
        Client(url) as client,
    ):
        client.run(KNOWN_JOB | {"target": "u55"})
        for name in chosen:
            for title, figure in PARTS[name](client):
                print(f"{title}: {figure}", flush=True)


if __name__ == "__main__":
    main()
