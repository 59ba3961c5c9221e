"""Times oprig's simulators beside Arm's reference model, on a whole int8 model."""

import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

from oprig_simulators import ethosu, tosa
from tools.conformance import compare, graph, reference, vela, whole_models
from tools.conformance.cases import Case, Target
from tools.conformance.corpus import Array, Corpus, raw_bytes
from tools.conformance.report import table
from tools.conformance.trials import trials
from tools.conformance.whole_models import Model

Runner = Callable[[Sequence[Array]], Sequence[Array]]

REFERENCE = "tosa-reference"
# How many times as fast as the reference model each simulator has to be, at GOAL_SIZE.
LEAST_SPEEDUP = {"tosa": 5, "ethos-u55-128": 1, "ethos-u85-128": 1}
# The same for an NPU in a process that has run a model before, as a worker's has.
LEAST_ON_FIRST_SAMPLE, LEAST_ON_LATER_SAMPLE = 5, 15
GOAL_SIZE = 224
MOST_BYTES = 2 * 10**9
# How much faster than the pixels time may grow. A larger image falls out of the CPU's caches.
MOST_GROWTH = 1.25
# The reference model has one thread, so the simulators get no more.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}


@dataclass(frozen=True)
class Sample:
    cpu_s: float
    peak_bytes: int
    outputs: tuple[bytes, ...]
    warm_s: tuple[float, float] | None


@dataclass(frozen=True)
class OnNpu:
    blob: bytes

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return ethosu.Session(self.blob).run(inputs)


@dataclass(frozen=True)
class Row:
    runner: str
    size: int
    cpu_s: float
    peak_bytes: int
    speedup: float
    exact: bool
    warm: tuple[float, float] | None = None
    """The speedups of a first and of a later sample, once the process has run a model."""


def _run_reference(flatbuffer: bytes, inputs: Sequence[Array]) -> Sequence[Array]:
    return reference.run(graph.read(flatbuffer), inputs).outputs


def runners(corpus: Corpus, digest: str) -> dict[str, Runner]:
    flatbuffer = corpus.graph(digest)
    found: dict[str, Runner] = {
        REFERENCE: partial(_run_reference, flatbuffer),
        "tosa": partial(tosa.run, flatbuffer),
    }
    for npu in (name for name in LEAST_SPEEDUP if name not in found):
        case = Case(digest, Target(npu, vela.flags_for(npu)), tests=(), sampled=False)
        found[npu] = OnNpu(compare.compiled(corpus, case).read_bytes())
    return found


def _peak_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count the peak of the process that started this one.
    return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])


def _sample_here(runner: Runner, inputs: Sequence[Array]) -> Sample:
    # The reference model prints warnings about versions.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    cpu_s, outputs = _timed(runner, inputs)
    peak_bytes = _peak_bytes()
    if not isinstance(runner, OnNpu):
        return Sample(cpu_s, peak_bytes, outputs, None)
    load = cache(partial(ethosu.Session, runner.blob))
    (first_s, first), (later_s, later) = (_timed(lambda x: load().run(x), inputs) for _ in "12")
    return Sample(
        cpu_s, peak_bytes, outputs if outputs == first == later else (), (first_s, later_s)
    )


def _timed(runner: Runner, inputs: Sequence[Array]) -> tuple[float, tuple[bytes, ...]]:
    start = time.process_time()
    outputs = runner(inputs)
    return time.process_time() - start, tuple(raw_bytes(output).tobytes() for output in outputs)


def sample(runner: Runner, inputs: Sequence[Array]) -> Sample:
    """Run once in a new process, so that no cache of an earlier run helps."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, ONE_THREAD), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_sample_here, runner, inputs).result()


def measure(
    by_name: Mapping[str, Runner], inputs: Sequence[Array], *, size: int, repeats: int
) -> list[Row]:
    # The runners take turns, so that a slow spell of the machine falls on all of them.
    rounds = [{name: sample(run, inputs) for name, run in by_name.items()} for _ in range(repeats)]
    cpu_s = {name: statistics.median(each[name].cpu_s for each in rounds) for name in by_name}
    want = rounds[0][REFERENCE].outputs

    def warm(name: str) -> tuple[float, float] | None:
        if not (times := [found for each in rounds if (found := each[name].warm_s)]):
            return None
        first_s, later_s = map(statistics.median, zip(*times, strict=True))
        return cpu_s[REFERENCE] / first_s, cpu_s[REFERENCE] / later_s

    return [
        Row(
            name,
            size,
            cpu_s[name],
            peak_bytes=max(each[name].peak_bytes for each in rounds),
            speedup=cpu_s[REFERENCE] / cpu_s[name],
            exact=bool(want) and all(each[name].outputs == want for each in rounds),
            warm=warm(name),
        )
        for name in by_name
    ]


def shortfalls(rows: Sequence[Row]) -> Iterator[str]:
    smaller: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.size):
        if row.runner == REFERENCE:
            continue
        where, least = f"{row.runner} at {row.size}×{row.size}", LEAST_SPEEDUP[row.runner]
        if not row.exact:
            yield f"{where} does not give the reference model's outputs"
        if row.size == GOAL_SIZE and row.speedup < least:
            yield f"{where} is {row.speedup:.2f} times as fast as the reference model, not {least}"
        goals = {"first": LEAST_ON_FIRST_SAMPLE, "later": LEAST_ON_LATER_SAMPLE}
        for (which, goal), speedup in zip(goals.items(), row.warm or (), strict=False):
            if row.size == GOAL_SIZE and speedup < goal:
                yield f"{where} is {speedup:.2f} times as fast on a {which} sample, not {goal}"
        if row.size == GOAL_SIZE and row.peak_bytes >= MOST_BYTES:
            yield f"{where} takes {row.peak_bytes / 10**9:.1f} GB"
        if before := smaller.get(row.runner):
            cost, work = row.cpu_s / before.cpu_s, (row.size / before.size) ** 2
            if cost > work * MOST_GROWTH:
                yield f"{where} takes {cost:.1f} times the time for {work:.1f} times the pixels"
        smaller[row.runner] = row


def as_table(rows: Sequence[Row]) -> str:
    return table(
        [
            "Image",
            "Runner",
            "CPU seconds",
            "Times as fast",
            "Warm, first",
            "Later",
            "Peak MB",
            "Exact",
        ],
        (
            [
                f"{row.size}×{row.size}",
                row.runner,
                f"{row.cpu_s:.2f}",
                f"{row.speedup:.1f}",
                *([f"{speedup:.1f}" for speedup in row.warm] if row.warm else ["", ""]),
                row.peak_bytes // 10**6,
                "yes" if row.exact else "no",
            ]
            for row in rows
        ),
    )


def main() -> int:
    """Gives 0 if every simulator is exact and meets its goals."""
    corpus = Corpus(Path("build/benchmark").resolve())
    models = [Model("resnet18", size, "tosa") for size in (112, GOAL_SIZE, 448)]
    rows = []
    for model, delegate in whole_models.ensure(corpus, models).items():
        digest = delegate.graph
        inputs = trials(graph.read(corpus.graph(digest)), corpus.own_inputs(digest))["own"]
        rows += measure(runners(corpus, digest), inputs, size=model.size, repeats=3)
    missed = list(shortfalls(rows))
    print(f"ResNet-18, int8\n\n{as_table(rows)}")
    print("\n".join(missed) or "Every goal is met.")
    return 1 if missed else 0
