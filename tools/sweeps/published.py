"""Check the TFLite models that others published, in a folder, as jobs."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import oprig
from oprig.capture.c_source import arrays_in
from oprig_simulators import SimulatorError
from oprig_workers.frontends.tflite.model import TfliteModel, TfliteTensor, load
from tools.conformance.report import table

TARGETS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
SAMPLES = 8


class Trial(NamedTuple):
    name: str
    path: Path
    wanted: str
    """`exact` where there is something to compare with, and else `runs`."""
    fields: dict[str, Any]


def array_in_header(path: Path) -> bytes:
    """The bytes of the first array in a C header."""
    if not (arrays := arrays_in(path.read_text(), lambda head: len(head) > 0)):
        raise ValueError(f"{path} holds no array")
    return arrays[0][1]


def _values(tensor: TfliteTensor, data: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(data, tensor.dtype).reshape(tensor.shape)


def _samples(model: TfliteModel) -> list[tuple[np.ndarray[Any, Any], ...]]:
    rng = np.random.default_rng(0)

    def draw(tensor: TfliteTensor) -> np.ndarray[Any, Any]:
        if tensor.dtype.kind == "f":
            return rng.normal(size=tensor.shape).astype(tensor.dtype)
        return _values(tensor, rng.bytes(tensor.nbytes))

    return [tuple(map(draw, model.main.inputs)) for _ in range(SAMPLES)]


def trials(folder: Path, scratch: Path) -> Iterator[Trial]:
    for path in sorted(folder.rglob("*.tflite")):
        model, name = load(path.read_bytes()), str(path.relative_to(folder))
        if model.is_compiled:
            yield Trial(name, path, "runs", {"expect": {"outputs": None}})
        elif any(tensor.qparams for op in model.ops for tensor in op.outputs):
            for target in TARGETS:
                fields = {"target": target, "expect": {"delegates": "any"}}
                yield Trial(name, path, "exact", {**fields, "samples": _samples(model)})
    # Arm's test vectors are C headers: a model, with its input and its output beside it.
    for index, header in enumerate(sorted(folder.rglob("*model*.h"))):
        prefix = header.name.partition("model")[0]
        x, y = (
            array_in_header(header.with_name(f"{prefix}{end}.h")) for end in ("input", "output")
        )
        (path := scratch / f"{index}.tflite").write_bytes(array_in_header(header))
        main = load(path.read_bytes()).main
        vector = {
            "inputs": _values(main.inputs[0], x),
            "expect": {"outputs": [_values(main.outputs[0], y)]},
        }
        yield Trial(str(header.relative_to(folder)), path, "exact", vector)


def outcome(trial: Trial, **options: Any) -> tuple[str, str]:
    """What came of it, and how many ops stayed on the CPU."""
    try:
        result = oprig.check(trial.path, **trial.fields, **options)
    except (oprig.CheckFailed, oprig.OprigError) as error:
        return " ".join(str(error).split())[:200], ""
    on_cpu = len(result.delegation.host_ops) if result.delegation else 0
    standings = {"nothing": "runs", "followed": "rounds otherwise"}
    return standings.get(result.compared or "nothing", "exact"), str(on_cpu)


def main(argv: Sequence[str] | None = None, **options: Any) -> int:
    """Exit 0: each is exact or, with nothing to compare, runs; 1: one is not; 3: there is none."""
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.published", description=__doc__)
    parser.add_argument("folder", type=Path, help="is searched to any depth")
    folder = parser.parse_args(argv).folder
    with tempfile.TemporaryDirectory() as scratch:
        try:
            planned = list(trials(folder, Path(scratch)))
        except (OSError, ValueError, SimulatorError) as error:
            parser.error(f"a file in {folder} cannot be read: {error}")
        done = [(trial, *outcome(trial, **options)) for trial in planned]
    rows = ([t.name, t.fields.get("target", "its own"), found, on_cpu] for t, found, on_cpu in done)
    print(table(["File", "Target", "Result", "Ops on the CPU"], rows))
    good = sum(found == trial.wanted for trial, found, _ in done)
    print(f"{good} of {len(done)} are exact or, with nothing to compare, run.")
    return 3 if not done else int(good < len(done))


if __name__ == "__main__":
    sys.exit(main())
