"""The support matrix, the workers, tokens, and a service that is away or behind a proxy."""

import itertools
import re

from playwright.sync_api import expect

from oprig import Client
from oprig.reports.links import run_link
from tests.browsing import PHONE, card, fits_a_phone, watched_page
from tests.jobs import COSH, normal
from tests.service.dashboard.stories import RIGHT, WRONG
from tests.service.manual import block
from tests.service.test_proxy import private_certificate
from tests.serving import oprig, serving
from tests.workers.hardware.test_on_the_emulator import simulated
from tools.lab.processes import free_port, new_database


def test_a_support_cell_is_the_worst_of_its_calls(page, stories):
    def call(result, op, size, **more):
        stories.job(result, op=op, inputs=[normal(size), normal(size)], toolchain="cells", **more)

    call(WRONG, "max.other", 2)
    call(RIGHT, "max.other", 3)
    stories.job(RIGHT, op="max", toolchain="cells")
    stories.job(WRONG, op="max", toolchain="other")
    page.goto(f"{stories.url}/#/support?toolchain=cells")
    page.get_by_label("Find an op").fill("aten::max")
    cells = page.locator(".cell")
    expect(page.locator("tbody th")).to_have_text(["max", "max.other"])
    expect(cells).to_have_text([re.compile("^right"), re.compile("^wrong1 of 2 calls")])
    call(RIGHT, "max.other", 2, name="mended")
    expect(cells.last).to_have_text(re.compile("^rightall 2 calls"))
    call(WRONG, "max.other", 2)
    call(RIGHT | {"versions": {"ethos-u-vela": "5.2.0"}}, "max.other", 3)
    expect(cells.last).to_have_text(re.compile("^rightsimulated"))
    page.get_by_label("Toolchain").select_option("other")
    expect(cells).to_have_text([re.compile("^wrong")])


def test_a_job_on_its_own_terms_leaves_the_matrix_as_it_is(tab, stories):
    stories.job(RIGHT, toolchain="terms")
    poor = WRONG | {"cause": "quantization"}
    calibration = [[{"shape": [10, 10], "fill": 0}]]
    stories.job(poor, toolchain="terms", quantize={"calibration": calibration})
    stories.job(poor, toolchain="terms", labels={"tuning": "choosing"})
    stories.job(poor, toolchain="terms", quantize={"scheme": "16a8w"})
    tab.goto(f"{stories.url}/#/support?toolchain=terms")
    expect(tab.locator(".cell .badge")).to_have_text(["wrong", "right"])


def test_an_op_is_found_as_a_model_spells_it(tab, stories):
    picture = {"shape": [1, 1, 4, 4], "fill": 1}
    norm = [picture, None, None, None, None, True, 0.1, 1e-5, False]
    calls = {"relu": [picture], "leaky_relu": [picture], "batch_norm": norm}
    calls |= {"conv2d": [picture, picture], "max_pool2d": [picture, [2, 2]]}
    jobs = [{"op": op, "inputs": inputs, "toolchain": "spelt"} for op, inputs in calls.items()]
    stories.run("spelt", [(job, RIGHT) for job in jobs])
    tab.goto(f"{stories.url}/#/support?toolchain=spelt")
    for typed, found in (
        ("F.relu", ["relu"]),
        ("nn.Conv2d", ["conv2d"]),
        (" ReLU ", ["leaky_relu", "relu"]),
        ("torch.nn.MaxPool2d(2)", ["max_pool2d"]),
        ("nn.BatchNorm2d", ["batch_norm"]),
        ("F.gelu", []),
    ):
        tab.get_by_label("Find an op").fill(typed)
        expect(tab.locator("tbody th")).to_have_text(found)


def test_the_headings_of_the_matrix_stay_in_sight(page, stories):
    ops = "abs acos asin atan ceil cos erf exp floor log neg relu sigmoid sin sqrt tan tanh"
    targets = ["u55-32", "u55-64", "u55", "u65", "u85", "u85-256"]
    places = zip(ops.split(), itertools.cycle(targets))
    jobs = [{"op": op, "target": target, "toolchain": "wide"} for op, target in places]
    stories.run("wide", [(job, RIGHT) for job in jobs])
    page.goto(f"{stories.url}/#/support?toolchain=wide")
    for size in ({"width": 1280, "height": 500}, PHONE):
        page.set_viewport_size(size)
        page.locator("tbody th").last.scroll_into_view_if_needed()
        page.evaluate("scrollTo(0, 1e6)")
        expect(page.locator("tbody th").first).not_to_be_in_viewport(ratio=1)
        expect(page.locator("thead th").nth(1)).to_be_in_viewport()


def test_a_banner_ends_with_its_cause_and_a_hang_delays_nothing(page, stories):
    run = stories.run("waits", [("a", None)])
    page.clock.install()
    page.goto(run_link(stories.url, run.id))
    page.on("dialog", lambda dialog: dialog.accept())
    cancel, banners = page.get_by_role("button", name="Cancel"), page.locator("#notice p")
    expect(cancel).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort())
    cancel.click()
    expect(banners).to_have_count(2)
    page.unroute("**/v1/**")
    page.clock.fast_forward(4000)
    expect(banners).to_have_count(0)

    held = []
    page.route("**/v1/views/runs/*", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/views/runs/*"):
        page.clock.fast_forward(2000)
    page.clock.fast_forward(21_000)
    expect(banners).to_contain_text(["unreachable"])
    # The clock runs on by itself, and `expect` gives up well before 100 s have passed.
    expect(banners).to_have_count(0)


def test_the_workers_page_waits_for_a_toolchain_that_is_loading(page, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nif 'oprig_workers.toolchains.child' in sys.orig_argv: time.sleep(600)\n"
    )
    with serving(tmp_path / "data", workers=1, PYTHONPATH=str(tmp_path)) as served:
        page.goto(f"{served.url}/#/workers")
        expect(page.get_by_role("heading", name="The toolchain is loading")).to_be_visible()
        assert "oprig serve" not in page.locator("main").inner_text()


def test_the_workers_page_shows_boards_as_they_say_themselves(tab, lab):
    redis, nowhere = f"--redis={lab.redis().url}", f"socket://127.0.0.1:{free_port()}"
    api = lab.api(redis)
    with simulated("ethos-u55-64") as board:
        lab.worker(api, redis, f"--board={board.url}", f"--board={nowhere}")
        tab.goto(f"{api.url}/#/workers")
        rows = card(tab, "Boards").locator("tbody tr")
        expect(rows.first).to_contain_text(re.compile("ethos-u55-64.*emulatedin service"))
        expect(rows.last).to_contain_text(re.compile(f"{nowhere}.*out of service"))
        assert fits_a_phone(tab)


def test_a_lab_on_redis_and_postgresql_behind_the_manuals_nginx(browser, lab, postgresql, tmp_path):
    database, redis = new_database(postgresql), f"--redis={lab.redis().url}"
    api = lab.api(redis, OPRIG_DATABASE=database)

    def token(name, *roles):
        flags = [*(f"--role={role}" for role in roles), f"--data-dir={lab.data_dir}"]
        return oprig("token", "create", name, *flags, OPRIG_DATABASE=database).stdout.strip()

    reader, builder = token("visitor", "read"), token("ci", "submit", "worker")
    lab.worker(api, redis, OPRIG_TOKEN=builder)
    proxy = lab.nginx(api, block("proxy_pass"), private_certificate(tmp_path)[1])
    client = lab.enter_context(Client(api.url, token=builder))
    for commit, branch, own in (("aaaa1", "main", {}), ("bbbb2", "topic", {"find": "mismatch"})):
        labels, job = {"branch": branch, "commit": commit}, COSH | {"name": "a", "labels": own}
        client.wait(client.submit_run({"name": "suite", "labels": labels, "jobs": [job]}))

    with watched_page(browser, ignore_https_errors=True) as page:
        page.goto(f"{proxy.url}/#/?commit=bbbb&verdict=fail")
        page.get_by_label("Token").fill("oprig_wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("unknown or revoked")
        page.get_by_label("Token").fill(reader)
        expect(page.get_by_role("status")).not_to_contain_text("unknown or revoked")
        page.keyboard.press("Enter")
        expect(page.locator(".caller")).to_have_text("visitor read")
        page.get_by_role("link", name="suite").click()
        expect(page.locator(".summary")).to_contain_text("1 new failure, 0 fixed against the last")
        expect(page.get_by_role("button", name="Run the failures again")).to_be_disabled()
        page.locator(".cell").click()
        expect(page.locator(".verdict")).to_contain_text("On the main branch it was pass")
        expect(page.locator("pre.log")).not_to_be_empty()
        expect(page.locator("pre", has_text="curl")).to_contain_text(f"{proxy.url}/v1/jobs")
        page.get_by_role("link", name="Side by side").click()
        expect(page.locator(".results .badge")).to_have_text("fail · mismatch")
        page.goto(f"{proxy.url}/#/jobs?branch=main")
        expect(page.locator(".list .badge")).to_have_text("pass, unchecked")

        waiting = client.submit_run([COSH | {"runner": "fvp"}])
        page.goto(run_link(proxy.url, waiting.id))
        cancel = page.get_by_role("button", name="Cancel")
        cancel.press("Enter")
        expect(cancel).to_be_focused()
        expect(page.locator(".actions")).to_contain_text("needs a token with the role submit")
        assert client.get_run(waiting).state == "queued"

        page.get_by_role("link", name="Workers").first.click()
        expect(page.locator(".offers")).to_contain_text("there is no board here")
        api.kill()
        expect(page.get_by_role("alert")).to_contain_text("unreachable")
        api.start()
        expect(page.get_by_role("alert")).to_be_empty()
        oprig("token", "revoke", "visitor", f"--data-dir={lab.data_dir}", OPRIG_DATABASE=database)
        expect(page.locator("form")).to_contain_text("you signed in with has been revoked")
