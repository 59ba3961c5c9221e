"""Loads a program once, and runs it on many samples."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.commands import decode_folded
from oprig_simulators.ethosu.extent import fast_scratch_extent
from oprig_simulators.ethosu.integers import Bytes
from oprig_simulators.ethosu.interpreter import Planned, StreamInterpreter, replay
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Region
from oprig_simulators.ethosu.network import load
from oprig_simulators.ethosu.npu import NpuConfig

FAST_SCRATCH_SIZE = 384 * 1024


class _Plan(NamedTuple):
    """Holds a run's steps. Its checks hold for any run that finds the same bytes written."""

    steps: list[Planned]
    written_before: bytes
    written_after: bytes
    own_regions: tuple[Region, ...]


class Stream:
    """Runs a command stream in the caller's memory, as in TFLite Micro's tensor arena."""

    def __init__(
        self,
        hardware: NpuConfig,
        command_stream: bytes,
        constants: bytes,
        scratch: Region,
        *,
        fast_scratch_size: int = FAST_SCRATCH_SIZE,
    ) -> None:
        self._hardware = hardware
        self._commands = decode_folded(hardware, command_stream)
        self._constants = constants
        self._scratch = scratch
        self._fast_scratch_size = fast_scratch_size
        self._decoded_weights: dict[Hashable, Any] = {}
        self._plan: _Plan | None = None

    @property
    def fast_scratch_used(self) -> int:
        """Says how many bytes of fast scratch memory the stream needs."""
        return fast_scratch_extent(self._hardware, self._commands)

    def run(self) -> None:
        """Runs the samples in the scratch memory. Several need the plan of an earlier one."""
        scratch = self._scratch
        written = scratch.written()
        if self._plan and self._plan.written_before == written:
            for region in self._plan.own_regions:
                region.hold_samples(scratch.samples)
            replay(self._plan.steps)
            scratch.set_written(self._plan.written_after)
            return
        if scratch.samples > 1:
            raise Unsupported("several samples at once, in a stream that has no plan")
        # What another stream left here is no constant of this one.
        scratch.set_written(written)
        constants = Region.constant("the constants", self._constants)
        fast_scratch = Region.blank("fast scratch memory", self._fast_scratch_size)
        machine = Machine(self._hardware, (constants, scratch, fast_scratch))
        machine.earlier_weights = self._decoded_weights
        steps = StreamInterpreter(machine, self._commands).run()
        self._decoded_weights = machine.decoded_weights
        own = fast_scratch, machine.internal
        self._plan = None if steps is None else _Plan(steps, written, scratch.written(), own)


class Session:
    """Runs an ExecuTorch delegate's blob, with scratch memory of its own."""

    def __init__(self, blob: bytes, *, fast_scratch_size: int = FAST_SCRATCH_SIZE) -> None:
        self.network = network = load(blob)
        self._scratch = Region.blank("scratch memory", network.scratch_size)
        self._stream = Stream(
            network.hardware,
            network.command_stream,
            network.constants,
            self._scratch,
            fast_scratch_size=fast_scratch_size,
        )

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Bytes]:
        """Takes inputs in the delegate's order, and gives each output's bytes."""
        return [rows[0] for rows in self.run_samples(inputs, 1)]

    def run_samples(self, inputs: Sequence[NDArray[Any]], count: int) -> list[Bytes]:
        """Runs samples side by side, once one has left a plan. They lie along each first axis."""
        network, scratch = self.network, self._scratch
        if len(inputs) != len(network.inputs):
            raise Fault(f"the program takes {len(network.inputs)} inputs, not {len(inputs)}")
        scratch.forget()
        scratch.hold_samples(count)
        for index, (tensor, array) in enumerate(zip(network.inputs, inputs, strict=True)):
            if array.nbytes != count * tensor.nbytes:
                raise Fault(f"input {index} has {array.nbytes // count} bytes, not {tensor.nbytes}")
            scratch.write_bytes(tensor.offset, array.tobytes(), f"input {index}")
        self._stream.run()
        return [
            scratch.read_bytes(tensor.offset, tensor.nbytes, f"output {index}").reshape(count, -1)
            for index, tensor in enumerate(network.outputs)
        ]


_LAST: dict[tuple[bytes, int], Session] = {}


def run(
    blob: bytes, inputs: Sequence[NDArray[Any]], *, fast_scratch_size: int = FAST_SCRATCH_SIZE
) -> list[Bytes]:
    """Runs a delegate blob. The last one stays loaded, for its next sample."""
    key = bytes(blob), fast_scratch_size
    # Taken out while it runs, so that two threads never share one.
    session = _LAST.pop(key, None) or Session(blob, fast_scratch_size=fast_scratch_size)
    _LAST.clear()
    outputs = session.run(inputs)
    _LAST[key] = session
    return outputs


def fast_scratch_used(blob: bytes) -> int:
    """Says how many bytes of fast scratch memory a delegate blob needs."""
    network = load(blob)
    commands = decode_folded(network.hardware, network.command_stream)
    return fast_scratch_extent(network.hardware, commands)
