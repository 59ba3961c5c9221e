"""Holds oprig's tensor arena against the least in which TFLite Micro loads and runs a model.

Each model has one seeded operator, which Vela is told to leave on the CPU. A repeat resumes from
the log.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from oprig.job.micro_kernels import MICRO_KERNELS
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.arena import arena_of
from oprig_workers.frontends.tflite.cmsis_buffers import buffers_of
from oprig_workers.frontends.tflite.model import TfliteModel, load
from oprig_workers.frontends.tflite.trial import trial
from tools.conformance import vela
from tools.conformance.tflite import operators
from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw
from tools.sweeps import cpu_operators

DRAWN = operators.OPERATORS | cpu_operators.OPERATORS
OPERATORS = {name: DRAWN[name] for name in sorted(MICRO_KERNELS & DRAWN.keys())}
MOST_OVER_SHARE, MOST_OVER_BYTES = 0.02, 2048


class Arenas(NamedTuple):
    least: int
    ours: int
    for_cmsis: int
    """CMSIS-NN's kernels ask for this much, which the host's never do."""
    bound: int
    """This is ours where TFLite Micro is not installed."""

    @property
    def is_under(self) -> bool:
        return min(self.ours, self.bound) < self.least

    @property
    def is_far_over(self) -> bool:
        allowed = max(MOST_OVER_SHARE * self.least, MOST_OVER_BYTES)
        return self.ours - self.least - self.for_cmsis > allowed


def _runs(model: TfliteModel, size: int) -> bool:
    from tflite_micro import runtime

    def run() -> None:
        interpreter = runtime.Interpreter.from_bytes(model.data, arena_size=size)
        for index, tensor in enumerate(model.main.inputs):
            interpreter.set_input(tensor.zeros() + tensor.dtype.type(1), index)
        if interpreter.invoke():
            raise RuntimeError

    with Path(os.devnull).open("w") as nowhere:
        return trial(run, nowhere) == 0


def measure(model: TfliteModel) -> Arenas | None:
    """Gives None if TFLite Micro does not run the model in any arena."""
    low, high = 0, 2 * kernels.ample_arena(model)
    if not _runs(model, high):
        return None
    while high - low > 16:
        size = (low + high) // 2
        low, high = (low, size) if _runs(model, size) else (size, high)
    with mock.patch.object(kernels, "has_micro", bool):
        bound = arena_of(model).total
    for_cmsis = sum(sum(buffers_of(op)) for op in model.ops)
    return Arenas(high, arena_of(model).total, for_cmsis, bound)


def drawn(operator: str, dtype: str, seed: int) -> TfliteModel:
    draw = Draw(operator, dtype, seed)
    outputs = OPERATORS[operator](draw)
    data = draw.serialize([outputs] if isinstance(outputs, Tensor) else outputs)
    names = ",".join({op.name for op in load(data).ops})
    try:
        planned = load(vela.compile_tflite(data, "ethos-u55-128", [f"--ignore-ops={names}"]))
    except vela.VelaError:
        return load(data)
    # The host has no kernel for the NPU's op. And Vela drops the absent inputs of an LSTM.
    is_whole = [len(op.inputs) for op in planned.ops] == [len(op.inputs) for op in load(data).ops]
    return planned if is_whole and not planned.is_compiled else load(data)


def main(argv: Sequence[str] | None = None) -> int:
    """Gives 0 if each operator ran, and no arena is under, or far over."""
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.arenas", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--log", type=Path, default=Path("build/arena-sweep.jsonl"))
    options = parser.parse_args(argv)
    options.log.parent.mkdir(parents=True, exist_ok=True)
    cases = [(o, d, s) for o in OPERATORS for d in ("int8", "int16") for s in range(options.seeds)]
    with options.log.open("a+") as log:
        log.seek(0)
        rows: dict[Any, Any] = {tuple(case): found for case, found in map(json.loads, log)}
        for case in (case for case in cases if case not in rows):
            rows[case] = measure(drawn(*case))
            print(json.dumps([case, rows[case]]), file=log, flush=True)
    ran = {case: Arenas(*rows[case]) for case in cases if rows[case]}
    wrong = {case: one for case, one in ran.items() if one.is_under or one.is_far_over}
    unseen = OPERATORS.keys() - {operator for operator, _, _ in ran}
    plain = [one.ours - one.least for one in ran.values() if not one.for_cmsis]
    print(f"{len(ran)} of {len(cases)} models ran, with {len(OPERATORS) - len(unseen)} operators")
    print(f"without buffers of CMSIS-NN's, {min(plain):+,} to {max(plain):+,} bytes over")
    for case, one in wrong.items():
        print("under" if one.is_under else "far over", *case, one)
    if unseen:
        print("never ran:", *sorted(unseen))
    return int(bool(wrong or unseen))


if __name__ == "__main__":
    sys.exit(main())
