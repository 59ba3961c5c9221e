"""Shows one sample of a data set: its inputs, as pictures where they are such, and its outputs."""

import base64
import math
from typing import Any

import numpy as np

from oprig.capture.pixels import CHANNELS
from oprig.errors import InvalidRequest, NotFound
from oprig.job.dtypes import DTYPES
from oprig.job.fields import Answer
from oprig.job.numbers import Number, read_number
from oprig.job.samples import Samples
from oprig.job.tensor import Tensor, flatten
from oprig.protocol.records import JobRecord
from oprig_service.plots import Array, open_array
from oprig_service.store.blobs import BlobStore

SHORTEST_SIDE, LONGEST_SIDE = 4, 384
MOST_VALUES = 16
MOST_POINTS = 400
TOP_SCORES = 5


class Picture(Answer):
    width: int
    height: int
    rgba: str
    """These are its bytes, in base64."""
    stretched: bool
    """Its least value is shown as black, and its greatest as white."""


class SampleInput(Answer):
    shape: list[int]
    dtype: str
    low: Number
    high: Number
    values: list[Number]
    """These are its first few."""
    picture: Picture | None
    trace: list[tuple[float, float]]
    """What is no picture has the least and the greatest value of each stretch here."""


class Score(Answer):
    index: int
    device: Number
    in_floats: Number | None


class SampleView(Answer):
    inputs: list[SampleInput | None]
    """One is null where only a worker has its values, as when they are drawn at random."""
    scores: list[Score]
    """These are the first output's greatest elements, and that of the right class."""


def sample_view(record: JobRecord, number: int, blobs: BlobStore) -> SampleView:
    summary = record.result and record.result.samples
    if not (record.result and summary and number < summary.count):
        raise NotFound(f"the job has no sample {number}")
    try:
        samples = Samples.parse(record.job.get("samples"))
    except InvalidRequest as error:
        raise NotFound(f"the job's samples cannot be read: {error}") from None
    artifacts = record.result.artifacts

    def kept(name: str) -> Array | None:
        return open_array(blobs.find(artifacts[name])) if name in artifacts else None

    arrays = [_sample_of(tensor, number, blobs) for tensor in samples.inputs]
    if number == summary.worst and not samples.feedback:
        arrays = [kept(f"input{n}.npy") if one is None else one for n, one in enumerate(arrays)]
    device, floats = (
        None if stack is None or number >= len(stack) else np.ravel(stack[number])
        for stack in map(kept, ("samples_output0.npy", "samples_float0.npy"))
    )
    right = [one.expected for one in summary.worst_answers if one.sample == number]
    is_class = samples.metric in ("accuracy", "top5")
    return SampleView(
        inputs=[None if array is None or not array.size else _input(array) for array in arrays],
        scores=[] if device is None else _scores(device, floats, right if is_class else []),
    )


def _sample_of(stack: Tensor, number: int, blobs: BlobStore) -> Array | None:
    dtype, shape = stack.element_type, stack.dimensions[1:]
    size = math.prod(shape)
    if dtype.startswith(("complex", "bfloat", "float8")):
        return None
    if stack.blob:
        offset = number * size * DTYPES[dtype].size
        return np.fromfile(blobs.find(stack.blob), dtype, size, offset=offset).reshape(shape)
    if stack.data is not None:
        values = flatten(stack.data)[1][number * size : (number + 1) * size]
        return np.array(list(map(read_number, values))).astype(dtype).reshape(shape)
    return None


def _input(array: Array) -> SampleInput:
    flat = np.ravel(array).real.astype(np.float64)
    finite = np.where(np.isfinite(flat), flat, 0)
    picture = _picture(finite.reshape(array.shape), array.dtype.name)
    stretches = [] if picture else np.array_split(finite, min(finite.size, MOST_POINTS))
    return SampleInput(
        shape=list(array.shape),
        dtype=array.dtype.name,
        low=float(flat.min()),
        high=float(flat.max()),
        values=flat[:MOST_VALUES].tolist(),
        picture=picture,
        trace=[(float(part.min()), float(part.max())) for part in stretches],
    )


def _picture(values: Array, dtype: str) -> Picture | None:
    """A picture has a height, a width and perhaps three channels, first or last."""
    pixels = values.squeeze()
    if pixels.ndim == 3 and pixels.shape[-1] not in CHANNELS:
        pixels = np.moveaxis(pixels, 0, -1)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[-1] not in CHANNELS:
        return None
    if min(pixels.shape[:2]) < SHORTEST_SIDE:
        return None
    ends = {"uint8": (0, 255), "int8": (-128, 127)}.get(dtype)
    low, high = ends or (pixels.min(), pixels.max())
    down, across = (math.ceil(side / LONGEST_SIDE) for side in pixels.shape[:2])
    # A long strip, such as a spectrogram, keeps its few rows.
    step = max(down, across)
    pixels = pixels[::step, ::step] if min(down, across) > 1 else pixels[::down, ::across]
    rgba = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = np.rint((pixels / 2 - low / 2) / ((high / 2 - low / 2) or 1) * 255)
    return Picture(
        width=rgba.shape[1],
        height=rgba.shape[0],
        rgba=base64.b64encode(rgba.tobytes()).decode(),
        stretched=ends is None,
    )


def _scores(device: Array, floats: Array | None, right: list[Any]) -> list[Score]:
    values = device.real.astype(np.float64)
    top = np.argsort(-values, kind="stable")[:TOP_SCORES].tolist()
    top += [int(one) for one in right if isinstance(one, int | float) and 0 <= one < values.size]
    if floats is not None and floats.size != values.size:
        floats = None
    return [
        Score(
            index=index,
            device=float(values[index]),
            in_floats=None if floats is None else float(floats[index].real),
        )
        for index in dict.fromkeys(top)
    ]
