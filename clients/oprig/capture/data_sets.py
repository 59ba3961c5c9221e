"""Turns `samples`, the keywords beside it and `quantize.calibration` into a job's fields."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

from oprig.capture.array_files import Flat, is_array_file, with_files_read
from oprig.capture.batches import ModelInputs, SampleSource
from oprig.capture.blobs import Blobs, is_array, is_described
from oprig.capture.classes import as_answers, read_classes
from oprig.capture.feedback import refuse_states, without_feedback
from oprig.capture.mapping import contents_of, new_spool
from oprig.capture.pictures import class_names
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec, scores_in
from oprig.errors import CaptureError, InvalidRequest
from oprig.job.limits import Limits
from oprig.job.metrics import TITLES, Metric, Misfit, ScoredOutput, reading_for
from oprig.job.samples import read_feedback
from oprig.job.tensor import Tensor
from oprig.spelling import unknown

BESIDE_SAMPLES = ("classes", "metric", "ordered", "feedback")


class DataSets:
    """Takes those keywords out of `fields`, and reads them once the model's inputs are known."""

    def __init__(self, fields: dict[str, Any], specs: Sequence[TensorSpec], pixels: Pixels) -> None:
        """`specs` are the model's inputs, if they are known yet."""
        self._fields, self.pixels = fields, pixels
        given = fields.pop("samples", None)
        self._notation: dict[str, Any] = dict(given) if _is_notation(given) else {"inputs": given}
        for name in BESIDE_SAMPLES:
            if (value := fields.pop(name, None)) is not None:
                if given is None and value is not False:
                    raise InvalidRequest.at((name,), "this needs `samples`")
                if self._notation.get(name) is not None:
                    raise InvalidRequest.at((name,), "this is given twice: `samples` has it too")
                self._notation[name] = value
        self._metric: Metric = self._notation.get("metric", "accuracy")
        if not (isinstance(self._metric, str) and self._metric in TITLES):
            raise InvalidRequest.at(("metric",), unknown("metric", self._metric, TITLES))
        try:
            self.feedback = read_feedback(self._notation.get("feedback", {}))
        except ValueError as error:
            raise InvalidRequest.at(("feedback",), str(error)) from None
        specs = [spec for index, spec in enumerate(specs) if index not in self.feedback]
        source = partial(SampleSource, limits=Limits.from_environment(), specs=specs, pixels=pixels)
        inputs, quantize = self._notation["inputs"], fields.get("quantize")
        self._samples = self._calibration = None
        if _is_notation(given) and any(map(is_described, inputs)):
            self._notation["inputs"] = list(inputs)
        elif given is not None:
            columns = (
                _is_notation(given) and type(inputs) is not Flat and all(map(is_array, inputs))
            )
            self._samples = source("samples", Flat(inputs) if columns else inputs)
        if isinstance(quantize, Mapping) and quantize.get("calibration") is not None:
            self._calibration = source("calibration", quantize["calibration"])

    @property
    def first_source(self) -> SampleSource | None:
        """Its first sample serves where there are no inputs."""
        return self._samples or self._calibration

    def fields(self, blobs: Blobs) -> dict[str, Any]:
        """Returns the job's fields, where there is no source to read."""
        if self._notation["inputs"] is None:
            return self._fields
        samples = self._notation | {"inputs": blobs.tensors_in(self._notation["inputs"], "it", [])}
        if not _is_settled(classes := samples.get("classes")):
            answers = as_answers(with_files_read(classes), self._metric)
            samples["classes"] = blobs.tensor(answers, "classes")
        return self._fields | {"samples": samples}

    def describe(self, intake: ModelInputs, blobs: Blobs) -> tuple[dict[str, Any], list[Any]]:
        """Returns the job's fields, and the tensors of the first sample."""
        if not intake.ports:
            raise CaptureError("the model takes no tensor, so it can have no samples")
        if self.feedback:
            whole, intake = intake, without_feedback(intake, self.feedback)
            # A regressor's right values may look just like its state.
            sources = self._calibration, None if self._metric == "r2" else self._samples
            for source in filter(None, sources):
                refuse_states(source, whole, self.feedback)
        if self._samples:
            samples, first = self._data_set(self._samples, intake, blobs)
            fields = self._fields | {"samples": samples}
        else:
            fields, first = self.fields(blobs), []
        if self._calibration:
            each = [_described(s, intake.ports, blobs) for s in self._calibration.samples(intake)]
            fields = fields | {"quantize": {**fields["quantize"], "calibration": each}}
            first = first or each[0]
        return fields, first

    def _data_set(
        self, source: SampleSource, intake: ModelInputs, blobs: Blobs
    ) -> tuple[dict[str, Any], list[Any]]:
        ports, classes = intake.ports, self._notation.get("classes")
        names = class_names(classes)
        if source.folder and (names or classes is None):
            classes = source.folder.classes(names, scores_in(intake.outputs), self.pixels)
        stacks, count, first = _stacked(source, intake, blobs)
        if classes is None and source.classes:
            classes = list(chain.from_iterable(source.classes))
        if not _is_settled(classes):
            batch = next(iter(ports[0].shape), 1)
            answers = read_classes(classes, count, batch, self._metric)
            self._check(answers, intake, batch)
            classes = blobs.tensor(answers, "classes")
        fields = self._notation | {"inputs": stacks, "classes": classes}
        return fields, _described(first, ports, blobs)

    def _check(self, answers: Any, intake: ModelInputs, batch: int) -> None:
        for first in intake.outputs[:1]:
            output = ScoredOutput(first.shape, first.dtype, first.is_quantized, batch)
            try:
                reading_for(self._metric, output, answers)
            except Misfit as error:
                raise CaptureError(f"classes: {error}") from None

    def require_inputs(self, *, given: bool) -> None:
        if self.feedback and not given:
            raise CaptureError("feedback needs the inputs, which give the state's first value")


def _stacked(
    source: SampleSource, intake: ModelInputs, blobs: Blobs
) -> tuple[list[dict[str, Any]], int, list[Any]]:
    """Returns a tensor of all samples for each input, how many they are, and the first."""
    count, first = 0, list[Any]()
    with ExitStack() as stack:
        spools = [stack.enter_context(new_spool()) for _ in intake.ports]
        for sample in source.samples(intake):
            if any(isinstance(value, Tensor) for value in sample):
                raise CaptureError(
                    'samples in a job\'s notation go stacked, as in {"inputs": [...]}'
                )
            for spool, data in zip(spools, sample, strict=True):
                spool.write(data)
            count, first = count + 1, first or sample
        digests = [blobs.add(contents_of(spool)) for spool in spools]
    stacks = [port.describe(d, count) for port, d in zip(intake.ports, digests, strict=True)]
    return stacks, count, first


def _is_notation(given: Any) -> bool:
    """A model may have a keyword `inputs` too, but that is given a tensor."""
    inputs = given.get("inputs") if isinstance(given, Mapping) else None
    return isinstance(inputs, list | tuple) and all(
        is_array(item) or is_array_file(item) or is_described(item) or isinstance(inputs, Flat)
        for item in inputs
    )


def _is_settled(classes: Any) -> bool:
    return classes is None or is_described(classes)


def _described(sample: list[Any], ports: list[TensorSpec], blobs: Blobs) -> list[dict[str, Any]]:
    return [
        value.to_json() if isinstance(value, Tensor) else port.describe(blobs.add(value))
        for value, port in zip(sample, ports, strict=True)
    ]
