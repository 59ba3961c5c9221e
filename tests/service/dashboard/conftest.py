import pytest

from tests.service.dashboard.stories import open_stories


@pytest.fixture(scope="package")
def browser():
    """Playwright keeps an event loop running, so it must end before other tests start theirs."""
    from tools.lab.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from tests.browsing import watched_page

    with watched_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def shared_page(browser):
    from tests.browsing import watched_page

    with watched_page(browser) as page:
        yield page


@pytest.fixture
def tab(shared_page):
    """A page that other tests use too, which is cheaper. Add no route, clock or token to it."""
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    return shared_page


@pytest.fixture(scope="package")
def stories(tmp_path_factory):
    with open_stories(tmp_path_factory.mktemp("stories")) as stories:
        yield stories
