"""Checks a job's `options`, and the sections of Vela's configuration that they name."""

import configparser
import functools
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from oprig.errors import InvalidRequest
from oprig.job.fields import Request, one_of
from oprig.spelling import quote, unknown

# The sections of the vela.ini that Vela ships.
STOCK_SECTIONS = {
    "System_Config": (
        "Ethos_U55_Deep_Embedded",
        "Ethos_U55_High_End_Embedded",
        "Ethos_U65_Embedded",
        "Ethos_U65_Mid_End",
        "Ethos_U65_High_End",
        "Ethos_U65_Client_Server",
        "Ethos_U85_SYS_Flash_Low",
        "Ethos_U85_SYS_Flash_High",
        "Ethos_U85_SYS_DRAM_Low",
        "Ethos_U85_SYS_DRAM_Mid",
        "Ethos_U85_SYS_DRAM_High",
    ),
    "Memory_Mode": (
        "Sram_Only",
        "Shared_Sram",
        "Dedicated_Sram",
        "Dedicated_Sram_256KB",
        "Dedicated_Sram_384KB",
        "Dedicated_Sram_512KB",
    ),
}

MOST_INI_LINES = 2000
MOST_INI_LINE = 1000

Strategy = Literal["Performance", "Size"]
# These reach Vela's command line, so nothing in them may read as another flag.
Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_]+$", max_length=200)]


def _capitalize(value: Any) -> Any:
    return value.capitalize() if isinstance(value, str) else value


@functools.lru_cache(maxsize=4)  # The jobs of a run often share one.
def sections_of(ini: str) -> list[str]:
    # configparser takes quadratic time over a run of spaces, and over a series of bad lines.
    if ini.count("\n") > MOST_INI_LINES:
        raise ValueError(f"this has more than {MOST_INI_LINES:,} lines")
    for number, line in enumerate(map(str.strip, ini.split("\n")), 1):
        if len(line) > MOST_INI_LINE and not line.startswith((";", "#")):
            raise ValueError(f"line {number} has more than {MOST_INI_LINE:,} characters")
    parser = configparser.ConfigParser()
    try:
        parser.read_string(re.sub(r"(?<=\S)[^\S\n]+", " ", ini), "vela_ini")
    except configparser.Error as error:
        reason = " ".join(str(error).split())[:300]
        raise ValueError(f"expected the text of a Vela configuration file: {reason}") from None
    return parser.sections()


class Options(Request):
    """These say how to compile. The defaults are those of ExecuTorch's stock export."""

    system_config: Word | None = None
    memory_mode: Word | None = None
    optimise: (
        Annotated[Strategy, one_of("strategy", Strategy), BeforeValidator(_capitalize)] | None
    ) = None
    arena_cache_size: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Vela may use this many bytes of SRAM."""
    vela_ini: Annotated[str, StringConstraints(max_length=2**20)] | None = None
    """This is the text of a board's own Vela configuration."""
    tosa_extensions: list[Word] = Field(default_factory=list)

    def over(self, defaults: "Options") -> "Options":
        """Fills in the defaults for what these leave out. Sections of both files are kept."""
        given = self.model_dump(exclude_none=True, exclude_unset=True)
        own, theirs = self.vela_ini, defaults.vela_ini
        if own and theirs and set(sections_of(own)).isdisjoint(sections_of(theirs)):
            given["vela_ini"] = f"{theirs}\n{own}"
        return defaults.model_copy(update=given)

    @field_validator("vela_ini")
    @classmethod
    def _check_ini(cls, ini: str | None) -> str | None:
        if ini is None:
            return None
        ini = ini.removeprefix("\ufeff").replace("\r\n", "\n")
        for section in sections_of(ini):
            if section.partition(".")[0] not in STOCK_SECTIONS:
                raise ValueError(f"{quote(section)} is no System_Config or Memory_Mode section")
        return ini

    @model_validator(mode="after")
    def _check_sections(self) -> Self:
        own = [section.partition(".") for section in sections_of(self.vela_ini or "")]
        for kind, stock in STOCK_SECTIONS.items():
            field = kind.lower()
            known = [*stock, *(name for section_kind, _, name in own if section_kind == kind)]
            if (name := getattr(self, field)) not in (None, *known):
                raise InvalidRequest.at((field,), unknown(field.replace("_", " "), name, known))
        return self
