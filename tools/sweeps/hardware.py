"""Hold the simulator against outputs of real hardware, as their owners published them."""

import argparse
import hashlib
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import oprig
from tools.conformance.corpus import Array
from tools.conformance.report import table


class Measurement(NamedTuple):
    hardware: str
    file: str
    source: str
    sha256: str
    inputs: Array
    fields: dict[str, Any]
    figures: Callable[[Path, Array, list[Array]], dict[str, Any]]
    """What was published of the outputs, computed from ours."""
    published: dict[str, Any]


def float_bits(model: Path, inputs: Array, outputs: list[Array]) -> dict[str, Any]:
    return {"bits": [f"{bits:08x}" for bits in outputs[0].view(np.uint32).ravel()]}


def against_the_desktop(model: Path, inputs: Array, outputs: list[Array]) -> dict[str, Any]:
    """The board's owner compared it with the desktop interpreter's optimized kernels."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(model), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], inputs)
    interpreter.invoke()
    desktop = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    # In the board's memory, the last output comes first.
    ours, theirs = (np.concatenate(side[::-1], axis=None) for side in (outputs, desktop))
    apart = np.abs(ours.astype(np.int32) - theirs)
    differing = np.flatnonzero(apart).tolist()
    first = differing[0] if differing else None
    return {"bytes": apart.size, "differ": len(differing), "most": int(apart.max()), "first": first}


MEASUREMENTS = [
    Measurement(
        hardware="Ethos-U55-128 in a PSoC Edge E84",
        file="tinycnn_u55.pte",
        source="github.com/zwb725/tinycnn-edgi_talk",
        sha256="5523dd345ee3b99dab80a454cb039f79d4484d3c19a4d1700332959d50b654c2",
        inputs=np.ones((1, 3, 96, 96), np.float32),
        fields={"expect": {"outputs": None}},
        figures=float_bits,
        published={"bits": ["bca6e43b", "3d896156", "bd743b44", "3d7e6867"]},
    ),
    Measurement(
        hardware="Ethos-U85-1024 on an MPS4 FPGA",
        file="YOLO-Fastest in int8",
        source="github.com/ARM-software/ML-examples",
        sha256="e94bcdb011784bead70ab0c0e9d2dae1a9ea5f103b43e1e6fac3019302cf71ab",
        inputs=np.random.default_rng(1).integers(-128, 128, (1, 192, 192, 1), np.int8),
        fields={
            "target": "ethos-u85-1024",
            "options": {
                "system_config": "Ethos_U85_SYS_DRAM_Mid",
                "memory_mode": "Dedicated_Sram_384KB",
            },
        },
        figures=against_the_desktop,
        published={"bytes": 3240, "differ": 955, "most": 7, "first": 4},
    ),
]


def reproduce(measurement: Measurement, model: Path, client: oprig.Client) -> dict[str, Any]:
    result = client.check(model, measurement.inputs, runner="numpy", **measurement.fields)
    digests = (result.artifacts[f"output{output.index}.npy"] for output in result.outputs)
    outputs = [np.load(io.BytesIO(client.download(digest))) for digest in digests]
    return measurement.figures(model, measurement.inputs, outputs)


def sweep(folder: Path, client: oprig.Client, measurements: Sequence[Measurement]) -> int:
    """Exit 0: each is reproduced; 1: one is not; 3: a file is missing."""
    models = (path for kind in ("pte", "tflite") for path in folder.rglob(f"*.{kind}"))
    files = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in models}
    rows, standings = [], set()
    for one in measurements:
        standing, ours = "missing", f"needs {one.file}, from {one.source}"
        if model := files.get(one.sha256):
            figures = reproduce(one, model, client)
            standing, ours = "the same" if figures == one.published else "differs", str(figures)
        rows.append([one.hardware, str(one.published), ours, standing])
        standings.add(standing)
    print(table(["Hardware", "Published", "Simulated", "Standing"], rows))
    return 1 if "differs" in standings else 3 if "missing" in standings else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.hardware", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the models, under any names")
    folder = parser.parse_args().folder
    with oprig.local_service(workers=1) as url, oprig.Client(url) as client:
        return sweep(folder, client, MEASUREMENTS)


if __name__ == "__main__":
    sys.exit(main())
