from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from oprig_simulators import tosa
from oprig_simulators.tosa.dtypes import INT8
from tests.simulators.tosa.graphs import Builder
from tools.benchmarks.simulators import REFERENCE, Row, as_table, measure, runners, shortfalls
from tools.conformance.corpus import Corpus


def transpose(perms):
    builder = Builder()
    x = builder.input(INT8, (4, 4))
    builder.output(builder.apply("TRANSPOSE", [x], INT8, (4, 4), perms=perms))
    return builder.serialize()


def test_every_runner_is_timed_and_checked_against_the_reference_model(tmp_path):
    corpus = Corpus(tmp_path)
    by_name = runners(corpus, corpus.add_graph(transpose([1, 0]), None))
    by_name["wrong"] = partial(tosa.run, transpose([0, 1]))

    rows = measure(by_name, [np.arange(16, dtype=np.int8).reshape(4, 4)], size=4, repeats=1)

    assert {row.runner: row.exact for row in rows} == {
        REFERENCE: True,
        "tosa": True,
        "ethos-u55-128": True,
        "ethos-u85-128": True,
        "wrong": False,
    }
    for row in rows:
        assert row.speedup == pytest.approx(rows[0].cpu_s / row.cpu_s)
        assert row.peak_bytes > 10**7
        assert (row.warm is not None) == row.runner.startswith("ethos")
    assert as_table(rows).endswith("| no |\n")


SMALL = Row("tosa", 112, cpu_s=0.1, peak_bytes=10**8, speedup=2, exact=True)
GOAL = Row("tosa", 224, cpu_s=0.4, peak_bytes=10**9, speedup=5, exact=True)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"exact": False}, "does not give the reference model's outputs"),
        ({"speedup": 4.9}, "4.90 times as fast"),
        ({"runner": "ethos-u55-128", "speedup": 0.9}, "0.90 times as fast"),
        ({"warm": (4.9, 15)}, "4.90 times as fast on a first sample, not 5"),
        ({"warm": (5, 14.9)}, "14.90 times as fast on a later sample, not 15"),
        ({"peak_bytes": 2 * 10**9}, "takes 2.0 GB"),
        ({"cpu_s": 0.6}, "6.0 times the time for 4.0 times the pixels"),
    ],
)
def test_each_missed_goal_is_named(change, complaint):
    assert not list(shortfalls([GOAL, SMALL]))
    (missed,) = shortfalls([replace(GOAL, **change), SMALL])
    assert complaint in missed
