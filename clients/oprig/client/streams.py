"""Sends a device's samples in calls of a fitting size, and keeps its state in step.

A worker holds the state, and may lose it or be busy. So the samples since the last reset are kept
here too, and any worker can be brought up to date by running them again.
"""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from oprig.capture.signature import Column
from oprig.errors import CaptureError, ServiceError
from oprig.job.call import Stack, Stream

MOST_SETBACKS = 10

Send = Callable[[list[Stack], Stream | None], tuple[list[Stack] | None, str | None]]
"""This makes one call. It returns the outputs, unless the state was lacking, and the worker."""


def _stack(column: Column, count: int, data: bytes) -> Stack:
    return Stack.of(column.port.dtype, [count, *column.port.shape], data)


def run_apart(
    send: Send, columns: Sequence[Column], count: int, most: int
) -> Iterator[list[Stack]]:
    """Runs samples that do not depend on each other, `most` in a call."""
    for start in range(0, count, most):
        end = min(count, start + most)
        stacks = [
            _stack(one, end - start, one.data[start * one.sample_bytes : end * one.sample_bytes])
            for one in columns
        ]
        yield send(stacks, None)[0] or []


@dataclass
class SampleStream:
    send: Send
    stays_loaded: bool
    """The worker keeps the state between calls. Otherwise each call starts from the reset."""

    def __post_init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the stream)
        weakref.finalize(self, self._log.close)
        self._number = self._length = self._position = 0
        self._worker: str | None = None
        self._form: object = None

    def reset(self) -> None:
        self._length = 0
        self._start_over()

    def _start_over(self) -> None:
        self._number, self._position = self._number + 1, 0

    def run(
        self, columns: Sequence[Column], count: int, most: int, feedback: Mapping[int, int]
    ) -> list[list[Stack]]:
        """A column that is fed back has only its first value. A failed call leaves no trace."""
        form = [column.port for column in columns], feedback
        if self._length and form != self._form:
            raise CaptureError("the call has other inputs or dtypes than the last; reset() first")
        self._form, logged = form, [one for at, one in enumerate(columns) if at not in feedback]
        self._log.seek(self._length * sum(one.sample_bytes for one in logged))
        for number in range(count):
            self._log.writelines(
                one.data[number * one.sample_bytes : (number + 1) * one.sample_bytes]
                for one in logged
            )
        try:
            outputs = list(self._catch_up(columns, self._length + count, most, feedback))
        except BaseException:
            self._start_over()
            raise
        self._length += count
        return outputs

    def _catch_up(
        self, columns: Sequence[Column], total: int, most: int, feedback: Mapping[int, int]
    ) -> Iterator[list[Stack]]:
        done, setbacks = self._length, 0
        while done < total:
            start = self._position if self.stays_loaded else 0
            end = min(total, (start if self.stays_loaded else done) + most)
            place = {"number": self._number, "start": start, "skip": done - start}
            stream = Stream.parse(place | {"feedback": dict(feedback), "worker": self._worker})
            outputs, self._worker = self.send(self._read(columns, start, end, feedback), stream)
            self._position = 0 if outputs is None else end
            done, setbacks = max(done, self._position), setbacks + (outputs is None)
            if setbacks > MOST_SETBACKS:
                raise ServiceError("the workers keep losing the device's state")
            if outputs:
                yield outputs

    def _read(
        self, columns: Sequence[Column], start: int, end: int, feedback: Mapping[int, int]
    ) -> list[Stack]:
        sizes = [0 if at in feedback else one.sample_bytes for at, one in enumerate(columns)]
        self._log.seek(start * sum(sizes))
        rows = [list(map(self._log.read, sizes)) for _ in range(start, end)]
        return [
            _stack(one, 1, one.data) if at in feedback else _stack(one, len(rows), b"".join(parts))
            for at, (one, parts) in enumerate(zip(columns, zip(*rows, strict=True), strict=True))
        ]
