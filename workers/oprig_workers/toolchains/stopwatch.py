"""Times a job, without the time for which the lab kept it from running."""

import time

LOOK_S = 0.1
# If a look took this long, the watcher was not running itself.
LONGEST_LOOK_S = 0.5


class Stopwatch:
    def __init__(self) -> None:
        self.ran_s = 0.0
        self.paused_s = 0.0
        self.stopped_s = 0.0
        """The watched process has been stopped for this long, if it is now."""
        self._last = time.monotonic()

    def look(self, *, stopped: bool) -> None:
        moment = time.monotonic()
        passed_s, self._last = moment - self._last, moment
        watched_s = passed_s if passed_s < LONGEST_LOOK_S else LOOK_S
        ran_s = 0 if stopped else watched_s
        self.ran_s += ran_s
        self.paused_s += passed_s - ran_s
        self.stopped_s = self.stopped_s + watched_s if stopped else 0
