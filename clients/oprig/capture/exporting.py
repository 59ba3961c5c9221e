"""Exports the user's module, and works out which tensors a call feeds it."""

import importlib
import inspect
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # A quantized program cannot load without these ops.
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from oprig.capture.array_files import Flat, fitted, narrowed, takes_float64
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.tensor import Tensor
from oprig.spelling import quote

MOST_REASON = 600


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def read(cls, inputs: Any, kwargs: Mapping[str, Any] | None = None) -> "Arguments":
        """A tuple or list is the arguments, a dict the keywords, anything else the one argument."""
        kwargs = dict(kwargs or {})
        if isinstance(inputs, Mapping):
            if twice := [name for name in inputs if name in kwargs]:
                raise CaptureError(f"{quote(twice[0])} is given twice, in the inputs and in kwargs")
            return cls((), {**inputs, **kwargs})
        if type(inputs) in (tuple, list):
            return cls(tuple(inputs), kwargs)
        return cls(() if inputs is None else (inputs,), kwargs)

    @property
    def flat(self) -> Flat | None:
        return self.args[0] if self.args and isinstance(self.args[0], Flat) else None

    def separated(self) -> "Arguments":
        """Gives each argument a tensor object of its own, with the same memory and strides.

        Export knows a tensor by its identity. It would read one input in place of another that is
        the same object, or in place of a weight.
        """

        def separate(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return leaf.detach()
            return leaf.view() if isinstance(leaf, np.ndarray) else leaf

        return Arguments(*pytree.tree_map(separate, tuple(self)))

    def for_module(self, module: Any, target: Any) -> "Arguments":
        """Makes tensors of the arrays, for a module with no program yet to say their dtypes."""
        call = self
        if (flat := self.flat) is not None:
            names = parameters_of(module, flat, self.kwargs)
            arrays = flat.arranged(names)
            given = dict(zip(names, arrays, strict=True)) if flat.has_each(names) else arrays
            call = Arguments.read(given, self.kwargs)
        held = _float_dtypes(module)
        wide = "float64" in held or (not held and takes_float64(target))

        def convert(array: Any) -> torch.Tensor:
            if len(held) == 1:
                return _from_numpy(fitted(array, min(held), "an input"))
            return _from_numpy(narrowed(array, "float64" if wide else "float32", "an input"))

        return Arguments(*pytree.tree_map_only(np.ndarray, convert, tuple(call)))


def parameters_of(module: Any, flat: Flat, kwargs: Mapping[str, Any]) -> list[str]:
    """Lists the parameters that the arrays must fill, and the optional ones that they name."""
    return [
        name
        for name, p in _parameters(module).items()
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and name not in kwargs
        if p.default is p.empty or name in flat.names
    ]


def _parameters(module: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(getattr(module, "forward", module)).parameters
    except (TypeError, ValueError):
        return {}


def _float_dtypes(module: Any) -> set[str]:
    owner = getattr(module, "__self__", module)
    weights = owner.state_dict().values() if isinstance(owner, torch.nn.Module) else ()
    return {dtype_of(w) for w in weights if torch.is_tensor(w) and w.is_floating_point()}


def dtype_of(tensor: Any) -> str:
    return str(getattr(tensor, "dtype", None)).removeprefix("torch.")


def _from_numpy(array: Any) -> torch.Tensor:
    try:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except TypeError:
        raise CaptureError(f"an input is {array.dtype}, which PyTorch cannot hold") from None


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        # A method's weights must be seen as its module's, not as loose tensors.
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self.owner = owner

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def module_path(node: torch.fx.Node) -> str:
    """Returns the path of the innermost module that makes the call. The model's own is empty."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    if not stack:
        return ""
    path: str = stack[-1][0]
    wrapped = stack[0][1] == f"{__name__}.{_Function.__name__}"
    return path.partition(".")[2] if wrapped else path


def as_module(module: Any) -> torch.nn.Module:
    return module if isinstance(module, torch.nn.Module) else _Function(module)


def name_of(module: Any) -> str:
    return str(getattr(module, "__name__", type(module).__name__))


def export(module: Any, call: Arguments) -> ExportedProgram:
    if not callable(module) or isinstance(module, type):
        raise CaptureError(
            "expected a module, a function, an ExportedProgram or a compiled program, "
            f"not {quote(module)}"
        )
    root = as_module(module)
    if any(name.startswith("activation_post_process_") for name, _ in root.named_children()):
        raise CaptureError(
            "the model is prepared for quantizing, and still has its observers: "
            "check `convert_pt2e(model)`"
        )
    try:
        return torch.export.export(root, call.args, call.kwargs, strict=False)
    except Exception as error:
        if rejection := rejection_by(root, call):
            raise CaptureError(
                f"the inputs do not fit {name_of(module)}: {_reason(rejection)}"
            ) from rejection
        raise CaptureError(
            f"{name_of(module)} runs, but torch.export cannot trace it: {_reason(error)}"
        ) from error


def rejection_by(module: torch.nn.Module, call: Arguments) -> Exception | None:
    """Says why a plain call fails, if it does. It writes to copies of the inputs and buffers."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, tuple(call))
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with torch.no_grad():
            torch.func.functional_call(module, buffers, args, kwargs)
    except Exception as error:
        return error
    return None


def _reason(error: BaseException) -> str:
    text = " ".join(str(error).strip().partition("\n\n")[0].split())
    return f"{type(error).__name__}: {text[:MOST_REASON]}"


def load(file: IO[bytes]) -> ExportedProgram:
    with zipfile.ZipFile(file) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    if not graphs:
        raise CaptureError("this zip file is not a program saved by torch.export.save")
    file.seek(0)
    try:
        if any(b"dim_order_ops." in graph for graph in graphs):
            # Arm's quantizer has put one of ExecuTorch's own ops there.
            importlib.import_module("executorch.exir.passes.dim_order_ops_registry")
        return torch.export.load(file)
    except Exception as error:
        raise CaptureError(f"torch {torch.__version__} cannot load it: {_reason(error)}") from error


def feed(program: ExportedProgram, call: Arguments, what: str, pixels: Pixels) -> dict[str, Any]:
    """Returns each input tensor by its placeholder, once it is seen to fit the program."""
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    fed = {}
    for spec, value in match_inputs(program, call, what):
        example = spec.value if isinstance(spec, ConstantArgument) else examples[spec.name]
        if isinstance(value, np.ndarray | torch.Tensor) and isinstance(example, torch.Tensor):
            own = _spec(spec.name, example)
            value = pixels.converted(pixels.oriented(value, own), own)
        if isinstance(value, np.ndarray):
            value = _from_numpy(fitted(value, dtype_of(example), f"the input {spec.name}"))
        if _describe(value) != _describe(example):
            raise CaptureError(
                f"{what} do not fit: {spec.name or 'an argument'} was exported as "
                f"{_describe(example)}, but is {_describe(value)}"
            )
        if isinstance(value, torch.Tensor | Tensor):
            fed[spec.name] = value
    return fed


def refuse_merged_inputs(program: ExportedProgram, example: Arguments) -> None:
    """Refuses a graph that reads only one of the inputs for which `example` has one tensor."""
    is_read = {node.name: bool(node.users) for node in program.graph.nodes}
    sharing: dict[int, list[str]] = defaultdict(list)
    for spec, value in match_inputs(program, example, "the inputs"):
        if isinstance(value, torch.Tensor):
            sharing[id(value)].append(spec.name)
    for names in sharing.values():
        read = [name for name in names if is_read[name]]
        if read and (unread := [name for name in names if not is_read[name]]):
            raise CaptureError(
                f"one tensor was given for both {unread[0]} and {read[0]}, and the exported graph "
                f"never reads {unread[0]}: torch.export takes the two for one input. Export the "
                "model again with a tensor of its own for each argument, as in (x, x.clone())"
            )


def _user_inputs(program: ExportedProgram) -> list[Any]:
    return [s.arg for s in program.graph_signature.input_specs if s.kind is InputKind.USER_INPUT]


def input_specs(program: ExportedProgram) -> list[TensorSpec]:
    return _specs(program, [spec.name for spec in _user_inputs(program)])


def output_specs(program: ExportedProgram) -> list[TensorSpec]:
    return _specs(program, program.graph_signature.user_outputs)


def _specs(program: ExportedProgram, names: Iterable[Any]) -> list[TensorSpec]:
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    return [_spec(n, examples[n]) for n in names if isinstance(examples.get(n), torch.Tensor)]


def _spec(name: str, example: torch.Tensor) -> TensorSpec:
    """The size of a dynamic axis is not an integer. Such a program is refused later."""
    is_fixed = all(isinstance(size, int) for size in example.shape)
    order = example.dim_order() if is_fixed and not example.is_contiguous() else ()
    return TensorSpec(name, tuple(example.shape), dtype_of(example), order)


def input_names(program: ExportedProgram, flat: Flat, parameters: Sequence[str] = ()) -> list[str]:
    """Says what the arrays call each input. Export renames `X` to `x`, and `input` to `input_1`.

    A function's `parameters` become `args_0` and so on.
    """
    own = {name.lower(): name for name in flat.names if name}
    wrapped = {f"args_{at}": name for at, name in enumerate(parameters)}
    return [
        name if name in flat.names else wrapped.get(name, own.get(name.removesuffix("_1"), name))
        for name, *_ in input_specs(program)
    ]


def positional_parameters(module: Any) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, p in _parameters(module).items() if p.kind in kinds]


def match_inputs(
    program: ExportedProgram, call: Arguments, what: str, parameters: Sequence[str] = ()
) -> list[tuple[Any, Any]]:
    specs = _user_inputs(program)
    if call.flat is not None:
        tensors = [spec for spec in specs if not isinstance(spec, ConstantArgument)]
        arrays = call.flat.arranged(input_names(program, call.flat, parameters))
        if len(tensors) == len(arrays):
            return list(zip(tensors, arrays, strict=True))
        takes = f"({', '.join(spec.name for spec in tensors)})"
        got = (
            f"{len(arrays)} {quote(call.flat.names)}" if any(call.flat.names) else str(len(arrays))
        )
    else:
        structure = program.call_spec.in_spec
        with suppress(ValueError):
            return list(zip(specs, structure.flatten_up_to(tuple(call)), strict=True))
        takes = _show(*pytree.tree_unflatten([spec.name for spec in specs], structure))
        got = _show(*pytree.tree_map(_describe, tuple(call)))
    raise CaptureError(f"{what} do not fit: the program takes {takes}, but got {got}")


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{dtype_of(value)}{list(value.shape)}"
    if isinstance(value, Tensor):
        return f"{value.element_type}{value.dimensions}"
    return repr(value)


def _show(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    listed = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
    return f"({', '.join(listed)})".replace("'", "")
