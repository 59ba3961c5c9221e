"""Which front ends this machine has. A worker may have ExecuTorch, TFLite, or both."""

import importlib
from importlib.util import find_spec

from oprig.extras import how_to_install
from oprig.job.programs import Format

# For each format: the extra, the packages that it brings, and our modules that import them.
FRONT_ENDS: dict[Format, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "pte": ("worker", ("torch", "executorch"), ("compiled", "loaded", "direct_call")),
    "tflite": ("tflite", ("ethosu", "ai_edge_litert"), ("tflite",)),
}


def load_front_ends() -> dict[Format, str]:
    """Import those that are installed, so that no job waits. Gives why the rest are missing."""
    missing = {}
    for kind, (extra, packages, modules) in FRONT_ENDS.items():
        if absent := [name for name in packages if find_spec(name) is None]:
            missing[kind] = f"`{absent[0]}` is not installed; {how_to_install(extra)}"
            continue
        for module in modules:
            importlib.import_module(f"{__package__}.{module}")
    if len(missing) == len(FRONT_ENDS):
        raise ModuleNotFoundError(missing["pte"])
    return missing
