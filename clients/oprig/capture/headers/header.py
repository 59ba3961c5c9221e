from collections.abc import Sequence
from typing import NamedTuple

from oprig.job.programs import Format


class Header(NamedTuple):
    format: Format
    target: str | None = None
    """None for a `.tflite` that Vela has not compiled."""
    inputs: Sequence[str | None] = ()
    """The dtype of each tensor, or None for a rarer one."""
    outputs: Sequence[str | None] = ()
    input_shapes: Sequence[tuple[int, ...]] = ()
    quantize: bool | str | None = None
    """For a `.tflite`, the `quantize` by which its job is listed under the right scheme."""
    damaged: bool = False
