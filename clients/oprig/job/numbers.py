"""JSON has no infinities or NaN, so those travel as strings."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from oprig.spelling import quote

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

NON_FINITE = {
    sign + word: float(sign + word)
    for sign in ("", "+", "-")
    for word in ("inf", "infinity", "nan")
}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, str) and value.lower() in NON_FINITE
    )


def read_number(value: Any) -> int | float:
    """Returns the number that a JSON value stands for. Integers and booleans stay as they are."""
    if not is_number(value):
        raise ValueError(f"{quote(value)} is not a number")
    if isinstance(value, str):
        return NON_FINITE[value.lower()]
    if isinstance(value, int) and not INT64_MIN <= value <= INT64_MAX:
        raise ValueError("an integer must fit in 64 bits; write a larger number as a float")
    number: int | float = value
    return number


def write_number(value: int | float) -> int | float | str:
    return value if math.isfinite(value) else str(value)


_AS_JSON = PlainSerializer(write_number, when_used="json")
_SCHEMA = WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}]})

Number = Annotated[bool | int | float, BeforeValidator(read_number), _AS_JSON, _SCHEMA]
