"""Decides which settings to try next, from the results so far. It sends nothing itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from oprig.job.change import Fields, changed, merged
from oprig.job.schema import Job
from oprig.protocol.findings import FLOAT_IO
from oprig.protocol.result import Result, Screening
from oprig.rules.banks import IN_ARENA
from oprig.tuning.ladder import Rung, is_free, ladder, variants

Part = Literal["screening", "choosing", "held-out", "whole"]

QUANTIZED_IO: Fields = {"quantize": {"io": "quantized"}}
SMALLEST: Fields = {"options": {"optimise": "Size"}}
MOST_REPAIRS = 4
# Where screening expects no rung to pass, this many of the most accurate are tried anyway.
LONG_SHOTS = 2


@dataclass(frozen=True)
class Attempt:
    fields: Fields
    part: Part = "choosing"
    rung: int | None = None
    """This is its place in the ladder, if it is on the way to the best."""
    extras: Fields = field(default_factory=dict)
    """These of its fields are not the rung's own. They make it fit, or get it past a fault."""
    diagnose: bool = False
    repairs: int = 0


AS_GIVEN = Attempt({})


class Search:
    """Screens the quantizer's settings, and then climbs their ladder until a rung passes."""

    def __init__(self, job: Job, checks: Sequence[Part]) -> None:
        """Settings that pass on the choosing samples must then pass on each of `checks`."""
        self._job, self._checks = job, checks
        self._screenings = [Attempt({"quantize": one}, "screening") for one in variants(job)]
        self._queue = [AS_GIVEN, *self._screenings]
        self._rungs: list[Rung] = []
        self._started: set[int] = set()
        self._extras: Fields = {}
        self._ceiling = 0
        """No rung from this one up can be the answer, as it would be slower."""
        self._passing: set[int] = set()
        self._seen: list[tuple[Attempt, Result]] = []
        self.confirmed: list[Fields] = []
        if job.is_quantized and not job.program and is_free(job, "quantize", "io"):
            self._extras = QUANTIZED_IO

    def next(self) -> Attempt | None:
        """Returns None while nothing more is worth trying."""
        while attempt := self._next_in_queue() or self._next_rung():
            if (result := self._known(attempt)) is None:
                return attempt
            self._follow(attempt, result)
        return None

    def learn(self, attempt: Attempt, result: Result) -> None:
        self._seen.append((attempt, result))
        if self._rungs:
            self._follow(attempt, result)
        elif len(self._seen) > len(self._screenings) and (as_given := self._known(AS_GIVEN)):
            self._rungs = ladder(self._job, as_given, list(self._screened()))
            self._ceiling = len(self._rungs)

    def _screened(self) -> Iterator[tuple[Fields, Screening]]:
        """Keeps the order in which they were sent, as that decides a tie."""
        for attempt in self._screenings:
            if (result := self._known(attempt)) and result.screening:
                yield attempt.fields["quantize"], result.screening

    def _known(self, attempt: Attempt) -> Result | None:
        key = attempt.fields, attempt.part, attempt.diagnose
        return next((r for a, r in self._seen if (a.fields, a.part, a.diagnose) == key), None)

    def _next_in_queue(self) -> Attempt | None:
        """What is above a rung that passes waits, in case the held-out samples rule that out."""
        lowest = min(self._passing, default=len(self._rungs))
        due = (place for place, one in enumerate(self._queue) if (one.rung or 0) <= lowest)
        return None if (place := next(due, None)) is None else self._queue.pop(place)

    def _next_rung(self) -> Attempt | None:
        index = next((one for one in self._worth_trying() if one not in self._started), None)
        if index is None:
            return None
        self._started.add(index)
        return self._attempt(index, self._extras)

    def _attempt(self, index: int, extras: Fields, *, repairs: int = 0) -> Attempt:
        own = {"quantize": quantize} if (quantize := self._rungs[index].quantize) else {}
        return Attempt(merged(own, extras), rung=index, extras=extras, repairs=repairs)

    def _worth_trying(self) -> Iterator[int]:
        below = range(min([*self._passing, self._ceiling]))
        promising = [index for index in below if self._rungs[index].is_promising]
        yield from promising
        # Screening is only an estimate, so the rungs next to the limit get their chance.
        if self._passing:
            yield from below[-1:]
        elif not promising:
            yield from below[::-1][:LONG_SHOTS]

    def _follow(self, attempt: Attempt, result: Result) -> None:
        index = attempt.rung
        if result.verdict == "pass":
            self._passing |= set() if index is None else {index}
            self._after_pass(attempt)
        elif attempt.part != "choosing":
            self._passing.discard(index)
        elif index is not None and result.checks.speed is False:
            self._ceiling = min(index, self._ceiling)
        elif index is not None and attempt.repairs < MOST_REPAIRS:
            self._queue += filter(None, [self._repair(attempt, index, result)])

    def _after_pass(self, attempt: Attempt) -> None:
        parts = ["choosing", *self._checks]
        if attempt.part != parts[-1]:
            following = self._checks[parts.index(attempt.part)]
            self._queue.insert(0, replace(attempt, part=following, diagnose=False))
        elif attempt.fields not in self.confirmed:
            self.confirmed.append(attempt.fields)
            is_lowest = attempt.rung is not None and attempt.rung == min(self._passing)
            if is_lowest and self._is_free(SMALLEST) and "options" not in attempt.fields:
                # This shows what speed the least SRAM would cost.
                self._queue.append(Attempt(merged(attempt.fields, SMALLEST)))

    def _repair(self, attempt: Attempt, index: int, result: Result) -> Attempt | None:
        """Answers all that is wrong but the accuracy, for which there is the next rung."""
        causes: set[str] = {finding.cause for finding in result.findings}
        for extras in self._repairs(attempt, result, causes):
            again = self._attempt(index, extras, repairs=attempt.repairs + 1)
            if again.fields != attempt.fields:
                # Another rung will need the same, unless it names this one's layers.
                if "layers" not in extras.get("quantize", {}):
                    self._extras = extras
                return None if "quantization" in causes else again
        if causes & {"compile", "run", "mismatch", "delegation"} and not attempt.diagnose:
            return replace(attempt, diagnose=True)
        return None

    def _repairs(self, attempt: Attempt, result: Result, causes: set[str]) -> Iterator[Fields]:
        extras = attempt.extras
        if any(finding.kind == FLOAT_IO for finding in result.findings):
            yield merged(extras, {"quantize": {"io": "float"}})
        if layers := _without_faulty_layer(self._job, attempt.fields, result):
            yield merged(extras, {"quantize": {"layers": layers}})
        changes = [change.fields for change in (result.way_out, *result.advice) if change]
        if "budget" in causes and "options" not in extras:
            changes = [*_aim_at_budget(self._job, result), *changes]
        for fields in changes:
            if self._is_free(fields := _news(fields, merged(self._job.to_json(), attempt.fields))):
                yield merged(extras, fields)

    def _is_free(self, fields: Fields) -> bool:
        """The gates are never changed, and nor is the way in which the board uses its memory."""
        return all(
            name not in ("expect", "methods_take_turns")
            and all(key != "memory_mode" and is_free(self._job, name, key) for key in _keys(value))
            for name, value in fields.items()
        )


def _keys(value: object) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def _news(fields: Fields, job: Fields) -> Fields:
    """A change repeats the keys that its job has. This leaves those out."""
    news: Fields = {}
    for name, value in fields.items():
        own = merged(job, {name: {}})[name]
        if isinstance(value, dict):
            value = {key: one for key, one in value.items() if own.get(key, ...) != one}
        news |= {name: value} if value != {} else {}
    return news


def _aim_at_budget(job: Job, result: Result) -> Iterator[Fields]:
    """Vela's fastest schedule within some SRAM is faster than its smallest."""
    memory, most = result.memory, job.expect.max_sram_bytes
    if memory and most is not None and memory.used("sram") > most:
        velas = sum(p.bytes for p in memory.parts if p.memory == "sram" and p.name in IN_ARENA)
        if (aim := velas - (memory.used("sram") - most)) > 0:
            yield {"options": {"arena_cache_size": aim}}


def _without_faulty_layer(job: Job, fields: Fields, result: Result) -> Fields | None:
    """Gives 8 bits back to a layer that does not compile or run in 16."""
    step = result.explanation and result.explanation.step
    if result.cause not in ("compile", "run", "mismatch") or not step or job.program:
        return None
    tried = changed(job, fields)
    if tried.quantization and tried.node_schemes.get(step, tried.scheme) == "16a8w":
        return tried.quantization.layers | {f"${step}": "int8"}
    return None
