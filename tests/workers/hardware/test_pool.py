"""How a worker offers its boards, holds them, and takes them out of service."""

import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from oprig import Job
from oprig.job.known import KNOWN_JOB
from oprig.protocol.findings import Finding
from oprig.protocol.records import Offer
from oprig.rules.need import Need
from oprig.rules.verdict import conclude
from oprig_workers.hardware.description import NO_BOARD
from oprig_workers.hardware.errors import BoardError
from oprig_workers.supervision import boards
from tests.serving import until
from tests.workers.hardware.bench import DONE, Bench, simulate

JOB = Job.parse(KNOWN_JOB | {"target": "ethos-u55", "runner": "board"})
OFFER = Offer(family="ethos-u", runner="board", executes="silicon", reason=NO_BOARD)
HOLDER = """
import math, sys
from oprig_workers.hardware.connection import Connection, lock_for
from oprig_workers.hardware.description import Address
address = Address(url=sys.argv[1], baud=9600)
with lock_for(address):
    held = Connection(address, math.inf).open()
    print(flush=True)
    input()
"""


@pytest.fixture
def pool_of(monkeypatch):
    def make(*benches):
        monkeypatch.setenv("OPRIG_BOARD", ", ".join(bench.url for bench in benches))
        pool = boards.BoardPool()
        stack.callback(pool.close)
        pool.applied_to([])
        return pool

    with ExitStack() as stack:
        yield make


def refusal(pool, job=JOB):
    return Need.of(job).objection(pool.applied_to([OFFER]))


def failed(*causes):
    return conclude(JOB, [Finding(cause, "it went wrong") for cause in causes], runner="board")


def test_the_boards_own_word_decides_which_jobs_it_is_offered(board, pool_of):
    pool = pool_of(board)
    assert (
        refusal(pool, Job.parse(JOB.to_json() | {"options": {"memory_mode": "Sram_Only"}})) is None
    )
    other = Job.parse(JOB.to_json() | {"target": "ethos-u55-64"})
    assert "it is there for ethos-u55-128, but not for ethos-u55-64" in refusal(pool, other)
    assert "--board URL" in refusal(pool_of())


def test_silicon_is_preferred_to_an_emulated_board(agent, board, pool_of):
    over = threading.Event()
    with Bench(agent, silicon=False) as other, pool_of(other, board).holding(JOB, over) as held:
        assert held.known.address.url == board.url


def test_a_job_waits_for_the_holder_and_a_killed_one_frees_the_board(board, pool_of, monkeypatch):
    pool, over = pool_of(board), threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, board.url], **pipes) as holder:
        holder.stdout.readline()
        threading.Timer(0.3, over.set).start()
        with pool.holding(JOB, over) as held:
            assert held is None
        holder.kill()
    monkeypatch.setattr("oprig_workers.hardware.session.LEASE_S", 10**6)
    with pool.holding(JOB, threading.Event()) as held:
        assert held.known.identity.silicon


@pytest.mark.parametrize("cause", ["mismatch", "run", "timeout", "quantization"])
def test_a_failure_stands_only_if_the_board_then_passes_its_check(board, pool_of, cause):
    with pool_of(board).holding(JOB, threading.Event()) as held:
        assert held.doubt(failed(cause)) is None
        assert held.doubt(failed(cause, "lab")) == "it went wrong"
        board.npu = lambda *parts: (DONE, parts[2])
        assert "does not work after the job: it gets" in held.doubt(failed(cause))


def test_a_broken_board_is_out_of_service_until_it_works_again(board, pool_of, monkeypatch):
    pool = pool_of(board)
    board.npu = lambda *parts: (DONE, parts[2])
    for _ in range(3):
        with pytest.raises(BoardError, match="does not work"), pool.holding(JOB, threading.Event()):
            pass
    assert f"the board at {board.url} is out of service: it gets" in refusal(pool)
    board.npu = simulate
    until(lambda: refusal(pool) is None, "the board to be back")
