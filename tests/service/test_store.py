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


class StoreDriver:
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
def driver(database_url):
    with opened(database_url) as store:
        yield StoreDriver(store)


def test_the_migrations_give_the_schema(driver):
    with driver.store.read() as sql:
        assert compare_metadata(MigrationContext.configure(sql), tables.metadata) == []


def test_a_database_from_a_newer_release_is_refused(driver, database_url):
    with driver.store.write() as sql:
        sql.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(ServiceError, match="newer oprig"):
        opened(database_url)


def test_any_text_is_kept_and_found(driver):
    name = "\x00\\0'\"%" + "".join(chr(0x1F300 + n * 7919 % 1000) for n in range(990))
    job_id = driver.submit(name, labels={name: name})
    assert (driver.job(job_id).name, driver.job(job_id).labels) == (name, {name: name})
    with driver.store.read() as sql:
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
def test_a_name_is_found_under_a_broad_filter(driver, broad, found):
    for name, target in [("a", "ethos-u55"), ("a", "ethos-u85"), ("b", "ethos-u55")]:
        driver.submit(name, target=target)
    with driver.store.read() as sql:
        page = records.job_page(sql, {"name_key": tables.key_of("a")} | broad, [], None, 5)
    assert [job.name for job in page.jobs] == ["a"] * found


def test_jobs_go_by_priority_and_then_in_order(driver):
    driver.submit("low", priority="low")
    driver.submit_run("a", 2)
    driver.submit("b", target="u85")
    driver.submit("high", priority="high")
    assert driver.drain(driver.worker("w")) == ["high", "a0", "a1", "b", "low"]


def test_a_huge_run_delays_a_newcomer_by_one_turn_at_most(driver):
    who = driver.worker("w")
    driver.submit_run("huge", 500)
    for number in range(3 * JOBS_PER_TURN):
        driver.submit(f"flood{number}", caller="another")
    driver.drain(who, 20)
    driver.submit("single", caller="a third")
    assert "single" in driver.drain(who, 2 * JOBS_PER_TURN + 1)


def test_a_job_goes_to_the_most_faithful_runner_that_has_its_board(driver):
    plain, board = driver.worker("plain"), driver.worker("board", NUMPY, FVP)
    driver.submit("stock")
    driver.submit("larger", target="u55-256")
    driver.submit("asks for numpy", runner="numpy")
    unmet = driver.submit("no such board", runner="fvp", target="u85")
    assert driver.drain(plain) == ["larger", "asks for numpy"]
    assert driver.drain(board) == ["stock"]
    assert "not for ethos-u85-128/Dedicated_Sram_384KB" in driver.job(unmet).waiting


def test_only_a_fault_of_the_lab_is_retried_and_only_twice(driver):
    who, job_id = driver.worker("w"), driver.submit()
    driver.claim(who)
    driver.dispatcher.leave(who)
    assert driver.drain(driver.worker("w2"), result=LAB) == ["job"] * 3
    record = driver.job(job_id)
    assert outcome(record) == "error/lab"
    assert [attempt.outcome for attempt in record.attempts] == ["interrupted", "lab", "lab", "lab"]
    driver.submit()
    assert driver.drain(driver.worker("w2"), result=Result(verdict="error", cause="internal")) == [
        "job"
    ]


def test_a_report_counts_only_from_the_attempts_own_worker_and_only_once(driver):
    first, second, job_id = driver.worker("first"), driver.worker("second"), driver.submit()
    attempt = driver.claim(first)
    assert driver.claim(first) == attempt
    with pytest.raises(Conflict):
        driver.dispatcher.report(second, attempt._replace(worker="second"), PASS)
    with pytest.raises(Forbidden):
        driver.dispatcher.report(Identity("first", "a guess", local=False), attempt, PASS)
    driver.dispatcher.report(first, attempt, PASS)
    with pytest.raises(Conflict):
        driver.dispatcher.report(first, attempt, LAB)
    assert outcome(driver.job(job_id)) == "pass"


def test_a_cancelled_run_keeps_what_was_done(driver):
    who, run_id = driver.worker("w"), driver.submit_run("r", 3)
    driver.drain(who, 1)
    attempt = driver.claim(who)
    driver.dispatcher.cancel(run_id, job_states.cancel_run)
    with pytest.raises(Conflict):
        driver.dispatcher.report(who, attempt, PASS)
    run = driver.run(run_id)
    assert [outcome(job) for job in run.jobs] == ["pass", "cancelled", "cancelled"]
    assert (run.state, run.counts["pass"], run.states["cancelled"]) == ("cancelled", 1, 2)


def test_two_processes_never_give_out_one_job_twice(driver, database_url):
    run_id = driver.submit_run("r", 40)
    with opened(database_url) as store, ThreadPoolExecutor(4) as pool:
        benches = [driver, StoreDriver(store)] * 2
        keyed = pool.map(lambda b: b.submit("keyed", receipt=Receipt("key", "same")), benches)
        assert len(set(keyed)) == 1
        done = pool.map(lambda n: benches[n].drain(benches[n].worker(f"w{n}")), range(4))
        assert sum(map(len, done)) == 41
    assert {len(job.attempts) for job in driver.run(run_id).jobs} == {1}


def test_pruning_takes_old_runs_and_the_blobs_that_only_they_used(driver, tmp_path):
    blobs, who = BlobStore(tmp_path / "blobs"), driver.worker("w")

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
    old_run, old_job = driver.submit_run("old", 2, labels={"a": "b"}), driver.submit()
    driver.drain(who, result=result(gone, shared))
    with driver.store.write() as sql:
        for table in (tables.jobs, tables.runs):
            sql.execute(update(table).values(finished_at=tables.now() - timedelta(days=3)))
    new_run = driver.submit_run("new", 1)
    driver.drain(who, result=result(shared))
    queued = driver.submit(inputs=[{"shape": [1], "blob": given}])

    assert prune(driver.store, blobs, 2) == {"runs": 1, "jobs": 3, "blobs": 1}
    assert (driver.run(new_run).total, driver.job(queued).state) == (1, "queued")
    assert all(blobs.find(digest) for digest in (shared, fresh, given))
    for look in (
        lambda: driver.run(old_run),
        lambda: driver.job(old_job),
        lambda: blobs.find(gone),
    ):
        with pytest.raises(NotFound):
            look()


def test_a_worker_hands_in_one_job_and_gets_the_next_even_if_it_asks_twice(driver):
    who, (first, second) = driver.worker("w"), (driver.submit(name) for name in "ab")
    attempt = driver.claim(who)
    answers = [driver.dispatcher.exchange(who, attempt, PASS, stay=False) for _ in range(2)]
    given = [(answer.assignment.job_id, answer.assignment.attempt) for answer in answers]
    assert given == [(second, 1)] * 2
    assert [answer.refusal is None for answer in answers] == [True, False]
    assert [outcome(driver.job(job_id)) for job_id in (first, second)] == ["pass", "running"]


def test_a_cancelled_jobs_result_is_refused_and_the_next_job_given(driver):
    who, (first, second) = driver.worker("w"), (driver.submit(name) for name in "ab")
    attempt = driver.claim(who)
    driver.dispatcher.cancel(first, job_states.cancel_job)
    answer = driver.dispatcher.exchange(who, attempt, PASS, stay=False)
    assert (answer.assignment.job_id, outcome(driver.job(first))) == (second, "cancelled")
    assert "does not hold" in answer.refusal
