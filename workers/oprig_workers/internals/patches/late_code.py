"""Generates a module's code when it is first needed."""

from contextvars import ContextVar
from typing import Any

from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen

# What a log line shows for such a module.
NOT_GENERATED = "# The code of this module has not been generated."

generate_code = GraphModule.recompile
in_passes = ContextVar("in_passes", default=False)


def generate_code_when_needed(module: GraphModule) -> None:
    """Passes interpret their graphs, so nearly all of 400 generated functions are never called."""
    if isinstance(module.graph._codegen, _PyTreeCodeGen) and not in_passes.get():
        # Export reads the signature of these.
        generate_code(module)
        return

    def forward(self: GraphModule, *args: Any, **kwargs: Any) -> Any:
        generate_code(self)
        return self.forward(*args, **kwargs)

    module._code = NOT_GENERATED
    type(module).forward = forward


def _read_code(module: GraphModule) -> str:
    if module._code is NOT_GENERATED:
        generate_code(module)
    return str(module._code)


code = property(_read_code)
