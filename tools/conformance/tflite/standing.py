"""Decides what a case's result means."""

import re
import tomllib
from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from tools.conformance.tflite.trial import Case, Outputs, steps_apart


class Standing(StrEnum):
    EXACT = "Exact"
    # TFLite Micro has no kernel for it.
    EXACT_WITH_LITERT = "Exact with LiteRT"
    RUNTIMES_DIFFER = "The runtimes differ"
    VELA = "Vela"
    REFERENCE = "LiteRT"
    REFUSED = "Refused"
    UNEXPLAINED = "Unexplained"
    # These two are not compared.
    NO_KERNEL = "No kernel"
    NOT_ON_NPU = "Not on the NPU"


class Cause(BaseModel, frozen=True, extra="forbid"):
    name: str
    standing: Standing = Standing.VELA
    operators: tuple[str, ...]
    dtypes: tuple[str, ...] = ("int8", "int16")
    targets: tuple[str, ...] = ("*",)
    trait: str | None = None
    # A regular expression, so that another kind of problem in the same operator still shows.
    symptom: str = r"steps? apart"

    def explains(self, case: Case, target: str, symptom: str) -> bool:
        return (
            case.operator in self.operators
            and case.dtype in self.dtypes
            and any(fnmatchcase(target, pattern) for pattern in self.targets)
            and (self.trait is None or self.trait in case.traits)
            and re.search(self.symptom, symptom) is not None
        )


class Finding(BaseModel, frozen=True):
    operator: str
    dtype: str
    seed: int
    target: str
    standing: Standing
    symptom: str = ""
    cause: str | None = None


def known_causes() -> list[Cause]:
    with Path(__file__).with_name("known.toml").open("rb") as file:
        return [Cause(name=name, **fields) for name, fields in tomllib.load(file).items()]


def judge(
    case: Case,
    target: str,
    got: Outputs | str | None,
    *,
    micro: Outputs | None,
    litert: Outputs | None,
    causes: Sequence[Cause],
) -> Finding:
    def found(standing: Standing, symptom: str = "", cause: str | None = None) -> Finding:
        return Finding(
            operator=case.operator,
            dtype=case.dtype,
            seed=case.seed,
            target=target,
            standing=standing,
            symptom=symptom,
            cause=cause,
        )

    if got is None:
        return found(Standing.NOT_ON_NPU)
    if isinstance(got, str):
        symptom = got
    elif not (wanted := micro or litert):
        return found(Standing.NO_KERNEL)
    elif not (steps := steps_apart(got, wanted)):
        return found(Standing.EXACT if micro else Standing.EXACT_WITH_LITERT)
    else:
        symptom = "1 step apart" if steps == 1 else f"{steps} steps apart"
        if litert and not steps_apart(got, litert):
            return found(Standing.RUNTIMES_DIFFER, symptom)
    for cause in causes:
        if cause.explains(case, target, symptom):
            return found(cause.standing, symptom, cause.name)
    return found(Standing.UNEXPLAINED, symptom)
