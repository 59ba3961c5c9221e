"""The dashboard in Chromium, against real services and the real toolchain."""

import json
import re
import subprocess

import yaml
from playwright.sync_api import expect

from oprig.reports.costs import ESTIMATES
from oprig.reports.links import job_link, run_link
from tests.browsing import card, fits_a_phone
from tests.jobs import COSH, FILL, NEG_OF_RELU, normal, step
from tests.serving import clean_environment, oprig, serving
from tests.workers import tflite_models

MARKUP = "<img src=x><b>bold</b>"
WRONG_FILL = FILL | {"expect": {"outputs": [{"data": [3, 4]}]}}


def test_the_printed_link_leads_to_a_failure_and_its_reproduction(page, service, tmp_path):
    suite = {"name": MARKUP, "jobs": [FILL | {"name": "steady"}, NEG_OF_RELU | {"name": MARKUP}]}
    right = [suite["jobs"][0], COSH | {"name": MARKUP}]
    service.client.wait(service.client.submit_run(suite | {"jobs": right}))
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    printed = oprig("run", tmp_path / "suite.json", "--server", service.url).stdout
    page.goto(printed.split()[-1])
    expect(page.locator(".summary")).to_contain_text("1 new failure, 0 fixed")
    expect(page.locator("tbody th").first).to_contain_text(MARKUP)
    page.locator(".cell.fail").press("Enter")
    expect(page.locator(".verdict")).to_contain_text("Vela's command stream")
    expect(page.locator(".verdict")).to_contain_text("Yes. The result before it was pass")
    expect(page.get_by_role("img", name="2 of 4 elements wrong")).to_be_visible()
    assert page.url in printed
    assert page.locator("main img, main b").count() == 0
    curl = card(page, "Reproduce").locator("pre").inner_text()
    again = subprocess.check_output(["sh", "-c", curl], env=clean_environment(no_proxy="*"))
    assert json.loads(again)["result"]["cause"] == "mismatch"
    assert fits_a_phone(page)
    page.get_by_role("link", name="This case over time").click()
    expect(page.locator("tbody .badge")).to_have_text(["fail · mismatch"] * 2 + ["pass"])


def test_only_the_failures_run_again(page, service):
    run = service.client.wait(service.client.submit_run([FILL, WRONG_FILL | {"name": "off"}]))
    page.goto(run_link(service.url, run.id))
    page.get_by_role("button", name="Run the failures again").click()
    expect(page.locator("h1")).to_contain_text("Failures of")
    expect(page.locator(".cell")).to_have_text([re.compile("fail · mismatch.*not new")])


def test_a_job_that_ran_nothing_is_not_shown_as_right(page, service):
    page.goto(job_link(service.url, service.client.run(COSH | {"runner": "none"}).id))
    expect(page.locator(".verdict h2")).to_have_text("It passed, but no number was compared")


def test_a_pass_shows_its_ops_on_the_cpu_and_what_its_cycles_leave_out(page, service):
    graph = [step("t", "tanh", "$0"), step("y", "atan2", "$t", "$t")]
    job = {"graph": graph, "inputs": [normal(4)], "target": "ethos-u55"}
    run = service.client.wait(service.client.submit_run([job | {"expect": {"delegates": "any"}}]))
    page.goto(run_link(service.url, run.id))
    expect(page.locator(".cell.pass")).to_contain_text(re.compile("On the CPU: .*atan2"))
    page.locator(".cell").click()
    expect(page.locator(".verdict")).to_contain_text(re.compile("On the CPU: .*atan2"))
    expect(page.locator("main")).to_contain_text(ESTIMATES)
    expect(page.locator("main")).to_contain_text(re.compile(r"off by atol \d"))
    expect(page.locator(".recipe")).to_contain_text("--accelerator-config=ethos-u55-128")
    page.get_by_role("link", name="This case over time").click()
    expect(page.locator("tbody")).to_contain_text("atan2")
    expect(page.locator("main")).to_contain_text(ESTIMATES)


def test_a_mistake_shows_beside_its_field_and_the_mended_job_fills_the_matrix(page, service):
    page.goto(f"{service.url}/#/try")
    page.locator("#op").fill("log1pp")
    page.locator("#op").press("Enter")
    expect(page.locator("#op-note")).to_contain_text("unknown op")
    page.locator("#op").fill("log1p")
    page.locator("#op").press("Enter")
    expect(page.locator(".verdict h2")).to_have_text("The numbers are right")
    job = page.url
    page.goto(f"{service.url}/#/support?op=log1p")
    page.locator(".cell.pass").first.click()
    expect(page).to_have_url(job)


def test_polling_keeps_the_readers_place_and_cancel_ends_the_run(page, idle_service):
    run = idle_service.client.submit_run([FILL | {"name": f"case {n}"} for n in range(60)])
    page.goto(run_link(idle_service.url, run.id))
    expect(page.locator(".summary")).to_contain_text("no worker is live")
    cell = page.locator(".cell").nth(50)
    cell.focus()
    cell.evaluate("(a) => getSelection().selectAllChildren(a.closest('tr').firstChild)")
    scrolled = page.evaluate("scrollY")
    idle_service.client.cancel(run.jobs[0])
    expect(page.locator(".counts")).to_contain_text("1 cancelled")
    expect(cell).to_be_focused()
    assert page.evaluate("[scrollY, `${getSelection()}`.trim()]") == [scrolled, "case 50"]
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".counts")).to_have_text("60 cancelled")


def test_sign_in_and_a_service_that_goes_away(page, tmp_path):
    token = oprig("token", "create", "me", "--role=read", "--data-dir", tmp_path).stdout.strip()
    with serving(tmp_path) as served:
        answer = page.goto(f"{served.url}/#/workers")
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        page.get_by_label("Token").fill("oprig_wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("unknown or revoked")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="No worker is live")).to_be_visible()
        assert page.context.cookies() == []
    expect(page.get_by_role("alert")).to_contain_text("unreachable")


def test_a_lone_job_is_listed_with_its_workers_and_can_be_edited(page, service):
    service.client.run(WRONG_FILL | {"name": "lone", "labels": {"branch": "lone"}})
    page.goto(f"{service.url}/#/workers")
    expect(page.locator(".offers").first).to_contain_text("simulated NPU")
    assert fits_a_phone(page)
    assert page.locator(".scroller").evaluate_all(
        "(all) => all.every((e) => e.scrollWidth <= e.clientWidth)"
    )
    page.goto(f"{service.url}/#/jobs?branch=lone&verdict=fail")
    page.get_by_role("link", name="lone", exact=True).click()
    page.get_by_role("link", name="Python", exact=True).click()
    expect(card(page, "Reproduce").locator("pre")).to_contain_text("'name': 'lone'")
    with page.expect_download() as saved:
        page.get_by_role("button", name="output0.npy").click()
    assert saved.value.path().read_bytes().startswith(b"\x93NUMPY")
    page.get_by_role("link", name="Edit and run").click()
    page.locator("#inputs").fill('[{"shape": [2], "fill": 0}, 3.5]')
    page.get_by_role("button", name="Run the job").click()
    expect(page.locator(".message")).to_contain_text("got 3.5")


def test_a_failure_is_explained_on_its_own_page(page, service):
    first, second = (service.client.run(NEG_OF_RELU).id for _ in range(2))
    oprig("explain", first, "--server", service.url)
    page.goto(job_link(service.url, first))
    found = card(page, "Where it begins")
    expect(found).to_contain_text("(neg) is the first node whose numbers go wrong")
    page.goto(job_link(service.url, second))
    page.get_by_role("button", name="Explain").click()
    expect(found).to_contain_text("The stage to blame is ExecuTorch's lowering")


def test_a_data_set_shows_its_accuracy_and_its_first_wrong_layer(page, service):
    scores = {"data": [[-1, -2, -3, -4], [1, 3, -1, 2]]}
    samples = {"inputs": [scores], "classes": {"data": [0, 1]}}
    record = service.client.run(NEG_OF_RELU | {"samples": samples})
    page.goto(job_link(service.url, record.id))
    found = card(page, "Samples")
    expect(found).to_contain_text("Failed samples1of 2")
    expect(found).to_contain_text("On the device50.00%")
    expect(found).to_contain_text("those of sample 1")
    expect(page.locator("[data-key=Layers] tr", has_text="first wrong")).to_contain_text("neg")
    expect(page.locator(".verdict")).to_contain_text("against the reference")
    weak = service.client.run(COSH | {"tolerance": {"atol": 9}})
    page.goto(job_link(service.url, weak.id))
    expect(page.locator("main")).to_contain_text("This check is weak")


def test_a_quantization_failure_is_plotted_against_floats_and_its_advice_passes(page, service):
    job = COSH | {"tolerance": {"frobenius": 1e-6}}
    service.client.run(job)
    page.goto(job_link(service.url, service.client.run(job).id))
    expect(page.locator(".verdict")).to_contain_text("The program came from the cache")
    expect(page.get_by_role("img", name="Got against float")).to_be_visible()
    expect(page.locator("figure").last).not_to_contain_text("No element is off")
    pasted = yaml.safe_load(page.locator("pre", has_text="tolerance: {").inner_text())
    assert service.client.run(job | pasted).verdict == "pass"


def test_a_failure_of_both_delegation_and_numbers_is_explained(page, service):
    record = service.client.run(NEG_OF_RELU | {"expect": {"delegates": 2}})
    assert record.cause == "delegation"
    page.goto(job_link(service.url, record.id))
    page.get_by_role("button", name="Explain").click()
    expect(card(page, "Where it begins")).to_contain_text("(neg) is the first node")


def drop(page, name, data):
    files = page.evaluate_handle(
        """([name, bytes]) => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([new Uint8Array(bytes)], name));
            return dragged;
        }""",
        [name, list(data)],
    )
    page.locator("form").dispatch_event("drop", {"dataTransfer": files})
    expect(page.locator("#name")).to_have_value(name.partition(".")[0])


def test_a_dropped_file_gets_a_verdict_on_a_board(page, service):
    compiled = service.client.run(COSH | {"target": "ethos-u55-64", "board": "himax-we2"})
    page.goto(f"{service.url}/#/try")
    drop(page, "dropped.pte", service.client.artifact(compiled, "program.pte"))
    page.locator("#board").select_option("himax-we2")
    page.get_by_role("button", name="Run the job").click()
    expect(page.locator(".verdict .badge")).to_have_text("pass, unchecked")
    expect(page.locator("h1")).to_contain_text("dropped on ethos-u55-64")
    expect(card(page, "Memory on himax-we2")).to_contain_text(re.compile("SRAM.* of 1.816 MiB"))

    page.get_by_role("link", name="Try a job").click()
    drop(page, "classifier.tflite", tflite_models.classifier())
    page.get_by_role("button", name="Run the job").click()
    expect(page.locator("#target-note")).to_contain_text("or a board")
    page.locator("#board").select_option("alif-e3")
    expect(page.locator("#target-note")).to_be_empty()
    page.get_by_role("button", name="Run the job").click()
    expect(page.locator(".verdict h2")).to_have_text("The numbers are right")
    expect(card(page, "Layers")).to_contain_text("None of its 3 layers is wrong")
    expect(card(page, "Memory on alif-e3")).to_be_visible()
    page.get_by_role("link", name="Edit and run").click()
    page.locator("#board").select_option("alif-e8")
    page.get_by_role("button", name="Run the job").click()
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("thead small")).to_have_text(["alif-e3", "alif-e8, a trial"])
    expect(page.locator(".results .badge")).to_have_text(["pass", "pass"])
