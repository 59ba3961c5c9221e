"""The form, up to the moment when its job is accepted."""

import pytest
from playwright.sync_api import expect

from tests.browsing import fits_a_phone
from tests.service.dashboard.stories import RIGHT


@pytest.fixture
def form(page, stories):
    page.goto(f"{stories.url}/#/try")
    return page


def send(page):
    page.get_by_role("button", name="Run the job").click()


def test_typing_outlasts_reload_and_back_and_sending_shows(form):
    form.locator("#op").fill("sinh")
    form.reload()
    expect(form.locator("#op")).to_have_value("sinh")
    assert fits_a_phone(form)
    held = []
    form.route("**/v1/jobs", lambda route: held.append(route))
    with form.expect_request("**/v1/jobs"):
        send(form)
    expect(form.get_by_role("button", name="Sending…")).to_be_disabled()
    held.pop().continue_()
    expect(form.locator("h1")).to_contain_text("sinh")
    form.go_back()
    expect(form.locator("#op")).to_have_value("sinh")


def test_a_mistake_is_marked_where_it_was_typed(form):
    for typed, marked in (
        ({"graph": '[{"op": "neg", "args": ["$0"]}]'}, ["op", "graph"]),
        ({"op": ""}, ["op"]),
        ({"more": '{"target": "u85"}'}, ["more"]),
        ({"more": '{"runner": "nunpy"}'}, ["more"]),
        ({"more": '{"atol": 1}'}, ["more"]),
        ({"inputs": '[{"shape": [2], "fill": 1, "fill": 2}]'}, ["inputs"]),
        ({"inputs": '[{"shape": [2], "fil": 1}]'}, ["inputs"]),
    ):
        form.get_by_role("button", name="One op").click()
        for name, text in typed.items():
            form.locator(f"#{name}").fill(text)
        send(form)
        expect(form.locator("[aria-invalid]")).to_have_count(len(marked))
        assert (
            form.locator("[aria-invalid]").evaluate_all("(all) => all.map((e) => e.id)") == marked
        )
        assert "`" not in form.locator("form").inner_text()


def test_only_runners_that_fit_the_target_are_offered(page, stories):
    def offered():
        return page.locator("#runner option").evaluate_all("(all) => all.map((o) => o.value)")

    page.goto(f"{stories.url}/#/try?from={stories.job(RIGHT, target='u85', runner='fvp').id}")
    expect(page.locator("#runner")).to_have_value("fvp")
    assert {"fvp", "numpy"} <= {*offered()}
    page.locator("#target").select_option("portable")
    expect(page.locator("#runner")).to_have_value("")
    assert offered() == ["", "executorch", "numpy", "none"]
    page.locator("#board").select_option("himax-we2")
    expect(page.locator("#target")).to_have_value("")
    assert "fvp" in offered()


def test_a_file_that_is_no_model_is_refused_beside_its_field(form):
    for name, words in (("model.onnx", "Give one .tflite or .pte"), ("model.pte", "is damaged")):
        file = {"name": name, "mimeType": "text/plain", "buffer": b"no model"}
        form.locator("#program").set_input_files(file)
        if name.endswith(".pte"):
            expect(form.locator("#name")).to_have_value("model")
            send(form)
        expect(form.locator("#program-note")).to_contain_text(words)
