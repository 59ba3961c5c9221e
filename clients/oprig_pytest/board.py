"""Does as a `program` job what an FVP does for upstream's harness."""

import argparse
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ethosu.vela.architecture_features import CONFIG_FILES_PATH
from executorch.exir.tensor import get_scalar_type
from torch.utils._pytree import tree_leaves

from oprig import Client, JobRecord
from oprig.capture import Captured, capture
from oprig.job.recipe import STOCK_INI
from oprig_pytest import firmware

# In these modes the NPU has no cache of its own, so the stock firmware runs the program as it is.
CACHELESS_MODES = ("Shared_Sram", "Sram_Only")


def missing_kernels(stage: Any) -> list[str]:
    """Lists the program's CPU kernels that the test's firmware is built without.

    Upstream's tests count on this to notice an op that was not delegated.
    """
    linked = firmware.kernels(stage.compile_spec.target, portable_ops=stage.use_portable_ops)
    called = (f"{op.name}.{op.overload or 'default'}" for op in _plan(stage).operators)
    return [kernel for kernel in called if kernel.removesuffix(".default") not in linked]


def program_job(stage: Any, inputs: Any, name: str | None) -> Captured:
    """`stage` is a `Serialize` stage of upstream's, which holds the `.pte`."""
    return capture(
        stage.executorch_program_manager,
        tuple(leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)),
        name=name,
        target=stage.compile_spec.target,
        options=_memory_options(stage.compile_spec.compiler_flags),
        # The test has checked the partition itself, and compares the outputs itself.
        expect={"delegates": "any"},
        timeout_s=stage.timeout,
    )


def _memory_options(compiler_flags: list[str]) -> dict[str, Any]:
    """Keeps the stock board, unless the program is compiled for memory that only another has."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--config", "--system-config", "--memory-mode"):
        parser.add_argument(flag)
    parser.add_argument("--arena-cache-size", type=int)
    options = vars(parser.parse_known_args(" ".join(compiler_flags).split())[0])
    ini = options.pop("config")
    if ini == STOCK_INI:
        return {} if options["memory_mode"] in CACHELESS_MODES else options
    # Vela looks among its own files first.
    shipped = Path(CONFIG_FILES_PATH, ini)
    return options | {"vela_ini": (shipped if shipped.exists() else Path(ini)).read_text("utf-8")}


def outputs_of(client: Client, stage: Any, record: JobRecord) -> tuple[torch.Tensor, ...]:
    plan = _plan(stage)
    outputs = []
    for index, row in enumerate(plan.outputs):
        array = np.load(io.BytesIO(client.artifact(record, f"output{index}.npy")))
        # A `.npy` file holds the small floats as float32.
        dtype = get_scalar_type(plan.values[row].val.scalar_type)
        outputs.append(torch.from_numpy(array).to(dtype))
    return tuple(outputs)


def _plan(stage: Any) -> Any:
    plans = stage.executorch_program_manager.executorch_program.execution_plan
    return next(plan for plan in plans if plan.name == "forward")
