"""Delays code generation during the passes that come before quantizing, too."""

from typing import Any

from executorch.backends.arm._passes.arm_pass_manager import ArmPassManager
from torch.fx import GraphModule

from oprig_workers.internals.patches.late_code import generate_code, in_passes

_run_annotation_passes = ArmPassManager.transform_for_annotation_pipeline


def transform_for_annotation(manager: Any, graph_module: GraphModule) -> GraphModule:
    """Between these passes nothing reads a module's signature, so its code can wait."""
    token = in_passes.set(True)
    try:
        transformed: GraphModule = _run_annotation_passes(manager, graph_module)
    finally:
        in_passes.reset(token)
    generate_code(transformed)
    return transformed
