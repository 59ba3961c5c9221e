"""The store and the dispatcher's rules, on both databases."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from oprig import Conflict, Forbidden, Job, NotFound, Result, Run, ServiceError
from oprig.job.limits import Limits
from oprig.protocol.assignment import Registration
from oprig.protocol.records import Offer
from oprig_service.dispatcher import Dispatcher
from oprig_service.store import database, job_states, records, tables
from oprig_service.store.blobs import BlobStore
from oprig_service.store.job_states import OpenAttempt
from oprig_service.store.live_workers import Identity
from oprig_service.store.queue_order import JOBS_PER_TURN
from oprig_service.store.retention import prune
from oprig_service.store.submissions import NewJob, Receipt
from tests.jobs import COSH
from tests.serving import outcome

PASS = Result(verdict="pass")
LAB = Result(verdict="error", cause="lab", message="a tool\x00broke")
NUMPY = Offer(family="ethos-u", runner="numpy", executes="command_stream")
FVP = Offer(
    family="ethos-u",
    runner="fvp",
    executes="firmware",
    configurations=["ethos-u55-128/Shared_Sram"],
)


def opened(url):
    return closing(database.Database(database.database_url(url, None)))


class Bench:
    def __init__(self, store):
        self.store = store
        self.dispatcher = Dispatcher(store, Limits())

    def worker(self, name, *offers):
        who = Identity(name, f"key of {name}", local=False)
        self.dispatcher.register(who, Registration(pid=1, offers=offers or [NUMPY], versions={}))
        return who

    def submit(self, name="", caller="someone", receipt=None, **fields):
        job = NewJob.of(Job.parse(COSH | {"name": name or "job"} | fields))
        return self.dispatcher.submit([job], None, caller, receipt)

    def submit_run(self, name, size, **fields):
        jobs = [NewJob.of(Job.parse(COSH | {"name": f"{name}{n}"} | fields)) for n in range(size)]
        return self.dispatcher.submit(jobs, Run(name=name, jobs=[COSH]), "someone", None)

    def claim(self, who):
        taken = self.dispatcher.claim(who)
        return taken and OpenAttempt(taken.job_id, taken.attempt, who.id)

    def drain(self, who, most=1000, result=PASS):
        names = []
        while len(names) < most and (attempt := self.claim(who)):
            self.dispatcher.report(who, attempt, result)
            names.append(self.job(attempt.job_id).name)
        return names

    def job(self, job_id):
        with self.store.read() as sql:
            return records.job_record(sql, job_id)

    def run(self, run_id):
        with self.store.read() as sql:
            return records.whole_run(sql, run_id)


@pytest.fixture
def bench(database_url):
    with opened(database_url) as store:
        yield Bench(store)


def test_the_migrations_give_the_schema(bench):
    with bench.store.read() as sql:
        assert compare_metadata(MigrationContext.configure(sql), tables.metadata) == []


def test_a_database_from_a_newer_release_is_refused(bench, database_url):
    with bench.store.write() as sql:
        sql.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(ServiceError, match="newer oprig"):
        opened(database_url)


def test_any_text_is_kept_and_found(bench):
    name = "\x00\\0'\"%" + "".join(chr(0x1F300 + n * 7919 % 1000) for n in range(990))
    job_id = bench.submit(name, labels={name: name})
    assert (bench.job(job_id).name, bench.job(job_id).labels) == (name, {name: name})
    with bench.store.read() as sql:
        page = records.job_page(sql, {"name_key": tables.key_of(name)}, [(name, name)], None, 5)
        assert [job.id for job in page.jobs] == [job_id]
        with pytest.raises(NotFound):
            records.job_record(sql, name)


@pytest.mark.parametrize(
    ("broad", "found"),
    [
        ({"target": "ethos-u55-128", "scheme": "int8", "state": "queued"}, 1),
        ({"target": "ethos-u85-128"}, 1),
        ({"state": "queued"}, 2),
        ({"verdict": "pass"}, 0),
    ],
)
def test_a_name_is_found_under_a_broad_filter(bench, broad, found):
    for name, target in [("a", "ethos-u55"), ("a", "ethos-u85"), ("b", "ethos-u55")]:
        bench.submit(name, target=target)
    with bench.store.read() as sql:
        page = records.job_page(sql, {"name_key": tables.key_of("a")} | broad, [], None, 5)
    assert [job.name for job in page.jobs] == ["a"] * found


def test_jobs_go_by_priority_and_then_in_order(bench):
    bench.submit("low", priority="low")
    bench.submit_run("a", 2)
    bench.submit("b", target="u85")
    bench.submit("high", priority="high")
    assert bench.drain(bench.worker("w")) == ["high", "a0", "a1", "b", "low"]


def test_a_huge_run_delays_a_newcomer_by_one_turn_at_most(bench):
    who = bench.worker("w")
    bench.submit_run("huge", 500)
    for number in range(3 * JOBS_PER_TURN):
        bench.submit(f"flood{number}", caller="another")
    bench.drain(who, 20)
    bench.submit("single", caller="a third")
    assert "single" in bench.drain(who, 2 * JOBS_PER_TURN + 1)


def test_a_job_goes_to_the_most_faithful_runner_that_has_its_board(bench):
    plain, board = bench.worker("plain"), bench.worker("board", NUMPY, FVP)
    bench.submit("stock")
    bench.submit("larger", target="u55-256")
    bench.submit("asks for numpy", runner="numpy")
    unmet = bench.submit("no such board", runner="fvp", target="u85")
    assert bench.drain(plain) == ["larger", "asks for numpy"]
    assert bench.drain(board) == ["stock"]
    assert "not for ethos-u85-128/Dedicated_Sram_384KB" in bench.job(unmet).waiting


def test_only_a_fault_of_the_lab_is_retried_and_only_twice(bench):
    who, job_id = bench.worker("w"), bench.submit()
    bench.claim(who)
    bench.dispatcher.leave(who)
    assert bench.drain(bench.worker("w2"), result=LAB) == ["job"] * 3
    record = bench.job(job_id)
    assert outcome(record) == "error/lab"
    assert [attempt.outcome for attempt in record.attempts] == ["interrupted", "lab", "lab", "lab"]
    bench.submit()
    assert bench.drain(bench.worker("w2"), result=Result(verdict="error", cause="internal")) == [
        "job"
    ]


def test_a_report_counts_only_from_the_attempts_own_worker_and_only_once(bench):
    first, second, job_id = bench.worker("first"), bench.worker("second"), bench.submit()
    attempt = bench.claim(first)
    assert bench.claim(first) == attempt
    with pytest.raises(Conflict):
        bench.dispatcher.report(second, attempt._replace(worker="second"), PASS)
    with pytest.raises(Forbidden):
        bench.dispatcher.report(Identity("first", "a guess", local=False), attempt, PASS)
    bench.dispatcher.report(first, attempt, PASS)
    with pytest.raises(Conflict):
        bench.dispatcher.report(first, attempt, LAB)
    assert outcome(bench.job(job_id)) == "pass"


def test_a_cancelled_run_keeps_what_was_done(bench):
    who, run_id = bench.worker("w"), bench.submit_run("r", 3)
    bench.drain(who, 1)
    attempt = bench.claim(who)
    bench.dispatcher.cancel(run_id, job_states.cancel_run)
    with pytest.raises(Conflict):
        bench.dispatcher.report(who, attempt, PASS)
    run = bench.run(run_id)
    assert [outcome(job) for job in run.jobs] == ["pass", "cancelled", "cancelled"]
    assert (run.state, run.counts["pass"], run.states["cancelled"]) == ("cancelled", 1, 2)


def test_two_processes_never_give_out_one_job_twice(bench, database_url):
    run_id = bench.submit_run("r", 40)
    with opened(database_url) as store, ThreadPoolExecutor(4) as pool:
        benches = [bench, Bench(store)] * 2
        keyed = pool.map(lambda b: b.submit("keyed", receipt=Receipt("key", "same")), benches)
        assert len(set(keyed)) == 1
        done = pool.map(lambda n: benches[n].drain(benches[n].worker(f"w{n}")), range(4))
        assert sum(map(len, done)) == 41
    assert {len(job.attempts) for job in bench.run(run_id).jobs} == {1}


def test_pruning_takes_old_runs_and_the_blobs_that_only_they_used(bench, tmp_path):
    blobs, who = BlobStore(tmp_path / "blobs"), bench.worker("w")

    def blob(content, *, old=True):
        digest = hashlib.sha256(content).hexdigest()
        with blobs.receive(digest) as write:
            write(content)
        if old:
            os.utime(blobs.find(digest), (0, 0))
        return digest

    def result(*digests):
        return Result(verdict="pass", artifacts=dict(zip("ab", digests, strict=False)))

    gone, shared, fresh, given = blob(b"a"), blob(b"b"), blob(b"c", old=False), blob(b"1234")
    old_run, old_job = bench.submit_run("old", 2, labels={"a": "b"}), bench.submit()
    bench.drain(who, result=result(gone, shared))
    with bench.store.write() as sql:
        for table in (tables.jobs, tables.runs):
            sql.execute(update(table).values(finished_at=tables.now() - timedelta(days=3)))
    new_run = bench.submit_run("new", 1)
    bench.drain(who, result=result(shared))
    queued = bench.submit(inputs=[{"shape": [1], "blob": given}])

    assert prune(bench.store, blobs, 2) == {"runs": 1, "jobs": 3, "blobs": 1}
    assert (bench.run(new_run).total, bench.job(queued).state) == (1, "queued")
    assert all(blobs.find(digest) for digest in (shared, fresh, given))
    for look in (lambda: bench.run(old_run), lambda: bench.job(old_job), lambda: blobs.find(gone)):
        with pytest.raises(NotFound):
            look()


def test_a_worker_hands_in_one_job_and_gets_the_next_even_if_it_asks_twice(bench):
    who, (first, second) = bench.worker("w"), (bench.submit(name) for name in "ab")
    attempt = bench.claim(who)
    answers = [bench.dispatcher.exchange(who, attempt, PASS, stay=False) for _ in range(2)]
    given = [(answer.assignment.job_id, answer.assignment.attempt) for answer in answers]
    assert given == [(second, 1)] * 2
    assert [answer.refusal is None for answer in answers] == [True, False]
    assert [outcome(bench.job(job_id)) for job_id in (first, second)] == ["pass", "running"]


def test_a_cancelled_jobs_result_is_refused_and_the_next_job_given(bench):
    who, (first, second) = bench.worker("w"), (bench.submit(name) for name in "ab")
    attempt = bench.claim(who)
    bench.dispatcher.cancel(first, job_states.cancel_job)
    answer = bench.dispatcher.exchange(who, attempt, PASS, stay=False)
    assert (answer.assignment.job_id, outcome(bench.job(first))) == (second, "cancelled")
    assert "does not hold" in answer.refusal
