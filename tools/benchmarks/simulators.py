"""Time oprig's simulators beside Arm's reference model, on a whole int8 model."""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class Row:
    runner: str
    size: int
    cpu_s: float
    peak_bytes: int
    speedup: float
    exact: bool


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
        found[npu] = partial(ethosu.run, compare.compiled(corpus, case).read_bytes())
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
    start = time.process_time()
    outputs = runner(inputs)
    cpu_s = time.process_time() - start
    return Sample(cpu_s, _peak_bytes(), tuple(raw_bytes(output).tobytes() for output in outputs))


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
    return [
        Row(
            name,
            size,
            cpu_s[name],
            peak_bytes=max(each[name].peak_bytes for each in rounds),
            speedup=cpu_s[REFERENCE] / cpu_s[name],
            exact=bool(want) and all(each[name].outputs == want for each in rounds),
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
        if row.size == GOAL_SIZE and row.peak_bytes >= MOST_BYTES:
            yield f"{where} takes {row.peak_bytes / 10**9:.1f} GB"
        if before := smaller.get(row.runner):
            cost, work = row.cpu_s / before.cpu_s, (row.size / before.size) ** 2
            if cost > work * MOST_GROWTH:
                yield f"{where} takes {cost:.1f} times the time for {work:.1f} times the pixels"
        smaller[row.runner] = row


def as_table(rows: Sequence[Row]) -> str:
    return table(
        ["Image", "Runner", "CPU seconds", "Times as fast", "Peak MB", "Exact"],
        (
            [
                f"{row.size}×{row.size}",
                row.runner,
                f"{row.cpu_s:.2f}",
                f"{row.speedup:.1f}",
                row.peak_bytes // 10**6,
                "yes" if row.exact else "no",
            ]
            for row in rows
        ),
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: every simulator is exact and meets its goals; 1: one does not."""
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmarks.simulators", description=__doc__
    )
    add = parser.add_argument
    add("--directory", type=Path, default=Path("build/benchmark"), help="keeps the lowered models")
    add("--model", choices=whole_models.ARCHITECTURES, default="resnet18")
    add("--sizes", type=_positive, nargs="+", default=[112, GOAL_SIZE, 448], help="in pixels")
    add("--repeats", type=_positive, default=3, help="the median of these runs counts")
    options = parser.parse_args(argv)

    corpus = Corpus(options.directory.resolve())
    models = [Model(options.model, size, "tosa") for size in sorted(set(options.sizes))]
    rows = []
    for model, delegate in whole_models.ensure(corpus, models).items():
        digest = delegate.graph
        inputs = trials(graph.read(corpus.graph(digest)), corpus.own_inputs(digest))["own"]
        rows += measure(runners(corpus, digest), inputs, size=model.size, repeats=options.repeats)
    missed = list(shortfalls(rows))
    print(f"{options.model}, int8\n\n{as_table(rows)}")
    print("\n".join(missed) or "Every goal is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
