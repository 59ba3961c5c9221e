"""How a job's model is quantized."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
)

from oprig.job.fields import Name, Request, one_of
from oprig.job.schemes import LayerScheme, Scheme
from oprig.job.tensor import Argument

Ends = Literal["float", "quantized"]


def _none_as_empty(value: Any) -> Any:
    return [] if value is None else value


class Quantize(Request):
    scheme: Annotated[Scheme, one_of("scheme", Scheme)] = "int8"
    per_channel: bool = True
    symmetric_io: bool = False
    io: Annotated[Ends, one_of("value", Ends)] = "float"
    """With `quantized`, the program takes and gives integers."""
    epsilon: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The least scale of an activation."""
    layers: dict[Name, LayerScheme] = Field(default_factory=dict)
    """Another scheme, or false for floats, by a module's path or a step's name."""
    calibration: Annotated[list[list[Argument]], BeforeValidator(_none_as_empty)] = Field(
        default_factory=list
    )
    """Samples of the inputs. By default, the inputs themselves."""
