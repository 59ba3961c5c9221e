"""Raises the specification's conditions as faults. The interpreter adds the operator's name."""

import math

import numpy as np

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.tosa.dtypes import INT8, Array, Shape, TosaDType, widen
from oprig_simulators.tosa.graph import Node

MAX_ELEMENTS = 1 << 28


def error_if(condition: bool, problem: str) -> None:
    """Under the specification's ERROR_IF, the graph is illegal whatever its inputs."""
    if condition:
        raise Fault(problem)


def require(holds: Array | bool, condition: str, values: Array | int) -> None:
    """The specification's REQUIRE must hold for every element, or the result is unpredictable."""
    if np.all(holds):
        return
    first = np.unravel_index(np.argmin(holds), np.shape(holds))
    value = np.broadcast_to(values, np.shape(holds))[first]
    where = f" at {[int(index) for index in first]}" if first else ""
    raise Fault(f"the result is unpredictable: REQUIRE({condition}) fails for {value}{where}")


def require_within(values: Array, low: int, high: int, name: str) -> None:
    if int(values.min()) < low or int(values.max()) > high:
        require((values >= low) & (values <= high), f"{low} <= {name} <= {high}", values)


def require_fits(values: Array, type_: TosaDType, name: str) -> None:
    require_within(values, type_.minimum, type_.maximum, name)


def check_size(shape: Shape, name: str) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"{name} has shape {list(shape)}: over {MAX_ELEMENTS} elements")


def check_output_shape(node: Node, shape: Shape) -> None:
    """Operators that can grow a tensor call this before they allocate."""
    for output in node.outputs:
        if output.shape != shape:
            raise Fault(f"the output is declared as {list(output.shape)}, but is {list(shape)}")


def check_rank(tensor: Array, rank: int, name: str) -> None:
    error_if(tensor.ndim != rank, f"{name} must have rank {rank}, but has {tensor.ndim}")


def check_shape(tensor: Array, shape: Shape, name: str) -> None:
    if tensor.shape != shape:
        raise Fault(f"{name} must have shape {list(shape)}, but has {list(tensor.shape)}")


def check_values(values: Shape, name: str, *, count: int, least: int | None = None) -> None:
    """Checks an attribute such as `stride`, or the contents of a shape operand."""
    error_if(len(values) != count, f"{name} must have {count} values, but has {len(values)}")
    if least is not None and any(value < least for value in values):
        raise Fault(f"{name} must be at least {least}, but is {list(values)}")


def shape_values(operand: Array, name: str, *, count: int, least: int | None = None) -> Shape:
    check_rank(operand, 1, name)
    values = tuple(int(value) for value in operand)
    check_values(values, name, count=count, least=least)
    return values


def checked_axis(node: Node) -> int:
    axis, rank = node.attributes.axis, len(node.input.shape)
    error_if(not 0 <= axis < rank, f"axis {axis} is outside an input of rank {rank}")
    return axis


def ignores_nan(node: Node) -> bool:
    nan_mode = node.attributes.nan_mode
    error_if(nan_mode == "UNKNOWN", "nan_mode must be PROPAGATE or IGNORE")
    return nan_mode == "IGNORE"


def zero_point(operand: Array, type_: TosaDType, name: str) -> int:
    """Returns the value of a zero point, outside RESCALE."""
    check_shape(operand, (1,), name)
    value = widen(operand)[0]
    error_if(type_ is not INT8 and value != 0, f"{name} must be 0 for {type_}, but is {value}")
    return int(value)


def idiv_check(dividend: int, divisor: int, name: str) -> int:
    error_if(dividend % divisor != 0, f"{name} is not whole: {dividend} / {divisor}")
    return dividend // divisor
