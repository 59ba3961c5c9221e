"""What a user writes is checked strictly. What a service answers is not."""

import ast
import inspect
import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, takewhile
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails

from oprig.errors import InvalidRequest, Problem
from oprig.spelling import quote, unknown

MOST_PROBLEMS = 10
MOST_NAME = 1000
TEXT_FIELDS = ("name", "reason", "blob", "file", "model", "method", "system_config", "memory_mode")
NULLS = ("", "~", "null", "Null", "NULL")


def _stop_at_first_mistake(schema: Any) -> None:
    """Otherwise pydantic explains every bad item of a list or an object, which can take minutes."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _stop_at_first_mistake(part)


def describe_fields(schema: dict[str, Any], model: type) -> None:
    """Does what `use_attribute_docstrings` does, which would read the source at every start."""
    properties = schema.get("properties", {})
    for base in takewhile(lambda base: base not in (BaseModel, object), model.__mro__):
        for name, text in _docstrings(base).items():
            if name in properties:
                properties[name].setdefault("description", text)


@cache
def _docstrings(model: type) -> dict[str, str]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0]
    found = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


class Request(BaseModel):
    """Every part of a job or run is one. An unknown field is an error that suggests the near
    one."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, json_schema_extra=describe_fields
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _stop_at_first_mistake(handler.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict | cls):
            raise ValueError(f"expected an object, not {quote(fields)}")
        for name in fields if isinstance(fields, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(cls.explain_unknown_field(name))
        return fields

    @classmethod
    def explain_unknown_field(cls, name: str) -> str:
        return unknown("field", name, cls.model_fields)

    @classmethod
    def parse(cls, fields: Any) -> Self:
        """Validates, and raises `InvalidRequest` in place of pydantic's error."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidRequest(problems_of(error.errors())) from None

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that were set, in a form that any JSON encoder can write."""
        return self.model_dump(mode="json", exclude_unset=True)


class Answer(BaseModel):
    """Every part of a record is one. Fields that a newer service adds are kept."""

    model_config = ConfigDict(extra="allow", json_schema_extra=describe_fields)


def problems_of(details: list[ErrorDetails]) -> list[Problem]:
    problems = []
    for detail in details[:MOST_PROBLEMS]:
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, InvalidRequest):
            problems += cause.under(*detail["loc"]).problems
        else:
            problems.append(Problem(detail["loc"], str(cause or detail["msg"])))
    return problems


def one_of(kind: str, literal: Any) -> BeforeValidator:
    """Checks a `Literal` field, with a message that suggests the near choice."""
    choices = get_args(literal)

    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(unknown(kind, value, choices))
        return value

    return BeforeValidator(check)


def means_text(path: Sequence[str], typed: str) -> bool:
    """Says whether an unquoted word is text at this field, even if it looks like a number."""
    match path:
        case [*_, "labels", _]:
            return True
        case [*_, "versions", _]:
            return True
        case [*_, "kwargs", _]:
            return False
        case [*_, "xfail"]:
            # These are meant as a switch. To take one for a reason would hide failures.
            return typed.lower() not in (*NULLS, "true", "false", "0", "1")
        case [*_, "toolchain"]:
            return typed not in NULLS
        case [*_, field]:
            return field in TEXT_FIELDS and typed not in NULLS
    return False


def _read_text(value: Any) -> Any:
    # A build number reads back as it was typed; 1.10 and 12e3 would not.
    if isinstance(value, float | bool):
        raise ValueError(f"expected text, but this reads as {value}; put it in quotes")
    return str(value) if isinstance(value, int) else value


Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MOST_NAME), BeforeValidator(_read_text)
]
Text = Annotated[str, StringConstraints(max_length=4000), BeforeValidator(_read_text)]
Labels = Annotated[dict[Name, Text], Field(max_length=100)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
