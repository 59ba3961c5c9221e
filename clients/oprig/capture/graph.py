"""Turns an exported program into the `graph`, `inputs` and `outputs` of a job.

The worker calls each node as it stands, and exports again. What would then come out as another
program than the user's own is refused here, never approximated.
"""

import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node

from oprig.capture.array_files import Flat, with_shapes_known
from oprig.capture.blobs import Blobs, is_channels_last, is_described
from oprig.capture.data_sets import DataSets
from oprig.capture.exporting import (
    Arguments,
    dtype_of,
    export,
    input_names,
    input_specs,
    module_path,
    name_of,
    output_specs,
    positional_parameters,
    refuse_merged_inputs,
)
from oprig.capture.feeding import (
    as_pictures,
    feed_with_samples,
    first_convolution,
    first_sample,
    signature_of,
)
from oprig.capture.pixels import Pixels
from oprig.capture.programs import needs_program
from oprig.capture.signature import Signature
from oprig.errors import CaptureError, InvalidRequest
from oprig.job.ops import CALLABLE_OPS, QUANTIZED, TRAINING_MODE, is_quantizing, is_random
from oprig.job.schemes import ARM_MARK
from oprig.job.training import LEAVE_TRAINING
from oprig.spelling import quote

# Why a graph cannot hold an op, by the op's namespace or name.
OBSTACLES = {
    QUANTIZED: "a graph holds static quantization only, by tensor or by channel",
    "cond": "a graph has no control flow",
    "while_loop": "a graph has no control flow",
    "wrap_with_set_grad_enabled": (
        "a torch.no_grad() block is exported as a subgraph, which the quantizer passes over. "
        "There is none if you export, here and for the device, under torch.no_grad()"
    ),
}
AS_AN_INPUT = "Draw them outside the model, and give them as an input"
# `move_exported_model_to_eval` loses the quantizer's mark, so the node would stay on the CPU.
IN_THE_GRAPH = (
    "Or, now that it is quantized, turn dropout off in its graph: "
    "`[n.update_arg(2, False) for n in model.graph.nodes if 'dropout' in str(n.target)]; "
    "model.recompile()`"
)
BESIDE_ATEN = {f"{space}.{op}.default" for space, ops in CALLABLE_OPS.items() for op in ops}
WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def graph_fields(
    module: Any, inputs: Any, fields: dict[str, Any], blobs: Blobs, pixels: Pixels
) -> tuple[dict[str, Any], Callable[[], Signature]]:
    specs = input_specs(module) if isinstance(module, ExportedProgram) else []
    inputs = with_shapes_known(inputs, specs, pixels)
    call = Arguments.read(inputs, fields.pop("kwargs", None))
    data = DataSets(fields, specs, pixels)
    if not isinstance(module, ExportedProgram):
        if inputs is None:
            data.require_inputs(given=bool(call.kwargs))
            call = first_sample(module, call, data, fields.get("target"))
        example = call.for_module(module, fields.get("target"))
        if pixels.normalizes:
            example = as_pictures(
                example, pixels, channels_first=first_convolution(module) is not None
            )
        call = example.separated()
        program = export(module, call)
        if isinstance(module, torch.fx.GraphModule):
            # It comes from an earlier export, which was most likely given the same call.
            refuse_merged_inputs(program, example)
        fields.setdefault("name", name_of(module))
    else:
        program = module
        if program.example_inputs:
            refuse_merged_inputs(program, Arguments(*program.example_inputs))
            if inputs is None and not call.kwargs:
                call = Arguments(*program.example_inputs)
        if call.flat is not None and call.kwargs:
            raise CaptureError("files give every input of an exported program, so give no kwargs")
        call = call.separated()
    _refuse_dynamic_shapes(program)
    parameters = positional_parameters(module)
    fed, fields = feed_with_samples(program, call, data, blobs, parameters)
    graph = _Graph(program, fed, blobs)
    if isinstance(expect := fields.get("expect"), Mapping) and "outputs" in expect:
        outputs = with_shapes_known(expect["outputs"], output_specs(program), pixels)
        fields = fields | {"expect": {**expect, "outputs": outputs}}
    fields = blobs.with_outputs(_outputs_in_order(program, fields, parameters), graph.output_dtypes)
    fields |= {"graph": graph.steps, "inputs": graph.inputs, "outputs": graph.outputs}
    return fields, partial(signature_of, program, call, fed, parameters, pixels)


def _outputs_in_order(
    program: ExportedProgram, fields: dict[str, Any], parameters: list[str]
) -> dict[str, Any]:
    """An `.npz` or a dict goes by its names, if the module returns a dict or a named tuple."""
    expect, returned = fields.get("expect"), program.call_spec.out_spec
    if not isinstance(expect, Mapping):
        return fields
    given = expect.get("outputs")
    if isinstance(given, Mapping) and not is_described(given):
        given = Flat(given.values(), map(str, given))
    if not isinstance(given, Flat):
        return fields
    is_dict = returned.type in (dict, OrderedDict)
    keys = returned.context if is_dict else getattr(returned.context, "_fields", ())
    outputs = given.as_outputs([[*map(str, keys)]], [input_names(program, given, parameters)])
    return fields | {"expect": {**expect, "outputs": outputs}}


def explain_refusal(error: InvalidRequest, steps: list[dict[str, Any]]) -> None:
    """Raises in the user's terms if the module has a node that a job may not hold."""
    problem = error.problems[0]
    match problem.location:
        case ("graph", int(index), *_):
            if problem.code == TRAINING_MODE:
                raise CaptureError(f"{problem.message}. {_leaving_training(steps)}") from None
            if is_random(steps[index]["op"]):
                raise CaptureError(f"{problem.message}. {AS_AN_INPUT}") from None
            raise needs_program(steps[index]["op"], problem.message) from None


def _leaving_training(steps: list[dict[str, Any]]) -> str:
    quantized = any(is_quantizing(step["op"]) for step in steps)
    more = IN_THE_GRAPH if quantized else "F.dropout also needs `training=self.training`"
    return f"The model is in training mode: {LEAVE_TRAINING}. {more}"


def _refuse_dynamic_shapes(program: ExportedProgram) -> None:
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        if any(isinstance(size, torch.SymInt) for size in getattr(value, "shape", [value])):
            raise needs_program(
                f"the input {node.name}", "it is dynamic, and a graph's shapes are fixed"
            )


class _Graph:
    def __init__(self, program: ExportedProgram, fed: dict[str, Any], blobs: Blobs):
        self.inputs: list[dict[str, Any]] = []
        self.steps: list[dict[str, Any]] = []
        self.outputs: list[str] = []
        self.output_dtypes: list[str] = []
        self._program = program
        self._blobs = blobs
        self._references: dict[str, Any] = {}
        nodes = {node.name: node for node in program.graph.nodes}
        for name, tensor in fed.items():
            self._add_input(nodes[name], tensor, f"the input {name}", {})
        for spec in program.graph_signature.input_specs:
            if spec.kind is not InputKind.USER_INPUT:
                self._add_constant(nodes[spec.arg.name], spec)
        for node in program.graph.nodes:
            if node.op == "call_function":
                self._add_node(node)
        self._add_outputs()

    def _add_input(self, node: Node, tensor: torch.Tensor, what: str, more: dict[str, Any]) -> None:
        fields = self._blobs.tensor(tensor, what)
        # The program is compiled for the layout that it was exported with, whatever it is fed.
        example = node.meta["val"]
        fields.pop("layout", None)
        if is_channels_last(example):
            fields["layout"] = "channels_last"
        elif node.users and not example.is_contiguous():
            raise CaptureError(
                f"{what} has the strides {example.stride()}, which would be compiled into the "
                "program; make it contiguous or channels_last"
            )
        self._references[node.name] = f"${len(self.inputs)}"
        self.inputs.append(fields | more)

    def _add_constant(self, node: Node, spec: InputSpec) -> None:
        if spec.kind not in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            raise needs_program(spec.target or node.name, "a graph's inputs are tensors")
        target = str(spec.target)
        state, constants = self._program.state_dict, self._program.constants
        tensor: Any = state[target] if target in state else constants[target]
        if type(tensor.data) is not torch.Tensor:
            raise needs_program(target, f"it is a {type(tensor).__name__}, not a plain tensor")
        if spec.kind is InputKind.PARAMETER:
            role = "parameter" if tensor.requires_grad else "frozen"
        elif spec.kind is InputKind.BUFFER:
            role = "buffer" if spec.persistent else "non_persistent_buffer"
        else:
            role = "attribute"
        self._add_input(node, tensor, target, {"constant": True, "role": role})

    def _add_node(self, node: Node) -> None:
        op = node.target
        if op is operator.getitem:
            self._references[node.name] = f"{self._argument(node.args[0], node)}[{node.args[1]}]"
            return
        is_aten = isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
        if not is_aten and str(op) not in BESIDE_ATEN:
            raise _obstacle(node)
        self._references[node.name] = f"${node.name}"
        step = {"name": node.name, "op": str(op), "args": self._argument(node.args, node)}
        kwargs = {name: self._argument(value, node) for name, value in node.kwargs.items()}
        optional = {"kwargs": kwargs, "module": module_path(node)}
        step |= {name: value for name, value in optional.items() if value}
        if (mark := node.meta.get("custom", {}).get(ARM_MARK)) is not None:
            step["quantized"] = mark["quantized"]
        self.steps.append(step)

    def _argument(self, value: Any, node: Node) -> Any:
        if isinstance(value, Node):
            return self._references[value.name]
        if isinstance(value, list | tuple):
            return [self._argument(item, node) for item in value]
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.device):
            return str(value)
        if value is None or isinstance(value, int | float | str):
            return value
        raise needs_program(node.target, f"a graph cannot hold its argument {quote(value)}")

    def _add_outputs(self) -> None:
        signature = self._program.graph_signature
        placeholders = {spec.target or spec.arg.name: spec.arg for spec in signature.input_specs}
        values: Any = self._program.graph.output_node().args[0]
        for spec, value in zip(signature.output_specs, values, strict=True):
            if spec.kind in WRITES:
                # A decomposed program returns what it would have written in place.
                written = self._references[placeholders[str(spec.target)].name]
                args = [written, self._references[value.name]]
                self.steps.append({"op": "aten.copy_.default", "args": args})
            elif isinstance(value, Node) and value.name in self._references:
                self.outputs.append(self._references[value.name])
                self.output_dtypes.append(dtype_of(value.meta.get("val")))
        if not self.outputs or not self.steps:
            lack = "calls no op" if self.outputs else "returns no tensor"
            raise CaptureError(f"the module {lack}, so there is nothing to check")


def _obstacle(node: Node) -> CaptureError:
    op: Any = node.target
    name = str(op) if isinstance(op, torch._ops.OpOverload) else name_of(op)
    if not isinstance(op, torch._ops.OperatorBase):
        return needs_program(
            name, "it computes with a number or size that depends on a tensor's values"
        )
    why = OBSTACLES.get(name) or OBSTACLES.get(name.partition(".")[0])
    return needs_program(name, why or "a graph holds ATen ops only")
