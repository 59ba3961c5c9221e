import io
import os
from dataclasses import dataclass

import numpy as np
import pytest

from oprig_simulators import corstone
from tests.serving import run_all
from tests.simulators.corstone.checkout import Checkout

NPUS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-128")
# Where real FVPs are installed, each also takes the tests that need no trouble made to order.
REAL_RIGS = [
    setup
    for setup in corstone.find(os.environ).setups
    if setup.firmware.npu in NPUS
    and setup.firmware.memory_mode == setup.firmware.board.stock_memory_mode
]


@dataclass
class Sample:
    """A program, with what the numpy runner made of it."""

    pte: bytes
    inputs: list[bytes]
    output: bytes

    def run(self, setup, folder, timeout_s=300, **options):
        return corstone.run(
            setup,
            self.pte,
            self.inputs,
            [len(self.output)],
            log=folder / "uart.txt",
            timeout_s=timeout_s,
            **options,
        )


@pytest.fixture(scope="session")
def samples(client):
    operands = [{"shape": [2, 3, 4], "uniform": bounds} for bounds in ([0, 2], [-1, 1])]
    job = {"op": "sub.Tensor", "inputs": operands, "runner": "numpy"}
    records = run_all(client, {npu: job | {"target": npu} for npu in NPUS})

    def sample(files):
        *inputs, output = (
            np.load(io.BytesIO(files[f"{name}.npy"])).tobytes()
            for name in ("input0", "input1", "output0")
        )
        return Sample(files["program.pte"], inputs, output)

    return {npu: sample(client.artifacts(record)) for npu, record in records.items()}


@pytest.fixture
def checkout(tmp_path):
    return Checkout.complete(tmp_path / "my executorch")


@pytest.fixture
def stand_ins(checkout):
    setups = corstone.find({"EXECUTORCH_ROOT": str(checkout.root), "PATH": os.defpath}).setups
    return {setup.firmware.npu: setup for setup in setups}


@pytest.fixture(
    params=[*NPUS, *REAL_RIGS],
    ids=lambda setup: (
        f"stand-in-{setup}" if isinstance(setup, str) else f"real-{setup.firmware.npu}"
    ),
)
def setup(request, stand_ins):
    return stand_ins[request.param] if isinstance(request.param, str) else request.param
