"""A test can ask for `oprig_check`, `oprig_target` and `oprig_client`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from oprig_pytest import outcomes
from oprig_pytest.lab import lab_of
from oprig_pytest.targets import targets_of

if TYPE_CHECKING:
    from oprig import Client, Result


@pytest.fixture(scope="session")
def oprig_client(pytestconfig: pytest.Config) -> Client:
    """Gives an `oprig.Client` of this run's service."""
    return lab_of(pytestconfig).client


@pytest.fixture
def oprig_target(request: pytest.FixtureRequest) -> str:
    """Gives each target of --oprig-target in turn."""
    return str(request.param)


@pytest.fixture
def oprig_check(request: pytest.FixtureRequest) -> Callable[..., Result]:
    """Gives `oprig.check` on this run's service, with the verdict as the test's outcome."""
    from oprig.capture import capture
    from oprig.client.assertions import require_reference, result_of

    def check(module: Any, inputs: Any = None, **job_fields: Any) -> Result:
        __tracebackhide__ = True
        job_fields.setdefault("name", outcomes.next_name(request.node))
        job, blobs = capture(module, inputs, **job_fields)
        require_reference(job, blobs)
        record = lab_of(request.config).run(job, blobs)
        outcomes.note_job(request.node, record)
        return result_of(record)

    return check


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "oprig_target" in metafunc.fixturenames and not _names_its_targets(metafunc):
        metafunc.parametrize("oprig_target", targets_of(metafunc.config), indirect=True)


def _names_its_targets(metafunc: pytest.Metafunc) -> bool:
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if "oprig_target" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False
