"""Shows a search's candidates as a table and as plots, in plain text."""

import math
from collections.abc import Callable, Iterator, Sequence
from string import ascii_letters
from typing import Any

from oprig.job.metrics import TITLES, write_figure
from oprig.protocol.result import Result
from oprig.tuning.outcome import Tried, Tuned, score_of

WIDTH, HEIGHT = 44, 9


def table(tuned: Tuned) -> tuple[list[str], list[list[str]]]:
    """Each candidate has a letter, which stands for it in the plots. A star marks the front."""
    title, front = _title(tuned), tuned.front
    header = ["", "Verdict", title[0].upper() + title[1:], "Held out", "ms", "SRAM", "Settings"]
    rows = [
        [
            letter + ("*" if one in front else ""),
            _verdict(one),
            _score(one.choosing),
            _score(one.held_out) if one.held_out else "",
            "" if one.latency_ms is None else f"{one.latency_ms:.3g}",
            "" if one.sram_bytes is None else f"{one.sram_bytes:,}",
            one.name,
        ]
        for letter, one in zip(ascii_letters, tuned.candidates, strict=False)
    ]
    return header, rows


def plots(tuned: Tuned) -> Iterator[str]:
    """Draws the accuracy against the milliseconds, and beside that against the SRAM."""
    lettered = zip(ascii_letters, tuned.candidates, strict=False)
    shown = {letter: one for letter, one in lettered if one.score is not None and one.latency_ms}
    if len(shown) < 2:
        return
    scores = [one.score or 0 for one in shown.values()]
    by_time = _plot(shown, scores, lambda one: one.latency_ms or 0, "{:.3g} ms")
    by_size = _plot(shown, scores, lambda one: one.sram_bytes or 0, "{:,} bytes")
    best, worst = (pick(shown.values(), key=lambda one: one.score or 0) for pick in (max, min))
    marks = [_score(best.choosing), *[""] * (HEIGHT - 2), _score(worst.choosing), "", ""]
    for mark, left, right in zip(marks, by_time, by_size, strict=True):
        yield f"{mark:>8} {left:{WIDTH + 4}}{right}"


def _plot(
    shown: dict[str, Tried], scores: Sequence[float], cost: Callable[[Tried], float], unit: str
) -> list[str]:
    costs, cells = list(map(cost, shown.values())), [[" "] * WIDTH for _ in range(HEIGHT)]
    for letter, score, own in reversed([*zip(shown, scores, costs, strict=True)]):
        cells[HEIGHT - 1 - _place(score, scores, HEIGHT)][_place(own, costs, WIDTH)] = letter
    low, high = unit.format(min(costs)), unit.format(max(costs))
    return [
        *(f"|{''.join(row)}" for row in cells),
        f"+{'-' * WIDTH}",
        f"{low}{high:>{WIDTH + 1 - len(low)}}",
    ]


def _place(value: float, values: Sequence[float], cells: int) -> int:
    share = (value - min(values)) / ((max(values) - min(values)) or 1)
    return round(share * (cells - 1)) if math.isfinite(share) else 0


def summary(tuned: Tuned) -> Iterator[str]:
    chosen, held_out = tuned.sample_counts
    if not tuned.is_complete:
        yield "The search was stopped before its end, so there may be better settings."
    if not (best := tuned.best):
        yield "No settings pass."
        yield from (f"In the way: {obstacle}" for obstacle in tuned.obstacles)
        return
    yield f"The fastest settings that pass: {best.name}."
    samples = best.result.samples
    in_floats = samples.accuracy.float if samples and samples.accuracy else None
    against = "" if in_floats is None else f", and {_written(best.result, in_floats)} in floats"
    if not held_out:
        yield "No samples were held out, so the settings were chosen on all that they were run on."
    elif score := _score(best.result):
        yield (
            f"They were chosen on {chosen:,} samples. On {held_out:,} others, the "
            f"{_title(tuned)} is {score}{against}."
        )
    if rejected := [one for one in tuned.candidates if one.held_out and one.held_out.findings]:
        yield f"The held-out samples ruled out {len(rejected)} more that had passed."
    if best.result.calibrated_on in ("input", "samples"):
        yield "It was calibrated on the inputs that it was checked on. Give calibration data."


def as_json(tuned: Tuned) -> dict[str, Any]:
    def written(one: Tried) -> dict[str, Any]:
        results = {"choosing": one.choosing, "held_out": one.held_out}
        dumps = {name: own and own.model_dump(mode="json") for name, own in results.items()}
        return {"fields": one.fields, "is_confirmed": one.is_confirmed} | dumps

    return {
        "best": tuned.best and written(tuned.best),
        "candidates": list(map(written, tuned.candidates)),
        "obstacles": tuned.obstacles,
        "is_complete": tuned.is_complete,
        "run_id": tuned.run_id,
    }


def _verdict(one: Tried) -> str:
    result = one.result
    if result.cause:
        return f"{result.verdict}/{result.cause}"
    return "pass" if one.is_confirmed else "pass so far"


def _title(tuned: Tuned) -> str:
    samples = next((one.given.samples for one in tuned.candidates), None)
    return TITLES[samples.metric] if samples and samples.classes else "SNR"


def _score(result: Result) -> str:
    return "" if (score := score_of(result)) is None else _written(result, score)


def _written(result: Result, score: float) -> str:
    samples = result.samples
    return (
        write_figure(samples.metric, score) if samples and samples.accuracy else f"{score:.1f} dB"
    )
