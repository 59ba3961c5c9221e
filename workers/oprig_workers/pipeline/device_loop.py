"""Runs samples on a runner's session. State is reset, kept or fed back as the job asks."""

from collections.abc import Iterator, Mapping, Sequence

from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import Port
from oprig_workers.programs.program_io import feed
from oprig_workers.runners.protocol import Execution, RunnerSession
from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop

REQUANTIZED = (
    "Output {} has another scale or zero point than input {}, so the state was requantized between "
    "samples. Firmware must do the same, and cannot just copy its bytes."
)


class DeviceLoop:
    def __init__(
        self,
        under_test: ProgramUnderTest,
        session: RunnerSession,
        feedback: Mapping[int, int],
        *,
        ordered: bool,
    ) -> None:
        self._under_test, self._session, program = under_test, session, under_test.program
        self._resets = program.has_state and not ordered
        self._inputs = list(filter(None, program.inputs))
        self._outputs = [program.outputs[at] for at in under_test.returned]
        self._feedback = feedback
        self._loop = FeedbackLoop({fed: fed for fed in feedback})
        for fed, given in feedback.items():
            taker, giver = self._inputs[fed], self._outputs[given]
            if taker.dtype != giver.dtype and not (_is_real(taker) and _is_real(giver)):
                why = f"input {fed} is {taker}, so it cannot take output {given}, which is {giver}"
                raise Stop("invalid_job", f"samples.feedback: {why}")

    @property
    def notes(self) -> list[str]:
        return [
            REQUANTIZED.format(given, fed)
            for fed, given in self._feedback.items()
            if self._inputs[fed].qparams != self._outputs[given].qparams
        ]

    def run(self, samples: Sequence[list[Array]]) -> Iterator[tuple[list[Array], Execution]]:
        """Yields each sample's inputs, with the state that it got, and what the runner gave."""
        session, convert = self._session, self._under_test.feed
        if self._resets:
            yield from ((one, run_from_reset(session, convert(one))) for one in samples)
        elif not self._feedback:
            yield from zip(samples, session.run(list(map(convert, samples))), strict=True)
        else:
            for inputs in map(self._loop.inputs, samples):
                (execution,) = session.run([convert(inputs)])
                self._loop.keep([self._next(*one, execution) for one in enumerate(inputs)])
                yield inputs, execution

    def _next(self, index: int, before: Array, execution: Execution) -> Array:
        """Returns an input's next value, in the dtype that the job gives it."""
        if (given := self._feedback.get(index)) is None:
            return before
        state = execution.outputs[self._under_test.returned[given]]
        if qparams := self._outputs[given].qparams:
            state = qparams.dequantize(state)
        if before.dtype.kind in "iu":
            (state,) = feed([self._inputs[index]], [state], self._under_test.program.format)
        return state.astype(before.dtype)


def _is_real(port: Port) -> bool:
    return port.qparams is not None or "float" in port.dtype.name
