import pytest

from tools.lab.processes import Lab, new_database


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("postgresql")) as lab:
        yield lab.postgresql()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/oprig.db"
    return new_database(request.getfixturevalue("postgresql"))
