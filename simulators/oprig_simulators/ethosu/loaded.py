"""Programs that are loaded once and run on many samples."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from oprig_simulators.errors import Fault
from oprig_simulators.ethosu.commands import decode
from oprig_simulators.ethosu.integers import Bytes
from oprig_simulators.ethosu.interpreter import execute
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Region
from oprig_simulators.ethosu.network import load
from oprig_simulators.ethosu.npu import Npu

FAST_SCRATCH_SIZE = 384 * 1024


class Stream:
    """A command stream that works in the caller's memory, as in TFLite Micro's tensor arena."""

    def __init__(
        self,
        hardware: Npu,
        command_stream: bytes,
        constants: bytes,
        scratch: Region,
        *,
        fast_scratch_size: int = FAST_SCRATCH_SIZE,
    ) -> None:
        self._commands = decode(hardware, command_stream)
        self._setting = hardware, constants, scratch, fast_scratch_size

    def run(self) -> None:
        execute(Machine(*self._setting), self._commands)


class Session:
    """An ExecuTorch delegate's blob, with scratch memory of its own."""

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
        network, scratch = self.network, self._scratch
        if len(inputs) != len(network.inputs):
            raise Fault(f"the program takes {len(network.inputs)} inputs, not {len(inputs)}")
        scratch.forget()
        for index, (tensor, array) in enumerate(zip(network.inputs, inputs, strict=True)):
            if array.nbytes != tensor.nbytes:
                raise Fault(f"input {index} has {array.nbytes} bytes, not {tensor.nbytes}")
            scratch.write_bytes(tensor.offset, array.tobytes(), f"input {index}")
        self._stream.run()
        return [
            scratch.read_bytes(tensor.offset, tensor.nbytes, f"output {index}").copy()
            for index, tensor in enumerate(network.outputs)
        ]


def run(
    blob: bytes, inputs: Sequence[NDArray[Any]], *, fast_scratch_size: int = FAST_SCRATCH_SIZE
) -> list[Bytes]:
    """Runs a delegate blob once."""
    return Session(blob, fast_scratch_size=fast_scratch_size).run(inputs)
