"""Describes a tensor in a job."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from oprig.errors import InvalidRequest, Location
from oprig.job.dtypes import DTYPES, read_dtype
from oprig.job.fields import Count, Digest, Request, one_of
from oprig.job.numbers import Number, read_number, write_number
from oprig.spelling import quote

SOURCES = ("data", "arange", "fill", "uniform", "normal", "randint", "bernoulli", "blob")
MAX_RANK = 32

Layout = Literal["contiguous", "channels_last"]
Role = Literal["frozen", "parameter", "buffer", "non_persistent_buffer", "attribute"]
Shape = Annotated[list[Count], Field(max_length=MAX_RANK)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Pair = Field(min_length=2, max_length=2)


def flatten(data: Any) -> tuple[list[int], list[Any]]:
    """Returns the shape of nested lists, and their elements in C order."""
    shape: list[int] = []
    level = [data]
    while any(isinstance(item, list) for item in level):
        lengths = {len(item) if isinstance(item, list) else None for item in level}
        if len(lengths) > 1:
            raise ValueError(f"the lists at depth {len(shape)} are not all of one length")
        shape.append(len(level[0]))
        level = [element for item in level for element in item]
    return shape, level


def _read_data(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_read_data(item) for item in data]
    return write_number(read_number(data))


class Tensor(Request):
    """A tensor has one source of values, and a shape where the source has none."""

    data: Annotated[Any, BeforeValidator(_read_data)] = None
    """Nested lists, or a flat list with `shape`."""
    arange: Annotated[list[Number], Field(min_length=3, max_length=3)] | None = None
    """Start, stop and step."""
    shape: Shape | None = None
    fill: Number | None = None
    uniform: Annotated[list[Finite], Pair] | None = None
    """Low and high."""
    normal: Annotated[list[Finite], Pair] | None = None
    """Mean and standard deviation."""
    randint: Annotated[list[int], Pair] | None = None
    """Low, and high, which is never drawn."""
    bernoulli: Annotated[float, Field(ge=0, le=1)] | None = None
    """The chance of true."""
    blob: Digest | None = None
    """An uploaded blob of raw little-endian elements in C order."""
    dtype: Annotated[str, BeforeValidator(read_dtype)] | None = None
    constant: bool = False
    """Make it a weight, compiled into the program."""
    role: Annotated[Role, one_of("role", Role)] = "frozen"
    """How the module holds a constant. `frozen` is a parameter that needs no gradient."""
    layout: Annotated[Layout, one_of("layout", Layout)] = "contiguous"
    resizable: bool = False
    """For `out`: the kernel may give it any shape of the same rank that fits."""

    @classmethod
    def explain_unknown_field(cls, name: str) -> str:
        if name == "file":
            return "`file` is for suite files; over HTTP, upload the bytes and give `blob`"
        return super().explain_unknown_field(name)

    @property
    def source(self) -> str:
        return next(name for name in SOURCES if getattr(self, name) is not None)

    @property
    def element_type(self) -> str:
        """Returns the dtype, with its default filled in."""
        if self.dtype is not None:
            return self.dtype
        if self.data is not None:
            return self._of_data[1]
        return {"bernoulli": "bool", "randint": "int32"}.get(self.source, "float32")

    @property
    def dimensions(self) -> list[int]:
        """Returns the shape, whether it is stated or follows from the source."""
        return self._own_shape() if self.shape is None else self.shape

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)

    @property
    def nbytes(self) -> int:
        return self.size * DTYPES[self.element_type].size

    @cached_property
    def _of_data(self) -> tuple[list[int], str]:
        """Returns its shape and default dtype, which each calibration sample asks for."""
        shape, elements = flatten(self.data)
        boolean = elements and all(isinstance(element, bool) for element in elements)
        return shape, "bool" if boolean else "float32"

    def _own_shape(self) -> list[int]:
        if self.arange is None:
            return list(self._of_data[0])
        start, stop, step = self.arange
        if step == 0 or not all(map(math.isfinite, (start, stop, step, (stop - start) / step))):
            raise InvalidRequest.at(("arange",), "needs finite numbers, and a step that is not 0")
        if all(isinstance(number, int) for number in self.arange):
            return [max(0, -int((start - stop) // step))]
        return [max(0, math.ceil((stop - start) / step))]

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [name for name in SOURCES if getattr(self, name) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"a tensor needs one of {', '.join(SOURCES)}; this has {found}")
        if self.role != "frozen" and not self.constant:
            raise InvalidRequest.at(("role",), "only a constant has a role")
        self._check_shape()
        self._check_range()
        self._check_integers()
        return self

    def _check_shape(self) -> None:
        if self.source in ("data", "arange"):
            own = self._own_shape()
            fits = own == self.dimensions or (len(own) <= 1 and math.prod(own) == self.size)
            if not fits:
                raise ValueError(f"shape is {self.shape}, but {self.source} has the shape {own}")
        elif self.shape is None:
            raise ValueError(f"{self.source} needs a shape")
        if self.layout == "channels_last" and len(self.dimensions) not in (4, 5):
            raise InvalidRequest.at(("layout",), "channels_last needs 4 or 5 dimensions")

    def _check_range(self) -> None:
        if self.uniform and not 0 <= self.uniform[1] - self.uniform[0] < math.inf:
            raise InvalidRequest.at(("uniform",), "needs low <= high, a finite distance apart")
        if self.normal and self.normal[1] < 0:
            raise InvalidRequest.at(("normal",), "the standard deviation cannot be negative")
        if self.randint and not -(2**63) <= self.randint[0] < self.randint[1] <= 2**63:
            raise InvalidRequest.at(("randint",), "needs low < high, within 64 bits")

    def _check_integers(self) -> None:
        """Refuses values that the cast to an integer dtype would change."""
        dtype = self.element_type
        integers = DTYPES[dtype].integers
        if integers is None:
            return
        for number in map(read_number, self._stated_values()):
            if not math.isfinite(number) or number != int(number) or int(number) not in integers:
                raise InvalidRequest.at((self.source,), f"{dtype} cannot hold {number}")

    def _stated_values(self) -> list[Any]:
        if self.data is not None:
            return flatten(self.data)[1]
        if self.arange is not None:
            start, _, step = self.arange
            return [start + step * i for i in (0, 1, self.size - 1) if 0 <= i < self.size]
        if self.randint is not None:
            return [self.randint[0], self.randint[1] - 1]
        if self.uniform is not None:
            low, high = self.uniform
            return [int(low), int(math.nextafter(high, low))]
        return [] if self.fill is None else [self.fill]


def _read_argument(value: Any) -> Any:
    if isinstance(value, dict):
        return Tensor.parse(value)
    if isinstance(value, list | tuple):
        return [_read_item(index, item) for index, item in enumerate(value)]
    if value is None or isinstance(value, str | Tensor):
        return value
    if isinstance(value, int | float):
        return write_number(read_number(value))
    raise ValueError(f"{quote(value)} is not a tensor, a list, a plain value or null")


def _read_item(index: int, item: Any) -> Any:
    try:
        return _read_argument(item)
    except InvalidRequest as error:
        raise error.under(index) from None


Argument = Annotated[
    Any,
    BeforeValidator(_read_argument),
    WithJsonSchema({"description": "A tensor (an object), a list, a plain value or null."}),
]


def tensors_in(value: Any, location: Location = ()) -> Iterator[tuple[Location, Tensor]]:
    """Finds every tensor in a job or a part of one."""
    if isinstance(value, Tensor):
        yield location, value
    elif isinstance(value, Request | dict):
        for name, item in (value if isinstance(value, dict) else vars(value)).items():
            if item and not isinstance(item, str | int | float):
                yield from tensors_in(item, (*location, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, Tensor | Request | list):
                yield from tensors_in(item, (*location, index))
