"""Holds what a program's file says of itself."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oprig.capture.ports import TensorSpec
from oprig.errors import InvalidRequest
from oprig.job.programs import NEEDS_DATA, ONLY_WEIGHTS, Format


class ProgramHeader(NamedTuple):
    format: Format
    target: str | None = None
    """This is None for a `.tflite` that Vela has not compiled."""
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    quantize: bool | str | None = None
    """A `.tflite` has this, so that its job is listed under the correct scheme."""
    has_quantized_weights: bool = False
    damaged: bool = False
    input_names: Sequence[Sequence[str]] = ()
    """The file may name its tensors in several ways. The best comes first, and "" is no name."""
    output_names: Sequence[Sequence[str]] = ()

    @property
    def returned(self) -> Sequence[TensorSpec]:
        """The inputs that a `.pte` writes to are its first outputs. Only its pytree counts them."""
        if self.format == "tflite":
            return self.outputs
        count = len(self.output_names[0]) if self.output_names else 0
        # Its scales are kept by methods of its own, which are not run here.
        return [
            spec._replace(is_quantized=spec.dtype in ("int8", "int16"))
            for spec in self.outputs[len(self.outputs) - count :]
        ]

    def quantize_for(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the `quantize` that a job on a `.tflite` gets in place of its own, if any."""
        asked = fields.get("quantize")
        if self.format != "tflite" or self.damaged:
            return {}
        if asked and self.quantize is False:
            each = asked if isinstance(asked, list) else [asked]
            calibrated = all(isinstance(one, Mapping) and "calibration" in one for one in each)
            if self.has_quantized_weights:
                raise InvalidRequest.at(("quantize",), ONLY_WEIGHTS)
            if not (calibrated or fields.get("samples") is not None):
                raise InvalidRequest.at(("quantize",), NEEDS_DATA)
            return {}
        own = self.quantize or "int8"
        if asked and not (asked is True or (isinstance(asked, str) and asked.lower() == own)):
            message = f"this .tflite is {own}, and is not quantized again; leave `quantize` out"
            raise InvalidRequest.at(("quantize",), f"{message}, and any calibration data")
        return {} if self.quantize is None else {"quantize": self.quantize}
