"""Break a lab at random under load, and check that each accepted job ends with exactly one result.

    python -m tools.sweeps.chaos --faults 1000 --seed 0

Redis, PostgreSQL, two API processes and the workers are real; the workers' toolchain is the
stand-in. The work is done in rounds, each with a fresh lab, and a repeat skips finished rounds.
"""

import argparse
import json
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
from redis import Redis, RedisError

from oprig import Client, JobRecord
from oprig_service.dispatcher import MOST_ATTEMPTS
from tools.lab.processes import PATIENCE_S, Lab, Process, new_database

LEASE_S = 5
WORKERS = 4
MOST_OUTSTANDING = 6
# Faults overlap, but a lab that is down altogether has nothing more to show.
MOST_AT_A_STANDSTILL = 4
JOB = {"op": "neg", "inputs": [[1]], "target": "portable"}


class Round:
    def __init__(self, lab: Lab, seed: str) -> None:
        self.rng = random.Random(seed)
        self.seed = seed
        self.redis, self.postgresql = lab.redis(), lab.postgresql()
        self.database = new_database(self.postgresql)
        shared = {"OPRIG_REDIS": self.redis.url, "OPRIG_DATABASE": self.database}
        self.apis = [lab.api(f"--lease-s={LEASE_S}", **shared) for _ in range(2)]
        self.workers = [
            lab.worker(self.apis[n % 2], OPRIG_REDIS=self.redis.url) for n in range(WORKERS)
        ]
        self.clients = [lab.enter_context(Client(a.url, retry_s=PATIENCE_S)) for a in self.apis]
        self.back_at: dict[Process, float] = {}
        self.first_seen: dict[str, JobRecord] = {}
        self.cancelled: set[str] = set()
        self.calm = threading.Event()

    def load(self, number: int) -> None:
        """One user: submits runs and single jobs, cancels a few, and notes each ending."""
        rng, client = random.Random(f"{self.seed}/{number}"), self.clients[number % 2]
        while not self.calm.is_set():
            jobs = [
                JOB | {"labels": {"sleep": f"{rng.random():.2f}"}} for _ in range(rng.randint(1, 4))
            ]
            records = client.submit_run(jobs).jobs if jobs[1:] else [client.submit(jobs[0])]
            if rng.random() < 0.1:
                self.cancelled.add(records[0].id)
                client.cancel(records[0])
            for record in records:
                self.first_seen[record.id] = client.wait(record, timeout_s=PATIENCE_S)

    def inflict(self) -> str | None:
        """Try one fault, and give its name if its victim was there to take it."""
        rng, worker, api = self.rng, self.rng.choice(self.workers), self.rng.choice(self.apis)
        pause = rng.choice([0.2, 0.5, 1.0, LEASE_S + 2])
        faults: dict[str, tuple[int, Callable[[], bool]]] = {
            "worker killed": (5, lambda: self._down(worker, 0)),
            "toolchain killed": (5, lambda: self._kill_child(worker)),
            "worker frozen": (4, lambda: self._down(worker, pause, freeze=True)),
            "Redis killed": (3, lambda: self._down(self.redis, min(pause, 2))),
            "Redis flushed": (3, self._flush),
            "API killed": (1, lambda: self._down(api, 0)),
            "API frozen": (1, lambda: self._down(api, pause, freeze=True)),
            "database killed": (1, lambda: self._down(self.postgresql, 0.2)),
        }
        (name,) = rng.choices(list(faults), [weight for weight, _ in faults.values()])
        return name if faults[name][1]() else None

    def revive(self, moment: float) -> None:
        for process in [process for process, due in self.back_at.items() if due <= moment]:
            del self.back_at[process]
            process.popen.send_signal(signal.SIGCONT)
        # An API process that starts while the database is down gives up, as it should.
        for process in (self.redis, self.postgresql, *self.apis, *self.workers):
            if process not in self.back_at and process.popen.poll() is not None:
                process.start()

    def violations(self) -> list[str]:
        with psycopg.connect(self.database) as connection:
            stored = {row[0] for row in connection.execute("SELECT id FROM jobs")}
        found = [f"{job} was never accepted, or is lost" for job in stored ^ self.first_seen.keys()]
        for job_id in stored & self.first_seen.keys():
            record = self.clients[0].get(job_id)
            if record != self.first_seen[job_id] or not self._is_sound(record):
                found.append(record.model_dump_json())
        return found

    def _is_sound(self, record: JobRecord) -> bool:
        outcomes = Counter(attempt.outcome for attempt in record.attempts)
        if outcomes[None] or record.result is None:
            return record.id in self.cancelled and not (outcomes[None] or outcomes["reported"])
        if record.result.verdict != "pass":
            gave_up = (outcomes["lab"], outcomes["reported"]) == (MOST_ATTEMPTS, 0)
            return record.result.cause == "lab" and gave_up
        # The result and its log must be from one and the same attempt.
        nonce = self.clients[0].artifact(record, "log.txt").decode()
        once = outcomes["reported"] == 1 and record.attempts[-1].outcome == "reported"
        return once and record.result.message == f"stand-in {nonce}"

    def _down(self, process: Process, seconds: float, *, freeze: bool = False) -> bool:
        if process in self.back_at or process.popen.poll() is not None:
            return False
        if freeze:
            process.popen.send_signal(signal.SIGSTOP)
        else:
            process.kill()
        self.back_at[process] = time.monotonic() + seconds
        return True

    def _kill_child(self, worker: Process) -> bool:
        with suppress(psutil.Error, IndexError):
            psutil.Process(worker.popen.pid).children()[0].kill()
            return True
        return False

    def _flush(self) -> bool:
        with suppress(RedisError):
            return self.redis not in self.back_at and bool(
                Redis.from_url(self.redis.url).flushall()
            )
        return False


def play(folder: Path, seed: str, faults: int, gap_s: float) -> dict[str, Counter[str]]:
    inflicted: Counter[str] = Counter()
    with Lab(folder) as lab, ThreadPoolExecutor(MOST_OUTSTANDING) as pool:
        game = Round(lab, seed)
        users = [pool.submit(game.load, number) for number in range(MOST_OUTSTANDING)]
        ended = allowed = 0
        while not all(user.done() for user in users):
            time.sleep(gap_s)
            game.revive(time.monotonic())
            if len(game.first_seen) > ended:
                ended, allowed = len(game.first_seen), inflicted.total() + MOST_AT_A_STANDSTILL
            if inflicted.total() == faults:
                game.calm.set()
            elif inflicted.total() < allowed:
                inflicted.update(filter(None, [game.inflict()]))
        for user in users:
            user.result()
        game.revive(float("inf"))
        records = game.first_seen.values()
        return {
            "faults": inflicted,
            "jobs": Counter(r.result.cause or "pass" if r.result else r.state for r in records),
            "attempts": Counter(str(a.outcome) for r in records for a in r.attempts),
            "violations": Counter(game.violations()),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--round", type=int, default=100, help="faults in a round")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gap", type=float, default=0.7, help="seconds between faults")
    parser.add_argument("--directory", type=Path, default=Path("build/chaos"))
    arguments = parser.parse_args()
    totals: dict[str, Counter[str]] = {}
    for start in range(0, arguments.faults, arguments.round):
        size = min(arguments.round, arguments.faults - start)
        seed = f"{arguments.seed}-{start}-{size}"
        kept = arguments.directory.resolve() / f"{seed}.json"
        if not kept.exists():
            kept.write_text(json.dumps(play(kept.with_suffix(""), seed, size, arguments.gap)))
        print(seed, kept.read_text(), flush=True)
        for name, counts in json.loads(kept.read_text()).items():
            totals.setdefault(name, Counter()).update(counts)
    for name, counts in totals.items():
        print(f"{name}: {counts.total()} {dict(counts.most_common())}")
    return 1 if totals["violations"] else 0


if __name__ == "__main__":
    sys.exit(main())
