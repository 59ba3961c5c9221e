"""Splits a data set into the samples that settings are chosen on, and those that are held out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oprig.capture.blobs import Blobs
from oprig.capture.mapping import contents_of, new_spool, release
from oprig.job.samples import Samples
from oprig.job.tensor import Tensor, flatten

FEWEST_SAMPLES = 4


def can_split(samples: Samples | None) -> bool:
    """Random values have no samples of their own to hold out."""
    if samples is None or samples.count < FEWEST_SAMPLES:
        return False
    tensors = filter(None, [*samples.inputs, samples.classes])
    return all(tensor.source in ("blob", "data") for tensor in tensors)


def halves(samples: Samples, blobs: Blobs, *, seed: int) -> list[dict[str, Any]]:
    """Each class is dealt out evenly. A stream is cut in the middle. `blobs` gains the parts."""
    if samples.ordered or samples.feedback:
        parts = np.array_split(np.arange(samples.count), 2)
    else:
        order = np.random.default_rng(seed).permutation(samples.count).tolist()
        if (classes := samples.classes) and classes.size == samples.count:
            order.sort(key=lambda number: _row(classes, number, blobs))
        parts = [np.sort(order[::2]), np.sort(order[1::2])]
    return [
        {"inputs": [_rows(tensor, part.tolist(), blobs) for tensor in samples.inputs]}
        | ({"classes": _rows(samples.classes, part.tolist(), blobs)} if samples.classes else {})
        for part in parts
    ]


def _row(tensor: Tensor, number: int, blobs: Blobs) -> Any:
    values = blobs[tensor.blob] if tensor.blob else flatten(tensor.data)[1]
    length = len(values) // tensor.dimensions[0]
    return values[number * length : (number + 1) * length]


def _rows(tensor: Tensor, numbers: Sequence[int], blobs: Blobs) -> dict[str, Any]:
    fields = tensor.to_json() | {"shape": [len(numbers), *tensor.dimensions[1:]]}
    if not tensor.blob:
        rows = np.array(flatten(fields["data"])[1], object).reshape(tensor.dimensions[0], -1)
        return fields | {"data": rows[numbers].ravel().tolist()}
    with new_spool() as file:
        for number in numbers:
            file.write(_row(tensor, number, blobs))
            release(blobs[tensor.blob])
        return fields | {"blob": blobs.add(contents_of(file))}
