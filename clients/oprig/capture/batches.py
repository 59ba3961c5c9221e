"""Cuts samples, which come in batches of any size, to what a model takes."""

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from oprig.capture.array_files import Flat, fitted, with_files_read, with_shapes_known
from oprig.capture.blobs import bytes_of, is_array, leaves
from oprig.capture.mapping import MOST_IN_MEMORY, PIECE_BYTES, release
from oprig.capture.pictures import PictureFolder
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.dtypes import DTYPES
from oprig.job.limits import Limits
from oprig.job.tensor import Tensor
from oprig.spelling import quote


class SharedInput(NamedTuple):
    """A batch leaves this input out, as it may a mask, so each of its samples gets the same."""

    value: Any


class ModelInputs(NamedTuple):
    """Describes the inputs that a model takes, and what it gives for them."""

    ports: list[TensorSpec]
    arrange: Callable[[Any], list[Any]]
    """This returns a call's tensors, one for each port, or raises `CaptureError`."""
    outputs: Sequence[TensorSpec] = ()
    """These are empty if the model's file does not say which tensors it returns."""

    def takes(self, call: Any) -> bool:
        try:
            self.arrange(call)
        except CaptureError:
            return False
        return True


class SampleSource:
    """Reads what was given as `samples` or `calibration`. An iterable is read only once."""

    def __init__(
        self, field: str, given: Any, limits: Limits, specs: Sequence[TensorSpec], pixels: Pixels
    ) -> None:
        """`specs` are the model's inputs, if they are known yet."""
        self.field, self._limits, self._pixels = field, limits, pixels
        self.folder = _folder_in(given)
        given = self.folder.pictures if self.folder else with_files_read(given)
        self.given = with_shapes_known(given, specs, pixels, several=True)
        self.classes: list[Any] = []
        """These came with the batches so far, and have the samples along the first axis."""
        whole = is_array(self.given) or isinstance(self.given, Mapping | Flat)
        # A `Dataset` has only `__getitem__`.
        several = isinstance(self.given, Iterable) or hasattr(self.given, "__getitem__")
        if isinstance(self.given, str | bytes) or not (whole or several):
            raise CaptureError(
                f"{field}: expected a stacked tensor or array, an iterable of samples, "
                f"a .npy, .npz or .bin file, or a folder of pictures, not {quote(given)}"
            )
        self.is_stacked = whole
        items = iter([self.given] if whole else self.given)
        if not (whole or _has_length(self.given)):
            items = chain(self._ahead(items), items)
        if not (first := list(islice(items, 1))):
            raise self._empty()
        self.first = first[0]
        self._items: Iterator[Any] = chain(first, items)

    def _ahead(self, items: Iterator[Any]) -> list[Any]:
        """Copying is far quicker than fitting, so one that never ends is refused in a moment."""
        copies, elements = [], 0
        for item in items:
            copies.append(_copied(item))
            elements += sum(math.prod(leaf.shape) for leaf in leaves(item) if is_array(leaf))
            self._check_limits(len(copies), elements)
            if elements > MOST_IN_MEMORY:
                break
        return copies

    def samples(self, intake: ModelInputs) -> Iterator[list[Any]]:
        """Yields each sample as the bytes of its inputs. A job's `Tensor` stays as it is."""
        pending = [bytearray() for _ in intake.ports]
        sizes = [port.size * DTYPES[port.dtype].size for port in intake.ports]
        total, done, where = Fraction(), 0, self.field
        for where, batch in self._batches(intake):
            values, classes = _read(batch, intake, where)
            values = list(map(self._oriented, values, intake.ports))
            total += count_calls(values, intake.ports, where)
            self._check_limits(total, total * sum(port.size for port in intake.ports))
            self.classes += [] if classes is None else [_per_row(classes, values, intake.ports)]
            columns = [
                self._pieces(value, port, where, math.ceil(total) - done - bool(buffer))
                for value, port, buffer in zip(values, intake.ports, pending, strict=True)
            ]
            if any(isinstance(column, Tensor) for column in columns):
                done += 1
                yield [one if isinstance(one, Tensor) else b"".join(one) for one in columns]
                continue
            while done + 1 <= total:
                sample = list(map(_pop, pending, columns, sizes))
                for data, port in zip(sample, intake.ports, strict=True):
                    refuse_nan(data, port, self.field, done)
                done += 1
                yield sample
            for buffer, column in zip(pending, columns, strict=True):
                buffer += b"".join(column)
        if total > done:
            rows = intake.ports[0].shape[0]
            raise CaptureError(
                f"{where} leaves {(total - done) * rows} over, as the model takes a batch of "
                f"{rows}; give the model a batch of one as its input, or leave those out"
            )
        if not done:
            raise self._empty()

    def _batches(self, intake: ModelInputs) -> Iterator[tuple[str, Any]]:
        given, ports = self.given, intake.ports
        if self.folder:
            return self._pictures(self.folder, ports)
        if isinstance(given, Flat) and not intake.takes(given):
            if len(ports) > 1 and len(given) != len(ports):
                raise CaptureError(
                    f"{self.field}: expected one file for each input "
                    f"({', '.join(port.name for port in ports)}), or an .npz with an array for "
                    f"each, but got {len(given)}"
                )
            if len(ports) == 1:
                # Each array holds more samples of the one input.
                return (
                    (f"{self.field}, array {quote(name or number)}", Flat([given[number]]))
                    for number, name in enumerate(given.names)
                )
        columns = type(given) in (tuple, list) and all(map(is_array, given))
        if self.is_stacked or (columns and not intake.takes(self.first) and intake.takes(given)):
            return iter([(self.field, given)])
        if _has_length(given):
            rows = max((size for port in ports for size in port.shape[:1]), default=1)
            least = Fraction(len(given), rows or 1)
            self._check_limits(least, least * sum(port.size for port in ports))
        noun = "calibration sample" if self.field == "calibration" else "sample"
        noun = f"{self.field}, batch" if getattr(given, "batch_size", None) else noun
        return ((f"{noun} {number}", item) for number, item in enumerate(self._items))

    def _pictures(
        self, folder: PictureFolder, ports: Sequence[TensorSpec]
    ) -> Iterator[tuple[str, Any]]:
        if len(ports) > 1:
            raise CaptureError(f"{self.field}: pictures are one input, and there are {len(ports)}")
        rows = ports[0].shape[0] if len(ports[0].shape) == 4 else 1
        least = Fraction(len(folder), rows or 1)
        self._check_limits(least, least * ports[0].size)
        self._pixels.notes[folder.describe(self.field)] = None
        for picture in folder.read(ports[0], self._pixels):
            yield str(folder.path), Flat([picture])

    def _oriented(self, value: Any, port: TensorSpec) -> Any:
        return self._pixels.oriented(value, port) if is_array(value) else value

    def _pieces(self, value: Any, port: TensorSpec, where: str, samples: int) -> Any:
        """Returns a batch's bytes a few megabytes at a time. A job's `Tensor` stays as it is."""
        if isinstance(value, SharedInput):
            whole = self._pieces(value.value, port, where, 1)
            return whole if isinstance(whole, Tensor) else repeat(b"".join(whole), samples)
        if isinstance(value, Tensor):
            return value

        def piece(rows: Any) -> bytes:
            data = bytes_for(port, self._pixels.converted(value[rows], port), where)
            release(value)
            return data

        size = math.prod(value.shape) * DTYPES[port.dtype].size
        if size <= PIECE_BYTES or math.prod(value.shape) <= port.size:
            return iter([piece(...)])
        step = max(1, len(value) * PIECE_BYTES // size)
        return (piece(slice(start, start + step)) for start in range(0, len(value), step))

    def _check_limits(self, count: Fraction | int, elements: Fraction | int) -> None:
        for name, amount in (("max_samples", count), ("max_tensor_elements", elements)):
            if excess := self._limits.excess(name, math.ceil(amount)):
                raise CaptureError(f"{self.field}: {excess}")

    def _empty(self) -> CaptureError:
        return CaptureError(f"{self.field} has no samples; leave it out to use the inputs")


def bytes_for(port: TensorSpec, value: Any, where: str) -> bytes:
    value = fitted(value, port.dtype, where)
    if (dtype := dtype_name(value)) != port.dtype:
        raise CaptureError(f"{where}: the dtype is {dtype}, but {port.name} is {port.dtype}")
    return bytes_of(value, where)


def dtype_name(value: Any) -> str:
    return str(getattr(value.dtype, "name", value.dtype)).removeprefix("torch.")


def refuse_nan(data: bytes, port: TensorSpec, where: str, first: int = 0) -> None:
    """`data` has samples from the one with the index `first`."""
    import numpy as np

    if port.dtype in ("float16", "float32", "float64"):
        is_nan = np.isnan(np.frombuffer(data, port.dtype))
        if is_nan.any():
            number, index = divmod(int(is_nan.argmax()), port.size)
            at = list(map(int, np.unravel_index(index, port.shape)))
            raise CaptureError(
                f"{where}: sample {first + number} holds a NaN, at {at} of {port.name}"
            )


def _has_length(given: Any) -> bool:
    try:
        len(given)
    except TypeError:  # Also from a `DataLoader` whose data set has none.
        return False
    return True


def _copied(item: Any) -> Any:
    """A generator may fill the same tensor again."""
    if type(item) in (tuple, list):
        return type(item)(map(_copied, item))
    if isinstance(item, Mapping):
        return {name: _copied(value) for name, value in item.items()}
    if not is_array(item):
        return item
    return item.detach().clone() if hasattr(item, "clone") else copy.copy(item)


def _read(batch: Any, intake: ModelInputs, where: str) -> tuple[list[Any], Any]:
    """Returns a batch's tensors, and the classes that follow them, if any do."""
    readings = [(batch, None)]
    if type(batch) in (tuple, list) and len(batch) > 1:
        readings.append((batch[:-1], batch[-1]))
        if len(batch) == 2:
            readings.append((batch[0], batch[1]))
    errors = []
    for call, classes in readings:
        try:
            return intake.arrange(call), classes
        except CaptureError as error:
            errors.append(error)
    raise CaptureError(f"{where}: {errors[0]}")


def count_calls(values: Sequence[Any], ports: Sequence[TensorSpec], where: str) -> Fraction:
    """Counts how many calls of the model a batch fills."""
    given = [
        pair for pair in zip(values, ports, strict=True) if not isinstance(pair[0], SharedInput)
    ]
    counts = sorted({_calls(value, port, where) for value, port in given})
    if len(counts) > 1:
        listed = ", ".join(f"{float(count):g}" for count in counts)
        raise CaptureError(f"{where}: the inputs hold [{listed}] samples, not one number")
    if any(isinstance(value, Tensor) for value in values) and counts != [1]:
        raise CaptureError(f"{where}: beside a tensor in a job's notation, give one sample")
    return counts[0] if counts else Fraction(1)


def _calls(value: Any, port: TensorSpec, where: str) -> Fraction:
    """Samples lie along an axis of their own, or follow one another along the input's first."""
    shape = tuple(value.dimensions if isinstance(value, Tensor) else value.shape)
    if shape == port.shape:
        return Fraction(1)
    if shape and shape[1:] == port.shape:
        return Fraction(shape[0])
    if port.shape and port.size and port.shape[1:] in (shape, shape[1:]):
        return Fraction(math.prod(shape), port.size)
    raise CaptureError(
        f"{where}: the shape {list(shape)} is no stack of samples for {port.name}, "
        f"which has the shape {list(port.shape)}"
    )


def _per_row(classes: Any, values: Sequence[Any], ports: Sequence[TensorSpec]) -> Any:
    """A sample that is no batch gets an axis for its class."""
    shape, own = tuple(getattr(values[0], "shape", ())), tuple(getattr(classes, "shape", ()))
    is_batch = len(shape) >= len(ports[0].shape) and own and own[:1] == shape[:1]
    own_copy = _copied(classes)
    return own_copy if is_batch or isinstance(classes, list | tuple) else [own_copy]


def _pop(buffer: bytearray, more: Iterator[bytes], size: int) -> bytes:
    while len(buffer) < size:
        buffer += next(more)
    front = bytes(buffer[:size])
    del buffer[:size]
    return front


def _folder_in(given: Any) -> PictureFolder | None:
    paths = given if type(given) in (list, tuple) else [given]
    folders = [
        path for path in paths if isinstance(path, str | os.PathLike) and Path(path).is_dir()
    ]
    if folders and len(paths) > 1:
        raise CaptureError(f"{folders[0]} is a folder, so give no other file or folder beside it")
    return PictureFolder(Path(folders[0])) if folders else None
