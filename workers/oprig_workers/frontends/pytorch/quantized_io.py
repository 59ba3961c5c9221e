"""Makes a program take and give integers, by removing its first and last conversions."""

from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch.export.graph_signature import OutputKind


@dataclass(frozen=True)
class QuantizedIo:
    inputs: dict[int, list[Any]] = field(default_factory=dict)
    """Each quantized input has its scale, zero point and limits here, by its position."""
    outputs: dict[int, list[Any]] = field(default_factory=dict)
    """So has each output, by its position among the model's results."""
    left: list[str] = field(default_factory=list)
    """These say why an input or an output has to stay in floats."""


def with_quantized_io(edge: Any) -> tuple[Any, QuantizedIo]:
    """Uses ExecuTorch's own passes, which also store each scale in the program."""
    program, io = edge.exported_program(), QuantizedIo()
    signature, graph = program.graph_signature, program.graph
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    for index, node in enumerate(map(placeholders.__getitem__, signature.user_inputs)):
        written = node.name in signature.user_inputs_to_mutate.values()
        if not written and (quantize := _one_quantize(node)):
            io.inputs[index] = list(quantize.args[1:5])
        elif _is_float(node) and node.users:
            users = ", ".join(dict.fromkeys(map(_name, node.users)))
            why = "the model writes to it" if written else f"the CPU reads it with {users}"
            io.left.append(f"input {index} stays in floats, as {why}")
    results = enumerate(zip(graph.output_node().args[0], signature.output_specs, strict=True))
    returned = [(at, node) for at, (node, spec) in results if spec.kind == OutputKind.USER_OUTPUT]
    for index, (_, node) in enumerate(returned):
        if _name(node) == "dequantize_per_tensor":
            io.outputs[index] = list(node.args[1:5])
        elif _is_float(node):
            io.left.append(f"output {index} stays in floats, as {_name(node)} gives it")
    places = [returned[index][0] for index in io.outputs]
    passes = [QuantizeInputs(edge, list(io.inputs)), QuantizeOutputs(edge, places)]
    return edge.transform(passes), io


def _one_quantize(node: torch.fx.Node) -> torch.fx.Node | None:
    """Each delegate that reads an input has its own copy of the quantize node."""
    users = list(node.users)
    if not users or any(
        _name(u) != "quantize_per_tensor" or u.args != users[0].args for u in users
    ):
        return None
    first, *copies = sorted(users)
    for copy in copies:
        copy.replace_all_uses_with(first)
        node.graph.erase_node(copy)
    return first


def _is_float(node: torch.fx.Node) -> bool:
    return bool(node.meta["val"].is_floating_point())


def _name(node: torch.fx.Node) -> str:
    schema = getattr(node.target, "_schema", None)
    others = {"placeholder": "an input", "output": "the output"}
    return schema.name.partition("::")[2] if schema else others.get(node.op, "a delegate")
