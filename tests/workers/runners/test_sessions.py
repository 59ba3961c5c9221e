"""A plug-in's program is loaded once, and starts afresh only where a sample needs that."""

import pytest

from oprig_workers.runners.registry import BUILT_IN, find_runners
from tests.workers import in_process

X = {"shape": [1, 4], "uniform": [0, 1]}
SAMPLES = {"inputs": [X | {"shape": [3, 1, 4]}]}
STATELESS = {"op": "abs", "inputs": [X], "samples": SAMPLES}
ACCUMULATOR = {
    "graph": [
        {"name": "sum", "op": "add", "args": ["$0", "$1"]},
        {"op": "copy_", "args": ["$1", "$sum"]},
    ],
    "outputs": ["$sum"],
    "inputs": [X, {"shape": [1, 4], "fill": 0, "constant": True, "role": "buffer"}],
    "samples": SAMPLES,
}
ORDERED = ACCUMULATOR | {"samples": SAMPLES | {"ordered": True}}
NUMPY = BUILT_IN["numpy"]


class PlugIn:
    def __init__(self):
        self.executes, self.calls = {"tosa": "tosa"}, []

    def missing(self, family):
        return None

    def objection(self, launch):
        return None


class WithSession(PlugIn):
    def open(self, launch):
        self.calls.append("open")
        self.session = NUMPY.open(launch)
        return self

    def run(self, batch):
        self.calls += ["run"] * len(batch)
        return self.session.run(batch)

    def reset(self):
        self.calls.append("reset")
        self.session.reset()

    def close(self):
        self.calls.append("close")


class WithStart(PlugIn):
    def start(self, launch):
        self.calls.append("start")
        session = NUMPY.open(launch)
        return lambda inputs: next(iter(session.run([inputs])))


class WithRun(PlugIn):
    def run(self, launch):
        self.calls.append("run")
        return next(iter(NUMPY.open(launch).run([launch.inputs])))


def result_on(plug_in, job, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "acme.kit", plug_in)
    monkeypatch.setattr(in_process, "runners", find_runners)
    return in_process.result_of(job | {"target": "TOSA-1.0+FP", "runner": "acme.kit"})


@pytest.mark.parametrize(
    ("kind", "job", "calls"),
    [
        (WithSession, STATELESS, ["open", "run", "run", "run", "close"]),
        (WithSession, ACCUMULATOR, ["open", *["reset", "run"] * 3, "close"]),
        (WithSession, ORDERED, ["open", "run", "run", "run", "close"]),
        (WithStart, STATELESS, ["start"]),
        (WithStart, ACCUMULATOR, ["start"] * 3),
        (WithStart, ORDERED, ["start"]),
        (WithRun, ACCUMULATOR, ["run"] * 3),
    ],
)
def test_what_a_plug_in_is_asked_to_do(kind, job, calls, monkeypatch):
    plug_in = kind()
    result = result_on(plug_in, job, monkeypatch)
    assert (result.verdict, result.samples.count, plug_in.calls) == ("pass", 3, calls)


def test_one_that_loads_for_each_sample_cannot_take_a_stream(monkeypatch):
    result = result_on(WithRun(), ORDERED, monkeypatch)
    assert (result.verdict, result.cause) == ("error", "no_runner")
