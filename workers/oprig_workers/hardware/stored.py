"""Checks a board with a stored program: a small convolution, which needs no compiler."""

import json
from base64 import b64decode
from functools import cache
from pathlib import Path
from typing import NamedTuple

from oprig_workers.hardware.errors import BoardError, NpuError
from oprig_workers.hardware.layout import Stream, TooLarge, lay_out
from oprig_workers.hardware.session import Counters, Session

FILE = Path(__file__).with_name("stored.json")
POISON = 0xA5
"""Scratch is filled with this first, so that an earlier run's outputs cannot pass for new ones."""


class StoredProgram(NamedTuple):
    stream: Stream
    input: bytes
    input_offset: int
    output: bytes
    """TFLite Micro's reference kernel gives this."""
    output_offset: int


@cache
def stored_program(npu: str) -> StoredProgram:
    every = json.loads(FILE.read_text())
    own = every[npu]
    stream = Stream(b64decode(own["payload"]), b64decode(own["weights"]), own["scratch_size"])
    given, wanted = b64decode(every["input"]), b64decode(every["output"])
    return StoredProgram(stream, given, own["input_offset"], wanted, own["output_offset"])


def check(session: Session) -> Counters:
    """Raises `BoardError` unless the board gives the right bytes."""
    program = stored_program(session.identity.npu)
    try:
        layout = lay_out([program.stream], session.identity, is_stored=True)
        session.load(layout.place, layout.image)
        session.fill(layout.scratch, POISON)
        session.write(layout.scratch.part(program.input_offset, len(program.input)), program.input)
        counters = session.run(layout.regions[program.stream])
    except (NpuError, TooLarge) as error:
        raise BoardError(f"it fails the stored program: {error}") from None
    got = session.read(layout.scratch.part(program.output_offset, len(program.output)))
    if wrong := sum(map(int.__ne__, got, program.output)):
        raise BoardError(
            f"it gets {wrong} of the {len(got)} bytes of the stored program's output wrong; "
            "if its port is new, check the caches, and that the NPU can reach its memory"
        )
    if session.identity.silicon and not counters.cycles:
        raise BoardError("it says that it is silicon, but its NPU counts no cycles")
    return counters
