from collections.abc import Sequence
from typing import NamedTuple

from oprig.errors import InvalidRequest
from oprig.job.programs import Format


class ProgramHeader(NamedTuple):
    format: Format
    target: str | None = None
    """This is None for a `.tflite` that Vela has not compiled."""
    inputs: Sequence[str | None] = ()
    """Each tensor has its dtype here, or None for a rare one."""
    outputs: Sequence[str | None] = ()
    input_shapes: Sequence[tuple[int, ...]] = ()
    quantize: bool | str | None = None
    """A `.tflite` has this, so that its job is listed under the correct scheme."""
    damaged: bool = False
    input_names: Sequence[Sequence[str]] = ()
    """The file may name its tensors in several ways. The best comes first, and "" is no name."""
    output_names: Sequence[Sequence[str]] = ()

    def check_quantize(self, asked: object) -> None:
        """A job may say how its `.tflite` is quantized, but cannot have that changed."""
        if not asked or self.format != "tflite" or self.damaged:
            return
        own = "float" if self.quantize is False else self.quantize or "int8"
        if own == "float" or not (asked is True or str(asked).lower() == own):
            message = f"this .tflite is {own}, and is not quantized again; leave `quantize` out"
            raise InvalidRequest.at(("quantize",), message)
