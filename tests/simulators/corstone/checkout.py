"""An ExecuTorch checkout as its set-up scripts leave it, with stand-ins for FVPs and firmware."""

import json
import shlex
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
QUANTIZING = [
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::dequantize_per_tensor.out",
]
INSTALLED = {
    "FVP_Corstone_SSE-300_Ethos-U55": "FVP-corstone300",
    "FVP_Corstone_SSE-300_Ethos-U65": "FVP-corstone300",
    "FVP_Corstone_SSE-320": "FVP-corstone320",
}
STOCK = {
    "corstone-300": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "corstone-300-u65": ("ethos-u65-256", "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "corstone-320": ("ethos-u85-128", "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def python_script(path, *arguments):
    """A program that runs this Python, with the tests importable."""
    command = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable, *arguments])
    return write_script(path, f'exec {command} "$@"')


@dataclass
class Checkout:
    root: Path

    @classmethod
    def complete(cls, root):
        checkout = cls(root)
        for model in INSTALLED:
            checkout.install(model)
        for board, configuration in STOCK.items():
            checkout.build(board, *configuration)
        return checkout

    def executable(self, model):
        home = self.root / "examples/arm/arm-scratch" / INSTALLED[model]
        return home / "models/Linux64_GCC-9.3" / model

    def elf(self, name):
        return self.root / f"arm_test/arm_semihosting_executor_runner_{name}/arm_executor_runner"

    def install(self, model):
        python_script(self.executable(model), "-m", "tests.simulators.corstone.stand_in", model)

    def build(self, name, npu, system_config, memory_mode, kernels=()):
        elf, kernels = self.elf(name), [*kernels, *QUANTIZING]
        elf.parent.mkdir(parents=True)
        dedicated = memory_mode.startswith("Dedicated")
        pools = {
            "method_pool": 80 * 2**20,
            "scratch_pool": (64 if dedicated else 2) * 2**20,
            "fast_scratch": 384 * 2**10 if dedicated else 0,
        }
        elf.write_text(json.dumps(pools | {"kernels": kernels}))
        elf.with_name("CMakeCache.txt").write_text(
            "# This is the CMakeCache file.\n"
            f"ETHOSU_TARGET_NPU_CONFIG:STRING={npu}\n"
            f"EXECUTORCH_SELECT_OPS_LIST:STRING={','.join(kernels)}\n"
            "ET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE:STRING=\n"
            f"MEMORY_MODE:STRING={memory_mode}\n"
            "//Enable semihosting\nSEMIHOSTING:BOOL=ON\n"
            f"SYSTEM_CONFIG:STRING={system_config}\n"
        )

    @contextmanager
    def told(self, name, **orders):
        """Change how a firmware behaves, and not what its build says."""
        elf = self.elf(name)
        before = elf.read_text()
        elf.write_text(json.dumps(json.loads(before) | orders))
        try:
            yield
        finally:
            elf.write_text(before)

    def calls(self, name):
        """The words and the process ids of each run of a firmware so far."""
        calls = self.elf(name).with_name("calls.jsonl")
        return list(map(json.loads, calls.read_text().splitlines())) if calls.exists() else []
