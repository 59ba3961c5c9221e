"""A data set is spread over idle workers, and its result is that of one worker."""

import random
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

from oprig import InvalidRequest
from oprig_workers.messages.shares import ShareBox
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import sharing
from tests.jobs import NEG_OF_RELU, normal, op

COUNT, SAMPLE_S = 600, 0.02


class Lab:
    """Stands in for a worker's samples, its clock and helpers that are late, or fail, by chance."""

    def __init__(self, folder, seed, bad=None):
        self.random, self.bad, self.box = random.Random(seed), bad, ShareBox(folder)
        self.eagerness = self.random.choice([0, 0.05, 0.5, 1])
        self.failing = self.random.choice([0, 0, 0.1])
        self.now, self.offered, self.run_here = 0.0, {}, []
        self.session = SimpleNamespace(reset=lambda: None)
        self.box.tell_helpers(self.random.randint(1, 4))

    def offer(self, stops):
        self.offered = stops

    def run_batch(self, start, stop, *, judged):
        for at, end in self.offered.items():
            if self.random.random() < self.eagerness:
                fails = self.bad in range(at, end) or self.random.random() < self.failing
                self.box.put(at, b"" if fails else str(end).encode())
        numbers = range(start, min(start + self.random.randint(1, 20), stop))
        self.now += SAMPLE_S * len(numbers)
        self.run_here += numbers
        if self.bad in numbers:
            if self.bad > start:
                yield samples(start, self.bad)
            raise Stop("run", "it faults")
        yield samples(start, numbers.stop)

    def batches(self, monkeypatch):
        monkeypatch.setattr(sharing, "time", SimpleNamespace(monotonic=lambda: self.now))
        shared = sharing.SharedSamples(
            self, COUNT, self.box, self.offer, lambda start, packed: samples(start, int(packed))
        )
        return shared.batches()


def samples(start, stop):
    return [SimpleNamespace(number=number, weight=2**18) for number in range(start, stop)]


@pytest.mark.parametrize("seed", range(40))
def test_each_sample_comes_once_and_in_order(monkeypatch, tmp_path, seed):
    lab = Lab(tmp_path, seed)
    assert [one.number for batch in lab.batches(monkeypatch) for one in batch] == [*range(COUNT)]
    assert len(set(lab.run_here)) == len(lab.run_here)
    if lab.eagerness == 1 and not lab.failing:
        assert len(lab.run_here) < COUNT / 2


@pytest.mark.parametrize("seed", range(40))
def test_every_sample_before_a_fault_is_judged_first(monkeypatch, tmp_path, seed):
    lab, seen = Lab(tmp_path, seed, bad=random.Random(seed).randrange(COUNT)), []
    with suppress(Stop):
        for batch in lab.batches(monkeypatch):
            seen += [one.number for one in batch]
    assert seen == [*range(lab.bad)]


def test_two_workers_give_the_result_of_one(service, client):
    """ExecuTorch's fault shows only where a value is positive, which few of these are."""
    many = {"inputs": [{"shape": [4000, 4], "normal": [-2.5, 1]}]}
    job = NEG_OF_RELU | {
        "layers": True,
        "diagnose": False,
        "quantize": {"calibration": [NEG_OF_RELU["inputs"]]},
    }
    alone, shared = (
        client.wait(client.submit(job | {"samples": many | {"ordered": ordered}})).result
        for ordered in (True, False)
    )
    assert "other_workers" in shared.timings
    assert "other_workers" not in alone.timings
    assert 0 < shared.samples.failed < 400
    unlike = {"timings": True, "cached": True, "artifacts": {"log.txt", "first_samples.npz"}}
    assert shared.model_dump(exclude=unlike) == alone.model_dump(exclude=unlike)
    latest = httpx.get(f"{service.url}/v1/jobs", params={"limit": 2}).json()["jobs"]
    assert [one["id"][:4] for one in latest] == ["job-"] * 2


def test_only_a_worker_can_ask_for_a_share(idle_service):
    share = {"of": "job", "program": "0" * 64, "start": 0, "stop": 1}
    with pytest.raises(InvalidRequest, match="only a worker can share"):
        idle_service.client.submit(op("abs", normal(2), share=share))
