"""A device is called like its model, and returns what the compiled program computes."""

import math
import threading
import uuid
from collections.abc import Sequence
from typing import Any, Self

from oprig.capture.batches import ModelInputs
from oprig.capture.blobs import is_array, is_torch, leaves
from oprig.capture.feedback import without_feedback
from oprig.capture.signature import Batch, Column, Signature
from oprig.client.assertions import result_of
from oprig.client.blocking import Client
from oprig.client.streams import SampleStream, run_apart
from oprig.errors import CaptureError, InvalidRequest
from oprig.job.call import Call, Stack, Stream
from oprig.job.samples import read_feedback
from oprig.job.targets import SELF_CONTAINED
from oprig.job.tensor import Tensor
from oprig.protocol.records import JobRecord

# One request holds about this much, and takes about this long.
CALL_BYTES, CALL_S = 2**21, 60
MOST_SAMPLES = 10_000


class Device:
    """`oprig.compile` makes one. A call raises `CheckFailed` if the program faults."""

    def __init__(self, client: Client, record: JobRecord, signature: Signature) -> None:
        __tracebackhide__ = True
        self.result = result = result_of(record)
        """This is the check on the inputs that `oprig.compile` was given."""
        if result.program is None or result.executed == "nothing":
            raise InvalidRequest.at((), f"there is no program to call: {result.message}")
        self._client, self._record, self._signature = client, record, signature
        self._program, self._name = result.program, uuid.uuid4().hex
        inputs = [port for port in result.program.inputs if port.is_tensor]
        # The result says best what a compiled file takes, as oprig may have quantized it.
        self._ports = [
            own
            if "program" not in record.job or port.scale is None
            else own._replace(dtype=port.dtype, is_quantized=True)
            for own, port in zip(signature.intake.ports, inputs, strict=True)
        ]
        self._feedback = read_feedback((record.job.get("samples") or {}).get("feedback", {}))
        self._first_states = {index: self._checked_input(index) for index in self._feedback}
        self._as_floats, self._lock = True, threading.Lock()
        self._stream = SampleStream(self._send, stays_loaded=result.runner in SELF_CONTAINED)

    def __repr__(self) -> str:
        record = self._record
        return f"<Device {record.name} on {record.target}, run by {self.result.runner}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        given = sum(map(is_array, leaves([args, kwargs])))
        is_looped = self._feedback and given == len(self._ports) - len(self._feedback)
        feedback = self._feedback if is_looped else {}
        if feedback:
            intake = without_feedback(ModelInputs(self._ports, list), feedback)
            ports, values = intake.ports, intake.arrange([args, kwargs])
        else:
            ports, values = self._ports, self._signature.intake.arrange((args, kwargs))
        batch = self._signature.batch(ports, values)
        with self._lock:
            outputs = self._run(batch, feedback)
        returned = []
        for port, output in zip(self._program.outputs, outputs, strict=True):
            if port.writes is None:
                returned.append(output)
            elif not feedback:
                _write_back(values, port.writes, output)
        return self._signature.nest(returned)

    def reset(self) -> None:
        """Puts the state back to its initial values."""
        with self._lock:
            self._stream.reset()

    def eval(self) -> Self:
        """An evaluation loop calls this, and `to`, on its model. Neither changes a device."""
        return self

    def to(self, *_args: Any, **_kwargs: Any) -> Self:
        return self

    def _run(self, batch: Batch, feedback: dict[int, int]) -> list[Any]:
        __tracebackhide__ = True
        columns = list(batch.columns)
        is_module = "program" not in self._record.job
        self._as_floats = is_module or any("float" in one.port.dtype for one in columns)
        for index in sorted(feedback):
            columns.insert(index, self._first_states[index])
        most = self._most_in_a_call(columns)
        if not (self._program.has_state or feedback):
            parts = list(run_apart(self._send, columns, batch.count, most))
        elif batch.calls == batch.count:
            parts = self._stream.run(columns, batch.count, most, feedback)
        else:
            rows = batch.port.shape[0]
            raise CaptureError(f"the model has state, so it takes whole batches of {rows}")
        if not parts:
            return [
                batch.as_given("float32" if self._as_floats and p.scale else p.dtype, p.shape, b"")
                for p in self._program.outputs
            ]
        return [
            batch.as_given(stacks[0].dtype, stacks[0].shape[1:], b"".join(s.data for s in stacks))
            for stacks in zip(*parts, strict=True)
        ]

    def _checked_input(self, index: int) -> Column:
        """Capture has sent each input as a blob."""
        tensor, port = Tensor.parse(self._record.job["inputs"][index]), self._ports[index]
        if tensor.blob is None:
            raise CaptureError(f"give the first value of {port.name} as a tensor or an array")
        return Column(port._replace(dtype=tensor.element_type), self._client.download(tensor.blob))

    def _most_in_a_call(self, columns: Sequence[Column]) -> int:
        outputs = sum(4 * math.prod(port.shape) for port in self._program.outputs)
        size = max(sum(column.sample_bytes for column in columns), outputs, 1)
        samples = self.result.samples.count if self.result.samples else 1
        seconds = max(self.result.timings.get("run", 0) / samples, 1e-6)
        return max(1, min(CALL_BYTES // size, int(CALL_S / seconds), MOST_SAMPLES))

    def _send(
        self, inputs: list[Stack], stream: Stream | None
    ) -> tuple[list[Stack] | None, str | None]:
        __tracebackhide__ = True
        call = Call(device=self._name, inputs=inputs, as_floats=self._as_floats, stream=stream)
        answer = self._client.call(self._record, call)
        ended = {"state": answer.state, "result": answer.result}
        outputs = result_of(self._record.model_copy(update=ended)).call
        return outputs.stacks if outputs else None, answer.worker


def _write_back(values: Sequence[Any], place: str, output: Any) -> None:
    """A model that writes to an input does so on the device too."""
    value = dict(enumerate(values)).get(int(place[1:])) if place[1:].isdigit() else None
    if value is not None and is_array(value) and tuple(value.shape) == tuple(output.shape):
        (value.detach() if is_torch(value) else value)[...] = output
