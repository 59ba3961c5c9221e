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
    layers: dict[Name, LayerScheme] = Field(default_factory=dict)
    """A module's path or a node's name gets another scheme here, or false for floats."""
    calibration: Annotated[list[list[Argument]], BeforeValidator(_none_as_empty)] = Field(
        default_factory=list
    )
    """These are samples of the inputs. By default, the inputs themselves are used."""
