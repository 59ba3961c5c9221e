import pytest

from oprig_workers.hardware import link
from tests.workers.hardware import bench


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    return bench.build(tmp_path_factory.mktemp("agent"))


@pytest.fixture
def board(agent):
    with bench.Bench(agent) as board:
        yield board


@pytest.fixture
def quick_resends(monkeypatch):
    monkeypatch.setattr(link, "RESEND_S", 0.02)
    monkeypatch.setattr(link, "_POLL_S", 0.002)


@pytest.fixture
def impatient(monkeypatch, quick_resends):
    """For a board that is known to stay silent."""
    monkeypatch.setattr(link, "SILENCE_S", 1)
    monkeypatch.setattr("oprig_workers.runners.board_arena.SILENCE_S", 0)
