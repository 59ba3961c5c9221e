"""Time the Ethos-U simulator on small and on long command streams, beside TFLite Micro."""

import argparse
import math
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oprig_simulators import ethosu
from oprig_simulators.ethosu.commands import Repeats, decode_folded
from oprig_workers.tflite import kernels
from oprig_workers.tflite.model import load
from oprig_workers.tflite.program import Tflite
from tools.conformance import vela
from tools.conformance.report import table
from tools.conformance.tflite.building import Model, Tensor

U55, U85 = "ethos-u55-128", "ethos-u85-128"
KEYWORDS = "keyword spotting"
# How much faster than the operations time and memory may grow.
MOST_GROWTH = 1.25
_RELU, _VALID = 1, 1


def keyword_spotting() -> bytes:
    """The layers of MLPerf Tiny's DS-CNN, with seeded weights."""
    model, rng = Model(), np.random.default_rng(0)

    def layer(name: str, x: Tensor, kernel: list[int], shape: list[int], **fields: Any) -> Tensor:
        taps = math.prod(kernel) // shape[-1]
        values = rng.normal(0, 40, kernel).round().clip(-127, 127)
        scales = [0.03 / math.sqrt(taps)] * (1 if name == "FULLY_CONNECTED" else shape[-1])
        weights = model.constant(values, "int8", scales, axis=3 * name.startswith("DEPTHWISE"))
        bias = model.constant(rng.integers(-99, 99, shape[-1]), "int32", [0.05 * s for s in scales])
        options = f"{name.title().replace('_', '')}Options"
        y = model.tensor(shape, "int8", 0.05, -128)
        return model.op(
            name, [x, weights, bias], y, options, fusedActivationFunction=_RELU, **fields
        )

    image = [1, 25, 5, 64]
    x = model.input([1, 49, 10, 1], "int8", 0.05)
    x = layer("CONV_2D", x, [64, 10, 4, 1], image, strideH=2, strideW=2)
    for _ in range(4):
        x = layer(
            "DEPTHWISE_CONV_2D", x, [1, 3, 3, 64], image, strideH=1, strideW=1, depthMultiplier=1
        )
        x = layer("CONV_2D", x, [64, 1, 1, 64], image, strideH=1, strideW=1)
    mean = model.tensor([1, 1, 1, 64], "int8", 0.05, -128)
    model.op(
        "AVERAGE_POOL_2D",
        [x],
        mean,
        "Pool2DOptions",
        padding=_VALID,
        strideH=25,
        strideW=5,
        filterHeight=25,
        filterWidth=5,
    )
    x = layer("FULLY_CONNECTED", mean, [12, 64], [1, 12])
    y = model.tensor([1, 12], "int8", 1 / 256, -128)
    return model.serialize([model.op("SOFTMAX", [x], y, "SoftmaxOptions", beta=1.0)])


def chain(steps: int) -> bytes:
    model = Model()
    first = x = model.input([1, 8, 8, 16], "int8", 0.1)
    for step in range(steps):
        name, y = "SUB" if step % 2 else "ADD", model.tensor(x.shape, "int8", 0.1 + step % 3 / 50)
        x = model.op(name, [x, first], y, f"{name.title()}Options")
    return model.serialize([x])


def pixel_unshuffle(rows: int) -> bytes:
    """The U55 transposes this a few elements at a time."""
    model, shape, order = Model(), [12, rows, 2, 240, 2], [0, 2, 4, 1, 3]
    x, y = model.input(shape, "int8", 0.1), model.tensor([shape[i] for i in order], "int8", 0.1)
    return model.serialize(
        [model.op("TRANSPOSE", [x, model.constant(order)], y, "TransposeOptions")]
    )


# Where a name comes twice for an NPU, the second is ten times the work.
WORK: list[tuple[str, str, Callable[[], bytes]]] = [
    (KEYWORDS, U55, keyword_spotting),
    (KEYWORDS, U85, keyword_spotting),
    *(("a chain of sums", U55, partial(chain, steps)) for steps in (100, 1000)),
    *(("a transposition", U55, partial(pixel_unshuffle, rows)) for rows in (2, 20)),
]


@dataclass(frozen=True)
class Row:
    name: str
    npu: str
    operations: int
    first_s: float
    later_s: float
    micro_s: float
    peak_bytes: int
    exact: bool


def _operations(program: Tflite) -> int:
    return sum(
        len(entry.sources) if isinstance(entry, Repeats) else entry.name.startswith("OP_")
        for delegate in program.delegates
        for entry in decode_folded(*ethosu.read_driver_payload(delegate.blob)).values()
    )


def _cpu_s(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, npu: str, source: bytes, repeats: int) -> Row:
    original, compiled = load(source), load(vela.compile_tflite(source, npu))
    if on_cpu := Tflite(compiled).kernels:
        raise vela.VelaError(f"it leaves {on_cpu[0]} of {name} on the CPU")
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-128, 128, x.shape, np.int8) for x in original.main.inputs]
    micro, session = kernels.start(original), Tflite(compiled).start()
    tracemalloc.start()
    outputs = session(inputs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # They take turns, so that a slow spell of the machine falls on all of them.
    works = lambda: Tflite(compiled).start()(inputs), lambda: session(inputs), lambda: micro(inputs)
    first_s, later_s, micro_s = np.min([list(map(_cpu_s, works)) for _ in range(repeats)], 0)
    exact = all(map(np.array_equal, [*outputs, *session(inputs)], 2 * micro(inputs)))
    return Row(
        name, npu, _operations(Tflite(compiled)), first_s, later_s, micro_s, peak_bytes, exact
    )


def shortfalls(rows: Sequence[Row]) -> Iterator[str]:
    smaller: dict[tuple[str, str], Row] = {}
    for row in rows:
        where = f"{row.name} on {row.npu}"
        if not row.exact:
            yield f"{where} does not give TFLite Micro's outputs"
        if row.name == KEYWORDS and row.later_s > row.micro_s:
            yield f"{where} is slower than TFLite Micro"
        if before := smaller.get((row.name, row.npu)):
            work = row.operations / before.operations
            for cost in ("first_s", "later_s", "peak_bytes"):
                if (growth := getattr(row, cost) / getattr(before, cost)) > work * MOST_GROWTH:
                    yield f"{where} has {growth:.1f} times the {cost} for {work:.1f} times the work"
        smaller[row.name, row.npu] = row


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: every stream is exact and meets its goals; 1: one does not."""
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.streams", description=__doc__)
    parser.add_argument("--repeats", type=int, default=9, help="the quickest of these runs counts")
    repeats = max(parser.parse_args(argv).repeats, 1)
    rows = [measure(name, npu, build(), repeats) for name, npu, build in WORK]
    header = ["Model", "NPU", "Operations", "First ms", "Later ms", "TFLite Micro ms", "Peak MB"]
    cells = (
        [
            row.name,
            row.npu,
            row.operations,
            *(f"{1000 * seconds:.1f}" for seconds in (row.first_s, row.later_s, row.micro_s)),
            f"{row.peak_bytes / 10**6:.1f}",
        ]
        for row in rows
    )
    missed = list(shortfalls(rows))
    print(table(header, cells))
    print("\n".join(missed) or "Every goal is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
