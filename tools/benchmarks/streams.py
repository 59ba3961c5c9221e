"""Times the Ethos-U simulator on small and on long command streams, beside TFLite Micro."""

import math
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oprig_simulators import ethosu
from oprig_simulators.ethosu.commands import Repeats, decode_folded
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import load
from oprig_workers.frontends.tflite.program import TfliteProgram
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


def pixel_unshuffle(width: int) -> bytes:
    """The U55 transposes this a few elements at a time."""
    model, shape, order = Model(), [12, 2, 2, width, 2], [0, 2, 4, 1, 3]
    x, y = model.input(shape, "int8", 0.1), model.tensor([shape[i] for i in order], "int8", 0.1)
    return model.serialize(
        [model.op("TRANSPOSE", [x, model.constant(order)], y, "TransposeOptions")]
    )


# Where a name comes twice for an NPU, the second is ten times the work.
WORK: list[tuple[str, str, Callable[[], bytes]]] = [
    (KEYWORDS, U55, keyword_spotting),
    (KEYWORDS, U85, keyword_spotting),
    *(("a chain of sums", U55, partial(chain, steps)) for steps in (100, 1000)),
    *(("a transposition", U55, partial(pixel_unshuffle, width)) for width in (240, 2400)),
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


def _operations(program: TfliteProgram) -> int:
    return sum(
        len(entry.sources) if isinstance(entry, Repeats) else entry.name.startswith("OP_")
        for delegate in program.delegates
        for entry in decode_folded(*ethosu.read_driver_payload(delegate.blob)).values()
    )


def _cpu_s(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


class Subject:
    def __init__(self, name: str, npu: str, source: bytes) -> None:
        self._name, self._npu = name, npu
        original, self._compiled = load(source), load(vela.compile_tflite(source, npu))
        if on_cpu := TfliteProgram(self._compiled).kernels:
            raise vela.VelaError(f"it leaves {on_cpu[0]} of {name} on the CPU")
        rng = np.random.default_rng(0)
        self._inputs = [rng.integers(-128, 128, x.shape, np.int8) for x in original.main.inputs]
        self._micro, self._session = kernels.start(original), TfliteProgram(self._compiled).start()
        tracemalloc.start()
        self._first_outputs = self._session(self._inputs)
        self._peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    def times(self) -> tuple[float, float, float]:
        """Of a first sample, a later one, and TFLite Micro."""
        return (
            _cpu_s(lambda: TfliteProgram(self._compiled).start()(self._inputs)),
            _cpu_s(lambda: self._session(self._inputs)),
            _cpu_s(lambda: self._micro(self._inputs)),
        )

    def row(self, first_s: float, later_s: float, micro_s: float) -> Row:
        outputs = [*self._first_outputs, *self._session(self._inputs)]
        exact = all(map(np.array_equal, outputs, 2 * self._micro(self._inputs)))
        size = _operations(TfliteProgram(self._compiled))
        return Row(self._name, self._npu, size, first_s, later_s, micro_s, self._peak_bytes, exact)


def measure(subjects: Sequence[Subject], repeats: int) -> list[Row]:
    # They take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[subject.times() for subject in subjects] for _ in range(repeats)]
    medians = np.median(rounds, axis=0)
    return [subject.row(*times) for subject, times in zip(subjects, medians, strict=True)]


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


def main() -> int:
    """Gives 0 if every stream is exact and meets its goals."""
    rows = measure([Subject(name, npu, build()) for name, npu, build in WORK], repeats=15)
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
