"""Pages in Chromium, for tests."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.serving import PATIENCE_S

PHONE = {"width": 360, "height": 700}

expect.set_options(timeout=1000 * PATIENCE_S / 5)


@contextmanager
def watched_page(browser, **options):
    """A page whose scripts must not raise, or break the content security policy."""
    faults = []
    with browser.new_page(**options) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield page
    assert faults == []


def card(page, title):
    return page.locator(f"section[data-key^='{title}']")


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def send(page):
    """Presses the form's button, and gives the job or the run that went out."""
    with page.expect_request(re.compile("/v1/(jobs|runs)$")) as sent:
        page.get_by_role("button", name="Run the job").click()
    return sent.value.post_data_json


def as_file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}
