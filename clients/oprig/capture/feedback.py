"""Describes a streaming model as its samples see it, without the inputs that are fed back."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from oprig.capture.array_files import Flat
from oprig.capture.batches import ModelInputs, SampleSource, dtype_name
from oprig.capture.blobs import is_array, leaves, named_tensors
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.samples import feedback_misfit


def without_feedback(intake: ModelInputs, feedback: Mapping[int, int]) -> ModelInputs:
    sides = ([port.shape for port in side] for side in (intake.ports, intake.outputs))
    if intake.outputs and (misfit := feedback_misfit(feedback, *sides)):
        raise CaptureError(f"feedback: {misfit}")
    ports = [port for index, port in enumerate(intake.ports) if index not in feedback]
    if not ports:
        raise CaptureError("feedback: every input is fed back, so none is left for the samples")
    return ModelInputs(ports, partial(_arrange, ports), intake.outputs)


def refuse_states(source: SampleSource, intake: ModelInputs, feedback: Mapping[int, int]) -> None:
    """States among the samples would otherwise be taken for more frames, or for classes."""
    # Calibration ignores what follows a sample's inputs.
    for given in (source.given, source.first if source.field == "samples" else None):
        if given is not None and type(given) in (tuple, list) and len(given) == len(intake.ports):
            pairs = [(given[index], intake.ports[index]) for index in feedback]
            if all(is_array(value) and _looks_like(value, port) for value, port in pairs):
                raise CaptureError(f"{source.field}: the state is fed back, so leave it out")


def _looks_like(value: Any, port: TensorSpec) -> bool:
    tail = port.shape[1:] or port.shape
    return dtype_name(value) == port.dtype and tuple(value.shape)[-len(tail) :] == tail


def _arrange(ports: Sequence[TensorSpec], sample: Any) -> list[Any]:
    names = [port.name for port in ports]
    tensors = named_tensors(sample).arranged(names)
    count = len(tensors if isinstance(sample, Flat) else list(leaves(sample)))
    if count != len(ports) or len(tensors) != count or not all(map(is_array, tensors)):
        raise CaptureError(
            f"expected only {', '.join(names)}, as the state is fed back, but got {count} values"
        )
    return tensors
