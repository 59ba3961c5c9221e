"""A quick part of the sweep over TFLite's operators, and the sweep of published models."""

import re
from contextlib import chdir

import numpy as np
import pytest
from ethosu.vela import vela as vela_command

from oprig_simulators.ethosu import scaling
from tools.benchmarks import streams
from tools.conformance import vela
from tools.conformance.tflite.__main__ import FAMILIES, main, target_for
from tools.conformance.tflite.operators import OPERATORS
from tools.conformance.tflite.standing import Standing, known_causes
from tools.conformance.tflite.sweep import sweep
from tools.conformance.tflite.trial import Case, on_micro
from tools.sweeps import published

U55, U85, OLDER = "ethos-u55-128", "ethos-u85-256", "ethos-u55-64/older"

# Each needs something of the simulator that only Vela's older compiler asks for.
OLDER_HABITS = {
    "a zero point and limits on words": Case("SOFTMAX", "int8", 0),
    "a zero point on a sum's words": Case("MEAN", "int8", 0),
    "a doubling that saturates": Case("SOFTMAX", "int8", 3),
    "an average with no scale": Case("AVERAGE_POOL_2D", "int8", 3),
    "limits after a curve": Case("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", 0),
    "a negative stride": Case("MIRROR_PAD", "int8", 4),
}

CAUSES = {
    "sum-rounds-once": (Case("SUM", "int8", 0), U55),
    "sum-of-two-axes": (Case("SUM", "int8", 1), U55),
    "reduction-drops-an-axis": (Case("REDUCE_MAX", "int8", 5), U55),
    "mirror-pad-of-channels": (Case("MIRROR_PAD", "int8", 1), U55),
    "int32-bias-rounds-once": (Case("CONV_2D", "int16", 12), U55),
    "int32-bias-cuts-the-scale": (Case("CONV_2D", "int16", 1), U85),
    "division-without-scales": (Case("DIV", "int8", 0), U85),
    "comparison-without-scales": (Case("EQUAL", "int8", 2), U85),
    "litert-merges-int16-neighbours": (Case("EQUAL", "int16", 3), U85),
    "older-first-batch-only": (Case("PACK", "int8", 4), OLDER),
    "older-transposes-in-any-case": (Case("TRANSPOSE", "int8", 11), OLDER),
    "older-transposed-convolution": (Case("TRANSPOSE_CONV", "int8", 3), OLDER),
    "older-squares-the-smaller-operand": (Case("SQUARED_DIFFERENCE", "int8", 1), OLDER),
    "older-int16-scales": (Case("EXP", "int16", 6), OLDER),
    "older-operands-of-two-widths": (Case("PRELU", "int16", 0), OLDER),
}

EVERY_OPERATOR = [
    (Case(operator, dtype, 0), target_for(FAMILIES[(index + turn) % 3], index))
    for index, operator in enumerate(OPERATORS)
    for turn, dtype in enumerate(["int8", "int16"])
]


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    pairs = [*EVERY_OPERATOR, *CAUSES.values(), *((case, OLDER) for case in OLDER_HABITS.values())]
    return dict(zip(pairs, sweep(pairs, tmp_path_factory.mktemp("sweep") / "log"), strict=True))


def test_the_sweep_has_every_operator_that_vela_reports(tmp_path):
    with chdir(tmp_path):
        vela_command.main(["--supported-ops-report"])
    report = (tmp_path / "SUPPORTED_OPS.md").read_text()
    assert set(re.findall(r"^\| (\w+) \| .*tflite-generic", report, re.MULTILINE)) == set(OPERATORS)


def test_every_operator_is_exact_or_traced(findings):
    own = [findings[pair] for pair in EVERY_OPERATOR]
    assert [finding for finding in own if finding.standing == Standing.UNEXPLAINED] == []
    assert sum(finding.standing == Standing.EXACT for finding in own) > len(own) // 2


@pytest.mark.parametrize("habit", OLDER_HABITS)
def test_a_habit_of_the_older_compiler(findings, habit):
    assert findings[OLDER_HABITS[habit], OLDER].standing == Standing.EXACT


@pytest.mark.parametrize("cause", [cause.name for cause in known_causes()])
def test_a_known_cause_still_shows(findings, cause):
    assert findings[CAUSES[cause]].cause == cause


def test_a_simulator_that_rounds_wrongly_fails_the_sweep(tmp_path, monkeypatch, capsys):
    arguments = ["--operator=ADD", "--family=ethos-u85", "--seeds=1", f"--directory={tmp_path}"]
    assert main(arguments) == 0
    rounding = scaling._ROUNDING
    monkeypatch.setitem(rounding, "DOUBLE_SYMMETRIC", rounding["TRUNCATE_TO_LOWER"])
    assert main(arguments) == 1
    assert "ADD int16 seed 0 on ethos-u85-128: 1 step apart" in capsys.readouterr().out


def test_a_folder_of_published_files(tmp_path, client, capsys):
    def header(name, data):
        numbers = ", ".join(map(hex, data))
        (tmp_path / name).write_text(f"/* {{1}} */ const uint8_t data[] = {{ {numbers} }};")

    case = Case("SOFTMAX", "int8", 0)
    compiled, (x,), (y,) = vela.compile_tflite(case.model, U55), case.samples[0], on_micro(case)[0]
    (tmp_path / "plain.tflite").write_bytes(case.model)
    (tmp_path / "compiled.tflite").write_bytes(compiled)
    for prefix, output in (("right_", y), ("wrong_", y ^ np.int8(1))):
        header(f"{prefix}model.h", compiled)
        header(f"{prefix}input.h", x.tobytes())
        header(f"{prefix}output.h", output.tobytes())
    assert published.main([str(tmp_path)], client=client) == 1
    printed = capsys.readouterr().out
    assert "| compiled.tflite | its own | runs |" in printed
    assert "| right_model.h | its own | exact |" in printed
    assert printed.count("| plain.tflite | ethos-") == 3
    assert "5 of 6 are exact" in printed


def test_the_benchmark_of_streams_names_each_missed_goal():
    small = streams.Row("chain", U55, 10, 1, 1, 1, 100, exact=True)
    large = streams.Row("chain", U55, 100, 13, 10, 1, 1000, exact=False)
    slow = streams.Row(streams.KEYWORDS, U55, 10, 1, 1.1, 1, 100, exact=True)
    missed = "\n".join(streams.shortfalls([small, large, slow]))
    assert missed.count("\n") == 2
    for words in ("not give TFLite Micro's outputs", "13.0 times the first_s", "is slower than"):
        assert words in missed
    (row,) = streams.measure([streams.Subject("chain", U55, streams.chain(3))], repeats=1)
    assert row.exact
