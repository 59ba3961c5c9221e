"""The sweep has to notice a wrong simulator, however small the wrong."""

from functools import partial

import numpy as np
import pytest

from oprig_simulators import tosa
from oprig_simulators.errors import Corrupt, Fault, Unsupported
from oprig_simulators.tosa.dtypes import BOOL, FP32, INT8, INT32
from tests.simulators.tosa.graphs import Builder
from tools.conformance import compare, float_bounds, graph, known, reference
from tools.conformance.cases import DRAFT, Case, Target
from tools.conformance.compare import Finding
from tools.conformance.difference import difference
from tools.conformance.graph import Spec
from tools.conformance.report import Entry, by_target
from tools.conformance.trials import trials


def one_operator(name, type_, operands=1):
    builder = Builder()
    inputs = [builder.input(type_, (4, 8)) for _ in range(operands)]
    builder.output(builder.apply(name, inputs, type_, (4, 8)))
    return graph.read(builder.serialize())


@pytest.fixture
def judge(tmp_path):
    def run(subject, simulator=None):
        inputs = trials(subject, None)
        answers = reference.answers(subject, inputs, tmp_path)
        simulator = simulator or partial(tosa.run, subject.tosa)
        return compare.judge(subject, inputs, answers, simulator, on_npu=False)

    return run


def test_a_right_simulator_is_exact(judge):
    finding = judge(one_operator("BITWISE_XOR", INT8, 2))
    assert finding == Finding(outcome="exact", valid_inputs=5, varied=True)


def test_one_wrong_bit_differs(judge):
    def simulator(inputs):
        result = ~inputs[0]
        result.flat[-1] ^= 1
        return [result]

    finding = judge(one_operator("BITWISE_NOT", INT8), simulator)
    assert finding.outcome == "differs"
    assert "1 of 32 differ, by up to 1; element 31" in finding.problems[0]


def test_an_overflow_has_to_be_a_fault(judge):
    subject = one_operator("ADD", INT32, 2)
    assert judge(subject).outcome == "exact"
    wrapping = judge(subject, lambda inputs: [inputs[0] + inputs[1]])
    assert wrapping.outcome == "differs"
    assert "unpredictable in the reference model, but no fault" in wrapping.problems[0]


def test_an_illegal_graph_has_to_be_a_fault_and_never_counts_as_exact(judge):
    builder = Builder()
    builder.output(builder.apply("ABS", [builder.input(INT32, (4,))], INT32, (5,)))
    subject = graph.read(builder.serialize())
    assert judge(subject).outcome == "no_valid_input"
    assert judge(subject, lambda inputs: inputs).outcome == "differs"


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (Unsupported("an opcode"), "unsupported"),
        (Fault("out of bounds"), "differs"),
        (Corrupt("cut short"), "differs"),
        (KeyError("a bug"), "differs"),
    ],
)
def test_a_simulator_that_stops_does_not_agree(judge, error, outcome):
    def simulator(_inputs):
        raise error

    finding = judge(one_operator("BITWISE_NOT", INT8), simulator)
    assert finding.outcome == outcome
    assert error.args[0] in finding.problems[0]


@pytest.mark.parametrize(
    ("name", "ulps", "allowed"),
    [("RSQRT", 1, True), ("RSQRT", 3, False), ("ADD", 2, False), ("ABS", 1, False)],
)
def test_floats_are_held_to_their_operators_bound(monkeypatch, name, ulps, allowed):
    subject = one_operator(name, FP32, 2 if name == "ADD" else 1)
    inputs = [np.linspace(1, 9, 32, dtype=np.float32).reshape(4, 8)] * len(subject.inputs)
    (right,) = tosa.run(subject.tosa, inputs)
    moved = [(right.view(np.int32) + ulps).view(np.float32)]
    monkeypatch.setattr(tosa, "run", lambda _blob, _inputs: moved)
    assert (float_bounds.violation(subject, inputs, moved) is None) == allowed


def test_the_operators_inside_a_branch_are_held_to_their_bounds(monkeypatch):
    builder = Builder()
    operands = [builder.input(BOOL, (1,)), builder.input(FP32, (8,))]
    builder.output(builder.apply("COND_IF", operands, FP32, (8,), then="exp", otherwise="abs"))
    for name in ("exp", "abs"):
        builder.start_block(name)
        builder.output(builder.apply(name.upper(), [builder.input(FP32, (8,))], FP32, (8,)))
    subject, x = graph.read(builder.serialize()), np.linspace(-1, 1, 8, dtype=np.float32)

    def off_by_an_ulp(blob, inputs, run=tosa.run):
        return [np.nextafter(output, np.float32(9)) for output in run(blob, inputs)]

    def violation(condition):
        inputs = [np.array([condition]), x]
        return float_bounds.violation(subject, inputs, off_by_an_ulp(subject.tosa, inputs))

    monkeypatch.setattr(tosa, "run", off_by_an_ulp)
    assert violation(True) is None
    assert violation(False).startswith("ABS")


def test_a_nan_that_reaches_a_cast_to_integers_is_found():
    builder = Builder()
    x = builder.input(FP32, (1,))
    zero_or_nan = builder.apply("SUB", [x, x], FP32, (1,))
    builder.output(builder.apply("CAST", [zero_or_nan], INT8, (1,)))
    subject = graph.read(builder.serialize())
    assert float_bounds.casts_nan_to_integer(subject, [np.float32([np.inf])])
    assert not float_bounds.casts_nan_to_integer(subject, [np.float32([1])])


def test_right_operators_do_not_excuse_a_wrong_graph(judge):
    finding = judge(one_operator("EXP", FP32), lambda inputs: [np.abs(inputs[0])])
    assert finding.outcome == "differs"
    assert "operators run one by one" in finding.problems[0]


@pytest.mark.parametrize(
    ("got", "problem"),
    [
        ([np.float32([np.nan, -0.0])], "1 of 2 differ"),
        ([np.float32([1, 0])], "1 of 2 differ"),
        ([np.float16([np.nan, 0])], "is float16"),
        ([np.float32([[np.nan, 0]])], "(1, 2)"),
        ([], "0 outputs, not 1"),
    ],
)
def test_what_counts_as_a_difference(got, problem):
    specs, want = [Spec("y", (2,), np.dtype("f4"))], [np.float32([np.nan, 0])]
    assert difference(specs, [np.float32([-np.nan, 0])], want) is None
    assert problem in difference(specs, got, want)


def test_an_npu_gives_bytes():
    specs, want = [Spec("y", (2,), np.dtype("<i2"))], [np.int16([1, -1])]
    assert difference(specs, [np.uint8([1, 0, 255, 255])], want, as_bytes=True) is None
    assert "1 of 2" in difference(specs, [np.uint8([1, 1, 255, 255])], want, as_bytes=True)
    assert "2 bytes, not 4" in difference(specs, [np.uint8([1, 255])], want, as_bytes=True)


def test_trials_start_with_the_tests_own_inputs_and_repeat():
    subject = one_operator("BITWISE_NOT", INT8)
    own = [np.arange(32, dtype=np.uint8)]
    first, second = trials(subject, own), trials(subject, own)
    assert first["own"][0].tobytes() == own[0].tobytes()
    assert len({inputs[0].tobytes() for inputs in first.values()}) == 6
    np.testing.assert_equal(first, second)


def test_a_refusal_of_some_inputs_hides_no_difference_on_others(judge):
    def simulator(inputs):
        if inputs[0].min() < 0:
            raise Unsupported("negative numbers")
        return inputs

    finding = judge(one_operator("BITWISE_NOT", INT8), simulator)
    assert finding.outcome == "differs"
    assert finding.problems[0] == "whole range inputs: negative numbers"
    assert "32 of 32 differ" in finding.problems[-1]


DEFECT = known.Cause(name="lost-padding", symptom="differ", targets=("ethos-u85-*",), tests={"a"})


@pytest.mark.parametrize(
    ("test", "target", "outcome", "problems", "standing"),
    [
        ("a", "ethos-u85-128", "differs", ["3 differ"], "known_defect"),
        ("a", "ethos-u85-128", "exact", [], "unexpectedly_exact"),
        ("a", "ethos-u85-128", "differs", ["3 differ", "crash"], "differs"),
        ("a", "ethos-u85-128", "unsupported", ["a different opcode"], "unsupported"),
        ("a", "ethos-u55-128", "differs", ["3 differ"], "differs"),
        ("b", "ethos-u85-128", "differs", ["3 differ"], "differs"),
    ],
)
def test_a_known_defect_is_expected_strictly(test, target, outcome, problems, standing):
    case = Case("digest", Target(target), (test,), sampled=False)
    finding = Finding(outcome=outcome, problems=problems)
    cause = DEFECT if standing in ("known_defect", "unexpectedly_exact") else None
    assert known.standing(case, finding, [DEFECT]) == (standing, cause)


def entry(standing, target="tosa-int"):
    case = Case("digest", Target(target), ("a",), sampled=False)
    return Entry(case, Finding(outcome="exact"), standing, None, current=True)


def test_a_draft_graph_may_be_refused_but_not_wrong():
    assert not entry("unsupported", DRAFT).failed
    assert entry("differs", DRAFT).failed
    assert entry("unsupported").failed


def test_a_known_defect_counts_against_the_share_and_nothing_rounds_up():
    entries = [*[entry("exact")] * 9999, entry("known_defect"), *[entry("not_compiled")] * 500]
    row = by_target(entries, lambda target: target.name).splitlines()[-1]
    assert row.startswith("| tosa-int | 10,500 | 10,000 | 9,999 |")
    assert row.endswith("| 99.9% |")
