"""Holds what a search has found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from oprig.job.change import Fields, changed
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.spelling import counted


@dataclass(frozen=True)
class Tried:
    """A candidate has been compiled, run and judged."""

    fields: Fields
    """Merge these into the job. `quantize` keeps its calibration."""
    given: Job = field(repr=False)
    choosing: Result
    held_out: Result | None = None
    """Only a candidate that has passed on the choosing samples is run on the others."""
    is_confirmed: bool = False
    """It has passed on all the samples."""

    @property
    def name(self) -> str:
        return describe_fields(self.fields)

    @property
    def job(self) -> Job:
        """Returns the job with these fields, and all its samples."""
        return changed(self.given, self.fields)

    @property
    def result(self) -> Result:
        return self.held_out or self.choosing

    @property
    def latency_ms(self) -> float | None:
        return self.choosing.performance.latency_ms if self.choosing.performance else None

    @property
    def sram_bytes(self) -> int | None:
        return self.choosing.memory.used("sram") if self.choosing.memory else None

    @property
    def score(self) -> float | None:
        return score_of(self.choosing)


@dataclass(frozen=True)
class Tuned:
    candidates: list[Tried]
    """The fastest is first."""
    sample_counts: tuple[int, int]
    """This many samples were chosen on, and this many held out."""
    is_complete: bool
    """Neither the time limit nor Ctrl-C has cut the search short."""
    run_id: str | None = None

    @property
    def best(self) -> Tried | None:
        """Returns the fastest that passes every gate. Of two as fast, the smaller is better."""
        return next((one for one in self.candidates if one.is_confirmed), None)

    @property
    def front(self) -> list[Tried]:
        """Lists those that no other beats in accuracy, time and SRAM at once."""
        costs = [(one, _costs(one)) for one in self.candidates if math.inf not in _costs(one)]
        return [one for one, own in costs if not any(_beats(other, own) for _, other in costs)]

    @property
    def obstacles(self) -> list[str]:
        """Says why nothing has passed, by the candidate that came nearest."""
        if self.best:
            return []
        failed = [one for one in self.candidates if one.result.findings]
        nearest = min(
            failed, key=lambda one: (len(_failed_checks(one.result)), _costs(one)), default=None
        )
        if nearest is None or len(failed) < len(self.candidates):
            return ["the search was stopped before any candidate had passed on all the samples"]
        where = " on the held-out samples" if nearest.held_out else ""
        return [f"with {nearest.name}{where}, {one.message}" for one in nearest.result.findings]


def fastest_first(candidates: Sequence[Tried]) -> list[Tried]:
    return sorted(candidates, key=lambda one: (*_costs(one)[1:], _costs(one)[0]))


def score_of(result: Result) -> float | None:
    """Returns the device's metric or, without classes, the worst output's SNR in dB."""
    if result.samples and result.samples.accuracy:
        return result.samples.accuracy.device
    errors = [one.quantization.frobenius for one in result.outputs if one.quantization]
    return -20 * math.log10(max(*errors, 1e-6)) if errors else None


def describe_fields(fields: Fields) -> str:
    quantize, words = dict(fields.get("quantize", {})), []
    if wide := [*quantize.pop("layers", {}).values()].count("16a8w"):
        words.append(f"{counted(wide, 'layer')} in 16 bits")
    for key, value in (quantize | fields.get("options", {})).items():
        plain = {"scheme": value, "observer": value, "io": f"{value} I/O"}
        words.append(key if value is True else plain.get(key, f"{key} {_short(value)}"))
    words += [name for name in fields if name not in ("quantize", "options")]
    return ", ".join(words) or "the job as given"


def _short(value: object) -> str:
    return f"{value:.2g}" if isinstance(value, float) else str(value)


def _costs(one: Tried) -> tuple[float, ...]:
    """A model that came quantized may have no score. All its candidates are then as accurate."""
    has_run = one.choosing.executed != "nothing" and one.choosing.checks.numbers is not False
    loss = -(one.score or 0) if has_run else None
    return tuple(math.inf if x is None else x for x in (loss, one.latency_ms, one.sram_bytes))


def _beats(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return one != other and all(a <= b for a, b in zip(one, other, strict=True))


def _failed_checks(result: Result) -> set[str]:
    causes: set[str] = {finding.cause for finding in result.findings}
    return causes | ({"ran"} if result.executed == "nothing" else set())
