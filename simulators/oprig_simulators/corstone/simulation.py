"""Runs one program once on an FVP."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from oprig_simulators.corstone import command, ports, process, uart
from oprig_simulators.corstone.installation import FvpSetup
from oprig_simulators.errors import Broken, Unsupported


@dataclass(frozen=True)
class FvpOutcome:
    outputs: list[bytes]
    counters: uart.Counters | None
    """These are set only where cycles were asked for. In fast mode they mean nothing."""
    instructions: uart.Instructions = field(default_factory=uart.Instructions)


def run(
    setup: FvpSetup,
    pte: bytes,
    inputs: Sequence[bytes],
    output_sizes: Sequence[int],
    *,
    log: Path,
    timeout_s: float,
    count_cycles: bool = False,
    workspace: Path | None = None,
) -> FvpOutcome:
    """Runs a program's first method. Inputs and outputs are raw bytes, each in its dim order.

    All that the FVP prints goes to `log` as it comes. The run's directory is made in `workspace`.
    """
    if not 1 <= len(inputs) <= command.MOST_INPUTS:
        raise Unsupported(f"the firmware takes 1 to {command.MOST_INPUTS} inputs")
    with (
        TemporaryDirectory(prefix="fvp-", dir=workspace) as name,
        ports.reserved(len(command.TERMINALS)) as terminals,
    ):
        folder = Path(name).absolute()
        (folder / command.PROGRAM).write_bytes(pte)
        for index, data in enumerate(inputs):
            (folder / command.input_file(index)).write_bytes(data)
        # The FVP's own limit comes first: when it stops itself, it flushes its log.
        own_limit = max(1, int(timeout_s - process.LINGER_S))
        status = process.run_to_end(
            command.command_line(
                setup,
                folder,
                inputs=len(inputs),
                ports=terminals,
                fast=not count_cycles,
                time_limit_s=own_limit,
            ),
            folder=folder,
            environment=setup.environment,
            log=log,
            timeout_s=timeout_s,
            last_words=uart.LAST_WORDS,
        )
        text = log.read_text(errors="replace")
        uart.check(text, status)
        outputs = [_read_output(folder, index, size) for index, size in enumerate(output_sizes)]
    counters = uart.counters(text) if count_cycles else None
    if count_cycles and not (counters and counters.cycles):
        raise Broken("cycles were asked for, but the firmware counted none")
    return FvpOutcome(outputs, counters, uart.instructions(text))


def _read_output(folder: Path, index: int, size: int) -> bytes:
    path = folder / command.output_file(index)
    if not path.is_file():
        raise Broken(f"the firmware ran to its end, but did not write output {index}")
    data = path.read_bytes()
    if len(data) != size:
        raise Broken(f"the firmware wrote {len(data):,} bytes of output {index}, not {size:,}")
    return data
