"""Reads a call's arguments as an op's schema says, and chooses the overload that fits."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oprig.errors import InvalidRequest, Location
from oprig.job.dtypes import read_dtype
from oprig.job.numbers import is_number, read_number
from oprig.job.ops import TRAINING_MODE, Overload, Parameter
from oprig.job.tensor import Tensor
from oprig.spelling import quote, unknown

TORCH_NAMES = {
    "MemoryFormat": ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"),
    "Layout": ("strided",),
    "Device": ("cpu",),
}
EXPECTED = {
    "Tensor": "a tensor",
    "Scalar": "a number",
    "float": "a number",
    "int": "an integer",
    "bool": "true or false",
    "Generator": "null",
}


@dataclass(frozen=True)
class Given:
    """Holds a value, and where the job wrote it. A list's items may be `Given`s in their turn."""

    location: Location
    value: Any

    def item(self, index: int) -> "Given":
        item = self.value[index]
        location = (*self.location, index % len(self.value))
        return item if isinstance(item, Given) else Given(location, item)

    def items(self) -> list["Given"]:
        return [self.item(index) for index in range(len(self.value))]


@dataclass(frozen=True)
class Operand:
    """An operand is a tensor that the job supplies."""

    location: Location
    tensor: Tensor


@dataclass(frozen=True)
class NodeResult:
    """Refers to what an earlier node returned, or to one item of it."""

    step: str
    index: int | None
    type: str


@dataclass(frozen=True)
class TorchName:
    """Names an attribute of `torch`: a dtype, a memory format or a layout."""

    name: str


@dataclass(frozen=True)
class Call:
    overload: Overload
    arguments: dict[str, Any]
    """They are in schema order, by name. Those that keep their default are left out."""


class _Reader:
    """Reads arguments for one overload, and counts the conversions that this took."""

    def __init__(self, overload: Overload, named: bool) -> None:
        self.overload = overload
        self.named = named
        self.liberties = 0
        self.read_so_far = 0

    def read_call(self, at: Location, args: Sequence[Given], kwargs: Mapping[str, Given]) -> Call:
        placed = self._place(args, kwargs)
        arguments = {}
        for parameter in self.overload.parameters:
            if parameter.name in placed:
                arguments[parameter.name] = self._read(parameter.type, placed[parameter.name])
                self.read_so_far += 1
            elif parameter.required and parameter.type.endswith("?"):
                arguments[parameter.name] = None
                self.liberties += 1
            elif parameter.required:
                raise InvalidRequest.at(at, f"the argument {parameter.name!r} is missing")
        return Call(self.overload, arguments)

    def _place(self, args: Sequence[Given], kwargs: Mapping[str, Given]) -> dict[str, Given]:
        # One input too many must not turn `cosh` into `cosh.out`.
        places = [p for p in self.overload.parameters if self.named or not is_out(p)]
        if len(args) > len(places):
            raise InvalidRequest.at(args[len(places)].location, "one argument too many")
        self.liberties += sum(parameter.keyword_only for parameter in places[: len(args)])
        placed = {parameter.name: given for parameter, given in zip(places, args, strict=False)}
        names = [parameter.name for parameter in self.overload.parameters]
        for name, given in kwargs.items():
            if name not in names:
                raise InvalidRequest.at(given.location, unknown("argument", name, names))
            if name in placed:
                raise InvalidRequest.at(given.location, "this argument is given twice")
            placed[name] = given
        return placed

    def _read(self, kind: str, given: Given) -> Any:
        if kind.endswith("?"):
            return None if given.value is None else self._read(kind[:-1], given)
        if listed := re.fullmatch(r"(.+)\[(\d*)\]", kind):
            return self._read_list(listed[1], int(listed[2] or 0), given)
        if isinstance(given.value, NodeResult):
            numeric = given.value.type in ("int", "float", "bool", "Scalar")
            takes_number = kind in ("Scalar", "float") or self.overload.takes_numbers
            if given.value.type == kind or (numeric and takes_number):
                return given.value
            raise _misfit(kind, given)
        if kind == "Tensor":
            return self._read_tensor(given)
        return _read_plain(kind, given)

    def _read_list(self, kind: str, length: int, given: Given) -> Any:
        if isinstance(given.value, list):
            return [self._read(kind, item) for item in given.items()]
        if isinstance(given.value, NodeResult) and given.value.type == f"{kind.rstrip('?')}[]":
            return given.value
        if kind != "int":
            raise InvalidRequest.at(
                given.location, f"expected a list, not {_describe(given.value)}"
            )
        self.liberties += not length
        return [self._read(kind, given)] * (length or 1)

    def _read_tensor(self, given: Given) -> Any:
        if isinstance(given.value, Tensor):
            return Operand(given.location, given.value)
        number = is_number(given.value)
        # PyTorch's own `x + 1` calls add.Tensor with a plain 1.
        # So does `torch.div(2, x)`, in first place, which only a graph can mean as a number.
        may_be_plain = self.read_so_far or (self.named and given.location[0] == "graph")
        if number and self.overload.takes_numbers and may_be_plain:
            return read_number(given.value)
        if not number and not (isinstance(given.value, list) and _all_plain(given.value)):
            raise _misfit("Tensor", given)
        self.liberties += 1
        try:
            tensor = Tensor.parse({"data": given.value, "constant": given.location[0] == "graph"})
        except InvalidRequest as error:
            raise InvalidRequest.at(given.location, error.problems[0].message) from None
        return Operand(given.location, tensor)


def is_out(parameter: Parameter) -> bool:
    return parameter.keyword_only and parameter.required and parameter.type.startswith("Tensor")


def _all_plain(items: list[Any]) -> bool:
    return all(_all_plain(item) if isinstance(item, list) else is_number(item) for item in items)


def _read_name(kind: str, text: str) -> Any:
    if kind == "ScalarType":
        return TorchName(read_dtype(text))
    name = text.lower().removeprefix("torch.")
    name = "contiguous_format" if name == "contiguous" else name
    if name not in TORCH_NAMES[kind]:
        raise ValueError(unknown(kind, text, TORCH_NAMES[kind]))
    return name if kind == "Device" else TorchName(name)


PLAIN: dict[str, tuple[Callable[[Any], bool], Callable[[Any], Any]]] = {
    "Scalar": (is_number, read_number),
    "float": (lambda v: is_number(v) and not isinstance(v, bool), lambda v: float(read_number(v))),
    "int": (lambda v: type(v) is int, int),
    "bool": (lambda v: type(v) is bool, bool),
    "str": (lambda v: type(v) is str, str),
    "Generator": (lambda v: False, str),
}


def _read_plain(kind: str, given: Given) -> Any:
    fits, read = PLAIN.get(kind, (PLAIN["str"][0], lambda text: _read_name(kind, text)))
    if not fits(given.value):
        raise _misfit(kind, given)
    try:
        return read(given.value)
    except ValueError as error:
        raise InvalidRequest.at(given.location, str(error)) from None


def _describe(value: Any) -> str:
    if isinstance(value, NodeResult):
        several = f"several results; pick one, as in ${value.step}[0]"
        return several if value.type.endswith("[]") else f"a node's {value.type}"
    if isinstance(value, Tensor):
        return "a tensor"
    return "a list" if isinstance(value, list) else "null" if value is None else quote(value)


def _misfit(kind: str, given: Given) -> InvalidRequest:
    expected = EXPECTED.get(kind, f"a {kind} by name" if kind != "str" else "a string")
    return InvalidRequest.at(given.location, f"expected {expected}, not {_describe(given.value)}")


def choose_overload(
    overloads: Sequence[Overload],
    at: Location,
    args: Sequence[Given],
    kwargs: Mapping[str, Given],
    *,
    named: bool,
) -> Call:
    """Takes the first overload that fits the arguments as they are, or else the nearest fit."""
    fits: list[tuple[int, Call]] = []
    misfits: list[tuple[int, Overload, InvalidRequest]] = []
    for overload in overloads:
        reader = _Reader(overload, named)
        try:
            call = reader.read_call(at, args, kwargs)
        except InvalidRequest as error:
            misfits.append((reader.read_so_far, overload, error))
            continue
        if not reader.liberties:
            return _steady(call, at)
        fits.append((reader.liberties, call))
    if fits:
        return _steady(min(fits, key=lambda fit: fit[0])[1], at)
    _, overload, refusal = max(misfits, key=lambda m: (not any(map(is_out, m[1].parameters)), m[0]))
    problem = refusal.problems[0]
    raise InvalidRequest.at(problem.location, f"{problem.message}, for {overload.signature}")


def _steady(call: Call, at: Location) -> Call:
    switches = call.overload.random_unless
    if switches and not any(
        call.arguments[name] == 0 if name in call.arguments else off_by_default
        for name, off_by_default in switches.items()
    ):
        raise InvalidRequest.at(
            at,
            f"{call.overload} draws random numbers, so it has no right answer, "
            f"unless {' or '.join(switches)} is off",
            TRAINING_MODE,
        )
    return call
