"""Stands in where ExecuTorch's Arm test harness looks for an FVP and launches it."""

import importlib
import inspect
import logging
import sys
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pytest

SERIES = ("1.4.", "1.5.", "1.6.")
PACKAGE = "executorch.backends.arm.test"
NOT_LINKED = "which upstream's firmware does not link"
PROBES = ("corstone300_installed", "corstone300_u65_installed", "corstone320_installed")
# What the hook replaces or reads, with the parameters that it counts on.
SEAMS: dict[tuple[str, str], tuple[str, ...]] = {
    **{("runner_utils", probe): () for probe in PROBES},
    ("runner_utils", "arm_executor_runner_exists"): ("target_board",),
    ("runner_utils", "get_target_board"): ("compile_spec",),
    ("tester.serialize", "Serialize.run_artifact"): ("inputs",),
    ("tester.serialize", "Serialize.__init__"): (
        "compile_spec",
        "use_portable_ops",
        "timeout",
        "build_dir_suffix",
    ),
}

Launch = Callable[[Any, Any], Any]
"""This takes a `Serialize` stage and the inputs, and returns the outputs."""


def check_fit() -> None:
    """A hook that half fits would let tests pass without running, so it is all or nothing."""
    wanted = "--oprig fits the Arm test harness of ExecuTorch 1.4 to 1.6"
    try:
        found = version("executorch")
    except PackageNotFoundError:
        raise pytest.UsageError(
            f"{wanted}, and ExecuTorch is not installed; oprig's extra [worker] brings it"
        ) from None
    if not found.startswith(SERIES):
        raise pytest.UsageError(f"{wanted}, but this is ExecuTorch {found}")
    if f"{PACKAGE}.common" in sys.modules:
        raise pytest.UsageError(
            f"--oprig comes too late: {PACKAGE}.common was imported before pytest read its "
            "options, and has already found no FVP; import it from a conftest.py or a test"
        )
    for (module, name), parameters in SEAMS.items():
        if misfit := _misfit(f"{PACKAGE}.{module}", name, parameters):
            raise pytest.UsageError(f"{wanted}, but in this ExecuTorch {found}, {misfit}")


def _misfit(module: str, name: str, parameters: tuple[str, ...]) -> str | None:
    try:
        found: Any = _import_quietly(module)
    except ImportError as error:
        return f"{module} does not import: {error}"
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        return f"{module} has no {name}"
    absent = [wanted for wanted in parameters if wanted not in inspect.signature(found).parameters]
    return f"{module}.{name} takes no {', '.join(absent)}" if absent else None


def _import_quietly(module: str) -> Any:
    """torchao logs warnings on import, about CUDA and its own code, that no user can act on."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        return importlib.import_module(module)
    finally:
        logging.disable(disabled)


def stand_in(patch: pytest.MonkeyPatch, launch: Launch) -> None:
    """Makes every Corstone FVP look installed, and has `launch` called in its place."""
    runner_utils = importlib.import_module(f"{PACKAGE}.runner_utils")
    serialize = importlib.import_module(f"{PACKAGE}.tester.serialize").Serialize
    firmware_exists, run_artifact = runner_utils.arm_executor_runner_exists, serialize.run_artifact

    def exists(target_board: str, *args: Any, **kwargs: Any) -> bool:
        return _is_corstone(target_board) or bool(firmware_exists(target_board, *args, **kwargs))

    def run(stage: Any, inputs: Any) -> Any:
        __tracebackhide__ = True
        # A suffix names firmware of another back end's, such as Cortex-M's.
        board = runner_utils.get_target_board(stage.compile_spec)
        ours = _is_corstone(board) and not stage.build_dir_suffix
        return (launch if ours else run_artifact)(stage, inputs)

    for probe in PROBES:
        patch.setattr(runner_utils, probe, lambda: True)
    patch.setattr(runner_utils, "arm_executor_runner_exists", exists)
    patch.setattr(serialize, "run_artifact", run)


def _is_corstone(board: str | None) -> bool:
    return board is not None and board.startswith("corstone-")
