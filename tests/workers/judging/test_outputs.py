import math

import ml_dtypes
import numpy as np
import pytest

from oprig import Job, Tolerance
from oprig_workers.judging import quantization
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.outputs import judge_sample
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.quantization import ErrorAccumulator
from oprig_workers.judging.reference import (
    Parts,
    QuantizedOutput,
    Reference,
    Sample,
    SampleReferences,
)
from tests.jobs import COSH

INF, NAN = math.inf, math.nan
HUGE = Tolerance(atol=1e30, rtol=1e30)
f32 = np.float32


def judge(got, references, tolerance):
    return judge_sample(Sample([], got, SampleReferences(references)), tolerance)


def compare(got, want, scale, tolerance):
    reference = Reference(want, qparams=scale and QuantParams(scale, 0, -128, 127))
    return judge([got], [reference], tolerance).outputs[0]


def error_of(values, original, qparams=None, parts=None):
    output = QuantizedOutput(
        original, values, abs(original), qparams.scale if qparams else 0, parts=parts
    )
    return quantization.error_of(output, qparams, Tolerance())


@pytest.mark.parametrize(
    ("got", "want", "passed"),
    [
        (f32([NAN, INF, -INF]), f32([NAN, INF, -INF]), True),
        (f32([NAN]), f32([1]), False),
        (f32([1]), f32([NAN]), False),
        (f32([1]), f32([INF]), False),
        (f32([-INF]), f32([INF]), False),
        (f32([NAN]), f32([INF]), False),
        (f32([1, 1]), f32([1]), False),
        (f32([1]), np.array(1, f32), False),
        (f32([1]), np.float16([1]), False),
        (np.int8([-128]), np.int8([127]), False),
        (np.int64([2**63 - 1]), np.int64([2**63 - 2]), False),
        (np.array([True]), np.array([False]), False),
        (np.array(5), np.array(5), True),
        (f32([]), f32([]), True),
    ],
)
def test_what_no_tolerance_forgives(got, want, passed):
    output = compare(got, want, None, HUGE)
    assert output.passed == passed
    assert (output.least_atol is None) == (not passed)
    assert "NaN" not in output.model_dump_json()


def test_a_missing_output_is_a_mismatch():
    assert judge([f32([1])], [Reference(f32([1]))] * 2, HUGE).findings


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_the_least_atol_is_the_least(dtype):
    rng = np.random.default_rng(0)
    for _ in range(50):
        got, want = rng.normal(size=(2, 3, 4)).astype(dtype)
        scale, rtol = rng.uniform(0, 0.05, 2).tolist()
        least = compare(got, want, scale, Tolerance(rtol=rtol)).least_atol
        assert compare(got, want, scale, Tolerance(atol=least, rtol=rtol)).passed
        assert not compare(got, want, scale, Tolerance(atol=least * 0.9999, rtol=rtol)).passed


def test_mismatches_follow_the_formula():
    got, want = np.random.default_rng(1).normal(size=(2, 20, 30))
    output = compare(got, want, 0.3, Tolerance(atol=0.1, rtol=0.2, qtol=2))
    excess = abs(got - want) - (0.1 + 2 * 0.3 + 0.2 * abs(want))
    assert output.mismatches == (excess > 0).sum()
    assert tuple(output.worst.index) == np.unravel_index(excess.argmax(), excess.shape)
    assert output.max_abs_error == abs(got - want).max()


def test_one_step_is_one_step_all_along_the_grid():
    scale = float(f32(0.0123))
    qparams = np.arange(-255, 256, dtype=f32) * f32(scale)
    exact = Tolerance(atol=0, rtol=0, qtol=1)
    assert compare(qparams[1:], qparams[:-1], scale, exact).mismatches == 0
    assert compare(qparams[2:], qparams[:-2], scale, exact).mismatches == qparams.size - 2


def test_the_quantization_check_fails_what_upstreams_fails():
    import torch
    from executorch.backends.arm.test.runner_utils import QuantizationParams
    from executorch.backends.arm.test.tester.analyze_output_utils import (
        compare_rel_frobenius_and_cosine_similarity as upstream,
    )

    rng, verdicts, failed = np.random.default_rng(2), [], 0
    for _ in range(400):
        qparams = QuantParams(float(rng.choice([0.001, 0.01])), 3, -128, 127)
        original = rng.normal(size=20).astype(f32)
        quantized = (original * rng.uniform(0.8, 1.1) + rng.normal(0, 0.1, 20)).astype(f32)
        original[0] = rng.choice([original[0]] * 9 + [NAN, INF])
        parameters = QuantizationParams(
            "x", qparams.zero_point, qparams.scale, -128, 127, torch.int8
        )
        try:
            upstream(torch.tensor(original), torch.tensor(quantized), parameters, 0.15, 0.9)
            verdicts.append(True)
        except AssertionError:
            verdicts.append(False)
        if not verdicts[-1]:
            failed += 1
            assert not error_of(quantized, original, qparams).passed
    assert failed > 20


def test_a_nan_that_quantizing_brought_in_fails():
    assert not error_of(f32([NAN, 1]), f32([1, 1])).passed
    assert error_of(f32([NAN, INF, 1]), f32([NAN, INF, 1])).passed


@pytest.mark.parametrize(("off", "passed"), [(0.14, True), (0.16, False)])
def test_pointing_the_right_way_earns_no_allowance(off, passed):
    original = np.random.default_rng(3).normal(size=100).astype(f32)
    assert (
        error_of(original * (1 - off), original, QuantParams(0.01, 0, -128, 127)).passed == passed
    )


def test_each_part_is_judged_on_its_own_scale():
    original, qparams = f32([300, 0.3, 200, 0.6]), QuantParams(1.25, -128, -128, 127)
    values = np.rint(original / qparams.scale) * qparams.scale
    assert error_of(values, original, qparams).passed
    error = error_of(values, original, qparams, Parts(np.array([0, 1, 0, 1]), ["boxes", "scores"]))
    assert (error.passed, error.part) == (False, "scores")


@pytest.mark.parametrize("size", 10.0 ** np.arange(-30, 31, 6))
def test_the_default_follows_the_size_of_the_output(size):
    want = (size * np.random.default_rng(4).normal(size=50)).astype(f32)
    assert compare(want * f32(1 + 5e-4), want, None, Tolerance()).passed
    assert compare(want * f32(1.01), want, None, Tolerance()).mismatches > 25
    scale = float(abs(want).max() / 127)
    on_grid = np.rint(want / scale)
    for steps in (1, 2):
        got, right = ((values * scale).astype(f32) for values in (on_grid + steps, on_grid))
        assert compare(got, right, scale, Tolerance()).mismatches == (steps - 1) * want.size


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_one_last_place_passes_everywhere(dtype):
    finite = np.array(INF, dtype).view(np.uint16)
    values = np.arange(finite, dtype=np.uint16).view(dtype)
    assert compare(values[1:], values[:-1], None, Tolerance()).passed
    assert compare(values[:-1], values[1:], None, Tolerance()).passed


@pytest.mark.parametrize("seed", range(20))
def test_samples_are_judged_one_by_one_as_they_would_be_together(seed):
    rng = np.random.default_rng(seed)
    want = rng.normal(rng.choice([0, 50]), rng.uniform(0.1, 2), (7, 12)) + rng.normal(size=(7, 1))
    got, numbers = want + rng.normal(0, rng.uniform(0.01, 3), want.shape), np.arange(12) // 6
    qparams, parts = QuantParams(0.01, 0, -128, 127), Parts(numbers, ["a", "b"])
    pairs = zip(got, want, strict=True)
    samples = [
        QuantizedOutput(theirs, mine, abs(theirs), 0.01, parts=parts) for mine, theirs in pairs
    ]
    accumulator = ErrorAccumulator(samples[0], qparams)
    for batch in (samples[:1], samples[1:5], samples[5:]):
        accumulator.add(batch)
    stacked = QuantizedOutput(
        want, got, abs(want), 0.01, parts=Parts(np.tile(numbers, 7), ["a", "b"])
    )
    (error,) = accumulator.errors(Tolerance())
    whole = quantization.error_of(stacked, qparams, Tolerance())
    assert error.model_dump() == pytest.approx(whole.model_dump())
    norms = [
        np.linalg.norm((got - want)[:, n]) / np.linalg.norm(want[:, n])
        for n in (numbers == 0, numbers == 1)
    ]
    assert error.frobenius == pytest.approx(max(norms))


@pytest.mark.parametrize(
    ("offsets", "wrong"),
    [
        ([[1, 1]], True),
        ([[1, -1]], False),
        ([[1]], False),
        ([[1]] * 5, True),
        ([[1], [0], [-1], [1], [0]], False),
    ],
)
def test_a_bias_shows_in_an_output_of_under_four_values(offsets, wrong):
    job, qparams = Job.parse(COSH), QuantParams(0.5, 0, -128, 127)
    judge = Judge(job, Quality(job, None))
    for off in offsets:
        want = np.full(len(off), 10, f32)
        answers = SampleReferences([Reference(expected=want, qparams=qparams)])
        judge.add([Sample([], [want + f32(off) * f32(qparams.scale)], answers)])
    assert [one.kind for one in judge.found(finished=True).findings] == ["bias"] * wrong
