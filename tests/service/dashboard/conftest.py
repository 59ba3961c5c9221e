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
def stories(tmp_path_factory):
    with open_stories(tmp_path_factory.mktemp("stories")) as stories:
        yield stories
