"""Spreads an unordered data set over idle workers. Its own worker judges every sample, in order.

That worker never waits. It runs later samples while a share is out, and takes back what is late.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from oprig_workers.messages.shares import ShareBox
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.sample_source import Batch, SampleSource

# With less than this left to do, another worker would only have loaded the job.
WORTH_S = 1.0
# A share is a small part of what is left, so that the workers end together.
SHORTEST_S, LONGEST_S, ROUNDS = 0.25, 3.0, 4
MOST_BYTES = 2**23
# A helper has one share running, one done but not yet fetched, and one queued.
EACH_HELPER = 3
MOST_HELPERS = 8
# A share is taken back once the samples that wait for it come to either of these.
MOST_WAITING_S, MOST_WAITING_BYTES = 20, 2**26


@dataclass
class SharedSamples:
    source: SampleSource
    count: int
    box: ShareBox
    offer: Callable[[dict[int, int]], None]
    """This is told which shares are wanted now."""
    unpack: Callable[[int, bytes], Batch]
    _untouched: int = 0
    """No sample from this one on has been run or offered."""
    _offered: dict[int, int] = field(default_factory=dict)
    _taken_back: dict[int, int] = field(default_factory=dict)
    _ready: dict[int, Batch] = field(default_factory=dict)
    _has_failed: bool = False
    _batch: Batch = field(default_factory=list)
    _batch_s: float = 0.0

    def batches(self) -> Iterator[Batch]:
        done = 0
        while done < self.count:
            self._fetch()
            self._offer_more()
            if done in self._ready:
                batches: Iterator[Batch] = iter([self._ready.pop(done)])
            elif (start := self._choose(done)) == done:
                batches = self._run(start, judged=done)
            else:
                self._run_ahead(start, judged=done)
                continue
            for batch in batches:
                done += len(batch)
                yield batch

    def _fetch(self) -> None:
        for start in list(self._offered):
            if packed := self.box.take(start):
                self._ready[start] = self.unpack(start, packed)
                del self._offered[start]
            elif packed is not None:
                # If a sample is at fault, this worker will meet it, and say what is wrong.
                self._has_failed = True

    def _offer_more(self) -> None:
        if self._untouched == 1 and self.count * self._batch_s > WORTH_S:
            # The supervisor then asks who could help.
            self.offer({})
        # The first sample also plans the program, so it says little of the others' time.
        if self._has_failed or self._untouched < 2:
            return
        sample_s = self._batch_s / len(self._batch)
        helpers = min(self.box.helpers, MOST_HELPERS)
        while (left_s := (self.count - self._untouched) * sample_s) > WORTH_S or self._offered:
            seconds = min(
                max(left_s / ROUNDS / (helpers + 1), SHORTEST_S, self._batch_s), LONGEST_S
            )
            fitting = MOST_BYTES // self._batch[-1].weight
            size = min(max(round(seconds / sample_s), 1), fitting)
            # This worker keeps at least as much for itself as it gives away.
            stop = self._untouched + size
            is_left = size and stop + size <= self.count
            if not is_left or len(self._offered) >= EACH_HELPER * helpers:
                self.offer(dict(self._offered))
                return
            self._offered[self._untouched], self._untouched = stop, stop

    def _choose(self, done: int) -> int:
        """Returns the sample that this worker goes on with."""
        if done in self._offered and (self._has_failed or self._is_far_ahead()):
            self._take_back(done)
        elif self._offered and not self._taken_back and self._untouched == self.count:
            # The last share is the likeliest not to have begun.
            self._take_back(max(self._offered))
        return min(self._taken_back, default=self._untouched)

    def _is_far_ahead(self) -> bool:
        waiting = sum(map(len, self._ready.values()))
        seconds = waiting * self._batch_s / len(self._batch)
        return seconds > MOST_WAITING_S or waiting * self._batch[-1].weight > MOST_WAITING_BYTES

    def _take_back(self, start: int) -> None:
        self._taken_back[start] = self._offered.pop(start)
        self.offer({} if self._has_failed else dict(self._offered))

    def _run(self, start: int, *, judged: int) -> Iterator[Batch]:
        stop, began = self._taken_back.get(start, self.count), time.monotonic()
        for batch in self.source.run_batch(start, stop, judged=judged):
            self._batch, self._batch_s = batch, max(time.monotonic() - began, 1e-6)
            yield batch
        end = start + len(self._batch)
        if self._taken_back.pop(start, None) is None:
            self._untouched = end
        elif end < stop:
            self._taken_back[end] = stop

    def _run_ahead(self, start: int, *, judged: int) -> None:
        try:
            (self._ready[start],) = list(self._run(start, judged=judged))
        except Stop:
            # The samples before it are judged first, as they would be by one worker.
            self._has_failed = True
            self.source.session.reset()
