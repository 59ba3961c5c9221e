"""Says how a job's model is quantized."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
)

from oprig.job.fields import Name, Request, one_of
from oprig.job.schemes import LayerScheme, Scheme
from oprig.job.tensor import Argument

IoType = Literal["float", "quantized"]
Observer = Literal["histogram", "min_max", "moving_average"]

# A `.tflite` is quantized by another library, which has none of these.
PYTORCH_ONLY = ("layers", "epsilon", "symmetric_io", "observer", "clip", "equalize", "correct_bias")


def _none_as_empty(value: Any) -> Any:
    return [] if value is None else value


class Quantize(Request):
    scheme: Annotated[Scheme, one_of("scheme", Scheme)] = "int8"
    per_channel: bool = True
    symmetric_io: bool = False
    io: Annotated[IoType, one_of("value", IoType)] = "float"
    """With `quantized`, the program takes and gives integers."""
    epsilon: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """No activation's scale is smaller than this."""
    observer: Annotated[Observer, one_of("observer", Observer)] = "histogram"
    """This finds each activation's range."""
    clip: bool = False
    """Cut each range to where the activation that reads it still varies."""
    equalize: bool = False
    """Scale weak channels up, and the weights that read them down."""
    correct_bias: bool = False
    """Take the mean error of quantizing off each layer's bias."""
    layers: dict[Name, LayerScheme] = Field(default_factory=dict)
    """A module's path or a node's name gets another scheme here, or false for floats."""
    calibration: Annotated[list[list[Argument]], BeforeValidator(_none_as_empty)] = Field(
        default_factory=list
    )
    """These are samples of the inputs. By default, the inputs themselves are used."""

    @property
    def needs_ptq(self) -> bool:
        """This is true if ExecuTorch's stock quantizer is not enough."""
        return self.observer != "histogram" or self.clip or self.equalize or self.correct_bias
