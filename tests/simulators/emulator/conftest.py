from functools import partial

import pytest

from tests.simulators.emulator import building


@pytest.fixture
def emulate(capsysbinary, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return partial(building.emulate, capsysbinary)
