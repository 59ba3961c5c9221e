"""Writes the program that boards are checked with: one convolution, compiled for each NPU."""

import json
from base64 import b64encode
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ethosu.vela import vela

from oprig_simulators.ethosu.npu import NPUS
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.interpreter import npu_operands, planned_bytes
from oprig_workers.frontends.tflite.model import load
from oprig_workers.hardware import stored
from tools.conformance.tflite.building import Model

SHAPE = (1, 4, 4, 4)


def convolution(rng: np.random.Generator) -> bytes:
    model = Model()
    operands = [
        model.input(SHAPE, "int8", 0.03),
        model.constant(rng.integers(-127, 128, (4, 3, 3, 4)), "int8", 0.002),
        model.constant(rng.integers(-99, 99, 4), "int32", 0.002 * 0.03),
    ]
    strides: dict[str, Any] = dict.fromkeys(
        ["strideW", "strideH", "dilationWFactor", "dilationHFactor"], 1
    )
    result = model.tensor(SHAPE, "int8", 0.04)
    return model.serialize([model.op("CONV_2D", operands, result, "Conv2DOptions", **strides)])


def compiled(data: bytes, npu: str) -> dict[str, Any]:
    # With everything in SRAM, no NPU needs a fast scratch.
    flags = ["--config=Arm/vela.ini", "--memory-mode=Sram_Only"]
    flags += ["--system-config=Ethos_U55_High_End_Embedded", f"--accelerator-config={npu}"]
    with TemporaryDirectory() as folder, chdir(folder):
        Path("model.tflite").write_bytes(data)
        vela.main(["model.tflite", *flags, "--output-dir=."])
        model = load(Path("model_vela.tflite").read_bytes())
    (op,) = model.ops
    payload, weights, _ = npu_operands(op)
    return {
        "payload": b64encode(payload).decode(),
        "weights": b64encode(weights).decode(),
        "scratch_size": planned_bytes(model),
        "input_offset": model.main.inputs[0].offset,
        "output_offset": model.main.outputs[0].offset,
    }


def main() -> None:
    rng = np.random.default_rng(0)
    data, given = convolution(rng), rng.integers(-128, 128, SHAPE, np.int8)
    (wanted,) = kernels.start(load(data))([given])
    table: dict[str, Any] = {
        "generated_by": "tools/generators/stored_program.py",
        "input": b64encode(given.tobytes()).decode(),
        "output": b64encode(wanted.tobytes()).decode(),
    }
    table |= {npu.name: compiled(data, npu.name) for npu in NPUS.values()}
    rows = (f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in table.items())
    stored.FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
