"""Answers the calls of `oprig.compile`, and keeps their programs loaded from one to the next."""

from dataclasses import dataclass, field, replace

import numpy as np

from oprig.job.call import Call, Stack, Stream
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.job.targets import SELF_CONTAINED
from oprig.protocol.result import CallOutputs
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.frontends.preparation import check_feedback
from oprig_workers.frontends.registry import front_end_for
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.device_loop import DeviceLoop
from oprig_workers.pipeline.launching import RunnerChoice, choose_runner, launch_of
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.programs import program_io
from oprig_workers.runners.protocol import RunnerSession
from oprig_workers.targets.vela_settings import memory_of
from oprig_workers.tensors.arrays import Array, numpy_dtype

MOST_LOADED = 4
# A result has the default limit, and base64 takes four bytes for three.
MOST_OUTPUT_BYTES = Limits().max_body_bytes * 3 // 4 - 2**16


@dataclass
class _Loaded:
    under_test: ProgramUnderTest
    choice: RunnerChoice
    session: RunnerSession
    loop: DeviceLoop | None = None
    position: tuple[int, int] | None = None
    """The state is that of this stream, after this many samples."""


@dataclass
class LoadedPrograms:
    """A board or a plug-in is opened for one call at a time, as other jobs need it in between."""

    _loaded: dict[tuple[str, str, bool], _Loaded] = field(default_factory=dict)
    """The one that was called last comes last."""

    def answer(self, job: Job, context: JobContext, builder: ResultBuilder) -> None:
        call = job.call
        assert call is not None
        key = call.device, job.model_dump_json(exclude={"call"}), job.is_ordered
        loaded, is_kept = self._loaded.pop(key, None), False
        builder.add(PartialResult(cached=loaded is not None, runner=job.runner))
        loaded = loaded or _load(job, call, context, builder)
        try:
            with builder.stage("run"):
                outputs = _run(loaded, call)
            builder.add(loaded.choice.found + PartialResult(success="ran", call=outputs))
            is_kept = job.runner in SELF_CONTAINED
        finally:
            if is_kept:
                self._loaded[key] = loaded
            else:
                loaded.session.close()
        for oldest in list(self._loaded)[:-MOST_LOADED]:
            self._loaded.pop(oldest).session.close()


def _load(job: Job, call: Call, context: JobContext, builder: ResultBuilder) -> _Loaded:
    under_test = front_end_for(job)(job, context, builder.stage)
    with builder.stage("load"):
        memory = memory_of(job, under_test.vela) if under_test.vela else None
        launch = launch_of(job, under_test, context, memory)
        graphs = {
            delegate.blob: (context.folder.blobs / call.tosa[name]).read_bytes()
            for index, delegate in enumerate(under_test.program.delegates)
            if (name := f"delegate{index}.tosa") in call.tosa
        }
        launch = replace(launch, tosa={**launch.tosa, **graphs})
    choice = choose_runner(launch, context.runners)
    with builder.stage("run"):
        return _Loaded(under_test, choice, choice.open(launch))


def _run(loaded: _Loaded, call: Call) -> CallOutputs:
    under_test, stream = loaded.under_test, call.stream or Stream()
    if stream.start and loaded.position != (stream.number, stream.start):
        return CallOutputs(stacks=None)
    samples = _samples(under_test, call, stream)
    if not (stream.start and loaded.loop):
        if loaded.position:
            loaded.session.reset()
        ordered = call.stream is not None
        loaded.loop = DeviceLoop(under_test, loaded.session, stream.feedback, ordered=ordered)
    rows, size = list[list[Array]](), 0
    for number, (_, execution) in enumerate(loaded.loop.run(samples)):
        if number >= stream.skip:
            rows.append(_read(under_test, execution.outputs, as_floats=call.as_floats))
            if (size := size + sum(array.nbytes for array in rows[-1])) > MOST_OUTPUT_BYTES:
                raise Stop("invalid_job", f"one call can give {MOST_OUTPUT_BYTES:,} bytes at most")
    loaded.position = (stream.number, stream.start + len(samples)) if call.stream else None
    return CallOutputs(stacks=list(map(_stacked, zip(*rows, strict=True))))


def _samples(under_test: ProgramUnderTest, call: Call, stream: Stream) -> list[list[Array]]:
    try:
        stacks = [np.frombuffer(s.data, numpy_dtype(s.dtype)).reshape(s.shape) for s in call.inputs]
    except ValueError as error:
        raise Stop("invalid_job", f"the call's inputs are damaged: {error}") from None
    counts = {len(stack) for index, stack in enumerate(stacks) if index not in stream.feedback}
    if len(counts) != 1 or not all(map(len, stacks)):
        raise Stop("invalid_job", "a call needs as many samples for each input, and one at least")
    samples = [
        [stack[0 if at in stream.feedback else number, ...] for at, stack in enumerate(stacks)]
        for number in range(counts.pop())
    ]
    if misfit := program_io.misfit(list(filter(None, under_test.program.inputs)), samples[0]):
        raise Stop("invalid_job", misfit)
    returned = [under_test.program.outputs[at].shape for at in under_test.returned]
    check_feedback(replace(under_test.data, feedback=stream.feedback), returned)
    return samples


def _read(under_test: ProgramUnderTest, outputs: list[Array], *, as_floats: bool) -> list[Array]:
    return [
        port.qparams.dequantize(array) if as_floats and port.qparams else array
        for port, array in zip(under_test.program.outputs, outputs, strict=True)
    ]


def _stacked(arrays: tuple[Array, ...]) -> Stack:
    if any(array.shape != arrays[0].shape for array in arrays):
        raise Stop("invalid_job", "the shape of an output varies, so call it with one sample")
    data = b"".join(array.tobytes() for array in arrays)
    return Stack.of(arrays[0].dtype.name, [len(arrays), *arrays[0].shape], data)
