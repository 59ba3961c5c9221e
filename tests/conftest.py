import gc
import signal

import pytest

from tests.quick import keep_quick, needs
from tests.serving import clean_environment, serving


def pytest_addoption(parser):
    meaning = "leave out each test that needs the toolchain, a browser or a lab"
    parser.addoption("--quick", action="store_true", help=meaning)


def pytest_configure(config):
    if config.getoption("quick"):
        keep_quick(patch := pytest.MonkeyPatch())
        config.add_cleanup(patch.undo)
    # A script's `make test &` ignores SIGINT, and so would each child that a test interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "service" in getattr(item, "fixturenames", ()):
            item.add_marker("toolchain")


def pytest_collection_finish():
    # The toolchain is loaded by now. A test that compiles would walk all of it again and again.
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("toolchain"):
        needs("the toolchain")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer(settings):
    """Repeat the alarm: after the first, `with Popen(...)` goes on to wait for the hung child."""
    armed = yield
    if left := signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.setitimer(signal.ITIMER_REAL, left, min(settings.timeout, 30))
    return armed


@pytest.fixture(scope="session", autouse=True)
def own_cache():
    """A private service that a test starts must not use the developer's cache or toolchains."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("OPRIG_CACHE_DIR", "OPRIG_TOOLCHAIN_DIR"):
            patch.setenv(name, clean_environment()[name])
        yield


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A real service with two warm workers, shared by every test that leaves it unharmed."""
    # Vela cannot take a space in a path, and users' directories have them.
    with serving(tmp_path_factory.mktemp("shared") / "the data", workers=2) as served:
        yield served


@pytest.fixture(scope="session")
def client(service):
    return service.client


@pytest.fixture(scope="session")
def idle_service(tmp_path_factory):
    """A service with no worker: it checks and stores jobs, and never runs them."""
    with serving(tmp_path_factory.mktemp("idle")) as served:
        yield served
