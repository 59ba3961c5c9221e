"""A job may name a toolchain, and give ranges of its tools' versions."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field

from oprig.job.fields import Name
from oprig.spelling import quote, unknown

DEFAULT = "default"
"""This toolchain is installed beside a worker's own oprig."""
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")
# By the names of their packages. A result lists the version of each that is installed.
TOOLS = (
    "oprig",
    "torch",
    "torchao",
    "executorch",
    "ethos-u-vela",
    "tosa-tools",
    "tflite-micro",
    "ai-edge-litert",
    "numpy",
    "ai-ml-sdk-model-converter",
)


def check_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(
            f"{quote(text)} is no name for a toolchain, which has up to 64 letters, digits "
            "and . _ + -, and begins with a letter or a digit"
        )
    return text


def _check_tools(ranges: Any) -> Any:
    for tool in ranges if isinstance(ranges, dict) else ():
        if tool not in TOOLS:
            raise ValueError(unknown("tool", tool, TOOLS))
    return ranges


def _read_range(text: str) -> SpecifierSet:
    return SpecifierSet(f"=={text}" if text[:1].isdigit() else text)


def _check_range(text: str) -> str:
    try:
        if _read_range(text):
            return text
    except InvalidSpecifier:
        pass
    raise ValueError(f'expected versions such as "5.1.0" or ">=1.4,<1.6", not {quote(text)}')


ToolchainName = Annotated[Name, AfterValidator(check_name)]
Ranges = Annotated[
    dict[str, Annotated[Name, AfterValidator(_check_range)]],
    Field(min_length=1),
    BeforeValidator(_check_tools),
]


def in_ranges(versions: Mapping[str, str], ranges: Mapping[str, str]) -> bool:
    """Says whether each tool is there, in its range. A build `1.6.0a0+git` counts as 1.6.0."""
    try:
        return all(
            Version(versions[tool]).base_version in _read_range(text)
            for tool, text in ranges.items()
        )
    except (KeyError, InvalidVersion):
        return False
