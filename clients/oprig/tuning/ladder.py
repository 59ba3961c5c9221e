"""Orders the settings of the quantizer from the fastest to the most accurate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oprig.job.change import Fields
from oprig.job.criteria import MOST_DROP
from oprig.job.schema import Job
from oprig.protocol.result import Result, Screened, Screening

IMPROVED: Fields = {"clip": True, "correct_bias": True}
# Each is screened. None costs time on the device.
VARIANTS: tuple[Fields, ...] = (
    {},
    IMPROVED | {"equalize": True},
    IMPROVED | {"equalize": True, "observer": "min_max"},
    IMPROVED | {"observer": "min_max"},
    IMPROVED | {"equalize": True, "observer": "moving_average"},
    {"observer": "min_max", "epsilon": 2**-20},
)
# A rung is worth a compile only if it has at most this share of the error of the one below.
LEAST_GAIN = 0.8
# A fine scale can overflow a bias, which screening does not see. So it must gain this much more.
EPSILON_DOUBT = 2


class Rung(NamedTuple):
    quantize: Fields
    is_promising: bool = True
    """Screening expects it to pass the gates on accuracy."""


def is_free(job: Job, part: str, key: str) -> bool:
    """A setting that the job gives itself is kept, as firmware may depend on it."""
    given = job.model_dump(include={part}, exclude_unset=True).get(part)
    if isinstance(given, str):
        return key != "scheme"
    return not (isinstance(given, dict) and key in given)


def variants(job: Job) -> list[Fields]:
    found: list[Fields] = []
    for variant in VARIANTS if job.quantization and not job.program else ():
        own = {key: value for key, value in variant.items() if is_free(job, "quantize", key)}
        found += [] if own in found else [own]
    return found


def ladder(job: Job, as_given: Result, screened: Sequence[tuple[Fields, Screening]]) -> list[Rung]:
    """Keeps the most accurate setting for each share of 16-bit work, and ends in 16a8w."""
    given = job.quantization.layers if job.quantization else {}
    points = [(variant, step, one) for variant, one in screened for step in one.ladder]
    points.sort(key=lambda point: (point[1].wide_share, _error(*point[:2])))
    # The stock quantizer comes first if it will do, as any export script has it.
    is_stock_enough = as_given.executed != "nothing" and as_given.checks.accuracy is not False
    is_stock_enough |= any(_will_do(job, one.ladder[0], one) for own, one in screened if not own)
    rungs, least_error = [Rung({})] if is_stock_enough or not points else [], float("inf")
    for variant, step, one in points:
        if _error(variant, step) <= LEAST_GAIN * least_error:
            layers = {"layers": step.layers} if step.layers != given else {}
            rungs.append(Rung(variant | layers, _will_do(job, step, one)))
            least_error = _error(variant, step)
    best = min(points, key=lambda point: _error(*point[:2]))[0] if points else {}
    # Only its result says whether a `.tflite` came in floats.
    is_quantized_here = as_given.calibrated_on if job.program else job.quantization
    if is_quantized_here and is_free(job, "quantize", "scheme"):
        rungs.append(Rung(best | {"scheme": "16a8w"}, not points or rungs[-1].is_promising))
    return list(_without_flukes(rungs))


def _error(variant: Fields, step: Screened) -> float:
    return step.error * (EPSILON_DOUBT if "epsilon" in variant else 1)


def _will_do(job: Job, step: Screened, screening: Screening) -> bool:
    expect, most_error = job.expect, job.tolerance.frobenius
    if step.accuracy is not None and screening.float_accuracy is not None:
        most_drop = expect.max_accuracy_drop if expect.gates_accuracy else MOST_DROP
        drop = round(screening.float_accuracy - step.accuracy, 12)
        if step.accuracy < (expect.min_accuracy or -float("inf")):
            return False
        if most_drop is not None and drop > most_drop:
            return False
    return expect.gates_accuracy or most_error is None or step.error <= most_error


def _without_flukes(rungs: list[Rung]) -> Iterator[Rung]:
    """A rung that passes under a more accurate one that does not has passed by chance."""
    seen: list[Fields] = []
    for rung, above in zip(rungs, [*rungs[1:], rungs[-1]], strict=True):
        if rung.quantize not in seen:
            seen.append(rung.quantize)
            is_stock = not rung.quantize
            yield rung._replace(is_promising=rung.is_promising and (above.is_promising or is_stock))
