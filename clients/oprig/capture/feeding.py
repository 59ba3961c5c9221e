"""Reads samples for a module or an exported program. They are given as its calls are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.utils import _pytree as pytree
from torch.utils.data import Dataset

from oprig.capture.array_files import Flat
from oprig.capture.batches import ModelInputs, SampleSource, SharedInput
from oprig.capture.blobs import Blobs, is_array, leaves
from oprig.capture.data_sets import DataSets
from oprig.capture.exporting import (
    Arguments,
    as_module,
    feed,
    input_specs,
    match_inputs,
    output_specs,
    parameters_of,
    rejection_by,
)
from oprig.capture.pixels import Pixels, is_uint8
from oprig.capture.ports import TensorSpec
from oprig.capture.signature import Signature
from oprig.errors import CaptureError
from oprig.job.tensor import Tensor
from oprig.spelling import quote


def feed_with_samples(
    program: ExportedProgram,
    call: Arguments,
    data: DataSets,
    blobs: Blobs,
    parameters: Sequence[str],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns each input tensor by its placeholder, and the job's fields."""
    if data.first_source is None:
        return feed(program, call, "the inputs", data.pixels), data.fields(blobs)
    data.require_inputs(given=bool(call.args or call.kwargs))
    # A program need not have been saved with example inputs.
    fed = feed(program, call, "the inputs", data.pixels) if call.args or call.kwargs else {}
    ports, arrange = input_specs(program), partial(_arrange, program, call, fed, parameters)
    intake = ModelInputs(ports, arrange, output_specs(program))
    fields, first = data.describe(intake, blobs)
    return fed or {p.name: Tensor.parse(t) for p, t in zip(ports, first, strict=True)}, fields


def signature_of(
    program: ExportedProgram,
    call: Arguments,
    fed: Mapping[str, Any],
    parameters: Sequence[str],
    pixels: Pixels,
) -> Signature:
    arrange = partial(_arrange_call, program, call, fed, parameters)
    intake = ModelInputs(input_specs(program), arrange, output_specs(program))
    graph, tree = program.graph_signature, program.call_spec.out_spec
    returned = [spec.arg for spec in graph.output_specs if spec.kind is OutputKind.USER_OUTPUT]

    def nest(tensors: list[Any]) -> Any:
        rest = iter(tensors)
        values = (
            one.value if isinstance(one, ConstantArgument) else next(rest) for one in returned
        )
        return pytree.tree_unflatten(values, tree)

    return Signature(intake, nest, pixels)


def _arrange_call(
    program: ExportedProgram,
    call: Arguments,
    fed: Mapping[str, Any],
    parameters: Sequence[str],
    given: tuple[tuple[Any, ...], dict[str, Any]],
) -> list[Any]:
    """A function can be given by position what it was exported with by name, and the reverse."""
    args, kwargs = given
    named = dict(zip(parameters, args, strict=False)) | kwargs
    by_position = parameters[: len(call.args)]
    if len(named) == len(args) + len(kwargs) and len(by_position) == len(call.args) and any(call):
        args = tuple(named.pop(name) for name in by_position if name in named)
        kwargs = named
    return _arrange_given(program, call, fed, parameters, Arguments(args, kwargs))


def _arrange(
    program: ExportedProgram,
    call: Arguments,
    fed: Mapping[str, Any],
    parameters: Sequence[str],
    sample: Any,
) -> list[Any]:
    paired = call.args and call.kwargs and type(sample) in (tuple, list) and len(sample) == 2
    if paired and isinstance(sample[1], Mapping) and sample[1].keys() <= call.kwargs.keys():
        given = Arguments.read(*sample)
    else:
        given = Arguments.read(sample)
    return _arrange_given(program, call, fed, parameters, given)


def _arrange_given(
    program: ExportedProgram,
    call: Arguments,
    fed: Mapping[str, Any],
    parameters: Sequence[str],
    given: Arguments,
) -> list[Any]:
    # Keywords that a sample leaves out, such as a mask, are those of the inputs.
    left_out = {name: value for name, value in call.kwargs.items() if name not in given.kwargs}
    shared = set(map(id, pytree.tree_leaves(left_out)))
    whole, values = Arguments(given.args, call.kwargs | given.kwargs), []
    for spec, value in match_inputs(program, whole, "the inputs", parameters):
        if isinstance(spec, ConstantArgument):
            if is_array(value) or repr(value) != repr(spec.value):
                name = spec.name or "an argument"
                raise CaptureError(f"{name} was exported as {spec.value!r}, but is {quote(value)}")
        elif is_array(value) or isinstance(value, Tensor):
            values.append(SharedInput(fed[spec.name]) if id(value) in shared else value)
        else:
            raise CaptureError(f"{spec.name} is a tensor, but the sample has {quote(value)}")
    return values


def first_sample(module: Any, call: Arguments, data: DataSets, target: Any) -> Arguments:
    """Returns a batch of one, with which to export a module that was given no inputs."""
    source, wanted = data.first_source, parameters_of(module, Flat(), call.kwargs)
    if source is None or (call.kwargs and not wanted) or not callable(module):
        return call
    convolution = first_convolution(module)
    if source.folder:
        channels, *size = source.folder.own_shape()
        shape = (1, convolution.in_channels if convolution else channels, *size)
        picture = source.folder.pictures[0].read(TensorSpec("the input", shape, ""), data.pixels)
        example = Arguments.read(picture, call.kwargs).for_module(module, target)
        return as_pictures(example, data.pixels, channels_first=False)
    guesses = [
        Arguments.read(inputs, call.kwargs).for_module(module, target)
        for inputs in _guesses(source, len(wanted), convolution.weight.ndim if convolution else 0)
    ]
    root = as_module(module)
    if not data.pixels.normalizes:
        for guess in guesses:
            if not rejection_by(root, guess):
                return guess
    # A module that cannot take uint8 values as they are takes them for pixels.
    convert = partial(as_pictures, channels_first=convolution is not None)
    for guess in guesses if any(map(is_uint8, leaves(guesses[0]))) else ():
        if not rejection_by(root, convert(guess, replace(data.pixels, notes={}))):
            return convert(guess, data.pixels)
    return next((guess for guess in guesses if not rejection_by(root, guess)), guesses[0])


def as_pictures(call: Arguments, pixels: Pixels, *, channels_first: bool) -> Arguments:
    """Makes floats of a call's uint8 tensors, and moves the channels first if that is asked."""

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if not is_uint8(tensor):
            return tensor
        shape = tuple(tensor.shape)
        if channels_first and pixels.channel_axis(shape) == -1:
            shape = (*shape[:-3], shape[-1], *shape[-3:-1])
        spec = TensorSpec("the input", shape, "float32")
        return torch.from_numpy(pixels.converted(pixels.oriented(tensor, spec), spec).copy())

    return Arguments(*pytree.tree_map_only(torch.Tensor, convert, tuple(call)))


def _guesses(source: SampleSource, wanted: int, rank: int) -> Iterator[Any]:
    """Only the module can tell whether samples have a batch's axis. The likeliest comes first."""
    first, stacked = source.first, source.is_stacked
    if wanted > 1 and is_array(first) and type(source.given) in (tuple, list):
        first, stacked = source.given, True
    classes = None
    if type(first) in (tuple, list) and len(first) > 1:
        nested = len(first) == 2 and isinstance(first[0], tuple | list | Mapping)
        if len(first) == wanted + 1 or (nested and wanted != 1):
            first, classes = first[0] if nested and wanted != 1 else first[:-1], first[-1]
    if isinstance(first, Flat) and wanted == 1 and not any(first.names):
        first = first[0]
    arrays = [leaf for leaf in leaves(first) if is_array(leaf)]
    if not all(array.shape and len(array) for array in arrays):
        indices: list[Any] = [...]
    elif stacked or getattr(source.given, "batch_size", None) or getattr(classes, "shape", ()):
        # A second axis of 1 is the batch's own, unless it counts a picture's channels.
        has_batch = stacked and all(a.shape[1:2] == (1,) and a.ndim != rank for a in arrays)
        indices = [0, slice(1)] if has_batch else [slice(1), 0]
    else:
        one_by_one = classes is not None or isinstance(source.given, Dataset)
        lacks_batch = any(a.ndim == rank - 1 or (one_by_one and len(a) > 1) for a in arrays)
        indices = [None, ...] if lacks_batch else [..., None]
    for index in indices:
        pick = partial(_picked, index)
        if isinstance(first, Flat):
            yield Flat(map(pick, first), first.names)
        else:
            yield pytree.tree_map(pick, first)


def _picked(index: Any, leaf: Any) -> Any:
    if not is_array(leaf) or index is ...:
        return leaf
    part = leaf[index, ...]
    return part.clone() if isinstance(part, torch.Tensor) else part


def first_convolution(module: Any) -> Any:
    layers = module.modules() if isinstance(module, torch.nn.Module) else ()
    kinds = torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d
    return next((layer for layer in layers if isinstance(layer, kinds)), None)
