"""A worker may have ExecuTorch, TFLite or both, so each front end is imported when it is needed."""

import os
from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec

from oprig.extras import how_to_install
from oprig.job.programs import Format
from oprig.job.schema import Job
from oprig_workers.frontends.interface import FrontEnd
from oprig_workers.messages.toolchain_info import TFLITE_ONLY

# Each format has an extra, the packages that this brings, and the front ends that import them.
REQUIREMENTS: dict[Format, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "pte": ("worker", ("torch", "executorch"), ("pytorch", "pte")),
    "tflite": ("tflite", ("ethosu", "ai_edge_litert"), ("tflite",)),
}


def front_end_for(job: Job) -> FrontEnd:
    return _load(job.program.format if job.program else "pytorch")


def _load(name: str) -> FrontEnd:
    prepare: FrontEnd = import_module(f"{__package__}.{name}.frontend").prepare
    return prepare


def load_front_ends(wanted: Collection[Format]) -> dict[Format, str]:
    """Imports those that are wanted, so that no job waits. Returns why any is not installed."""
    missing: dict[Format, str] = {}
    for kind, (extra, packages, front_ends) in REQUIREMENTS.items():
        if kind == "pte" and (why := os.environ.get(TFLITE_ONLY)):
            missing[kind] = why
            continue
        if absent := [name for name in packages if find_spec(name) is None]:
            missing[kind] = f"`{absent[0]}` is not installed; {how_to_install(extra)}"
            continue
        for name in front_ends if kind in wanted else ():
            _load(name)
    if len(missing) == len(REQUIREMENTS):
        raise ModuleNotFoundError(missing["pte"])
    return missing
