"""What the dashboard makes of a result from the stand-in for an FVP."""

from playwright.sync_api import expect

from oprig.reports.costs import ESTIMATES
from oprig.reports.links import job_link
from tests.browsing import card, watched_page
from tests.simulators.corstone import stand_in
from tests.workers.runners.test_fvp import SUB
from tools.lab.browser import chromium


def test_measured_cycles_are_shown_as_measured(lab):
    record = lab.client.run(SUB | {"name": "timed on a board", "measure_cycles": True})
    with chromium() as browser, watched_page(browser) as page:
        page.goto(job_link(lab.url, record.id))
        expect(page.locator(".verdict")).to_contain_text("on an FVP or a board (runner fvp)")
        expect(card(page, "Cycles")).to_contain_text(f"Cycles{stand_in.CYCLES:,} measured")
        expect(card(page, "Cycles")).not_to_contain_text(ESTIMATES)
        expect(page.get_by_role("button", name="uart.txt")).to_be_visible()
        page.get_by_role("link", name="This case over time").click()
        expect(page.locator("figure h3")).to_have_text(["Largest error", "Cycles, measured"])
