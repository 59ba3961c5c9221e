"""The form changes what the user changes, and nothing else."""

import io
import json
import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from oprig.reports.links import job_link
from tests.browsing import as_file, card, fits_a_phone, send
from tests.jobs import COSH
from tests.service.dashboard.stories import RIGHT, WRONG
from tests.workers import tflite_models

CALIBRATION = [[{"shape": [10, 10], "uniform": [-0.01, 0.01]}]] * 3
CALIBRATED = {"per_channel": False, "epsilon": 1e-05, "calibration": CALIBRATION}
POOR = WRONG | {"cause": "quantization"}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def edit(page, stories, job):
    page.goto(job_link(stories.url, job.id))
    page.get_by_role("link", name="Edit and run").click()


def new_form(page, stories):
    page.goto(f"{stories.url}/#/workers")
    page.get_by_role("link", name="Try a job").first.click()


def test_another_scheme_keeps_the_calibration_and_every_other_field(tab, stories):
    samples = {"inputs": [{"shape": [2, 10, 10], "normal": [0, 1]}], "ordered": True}
    fields = {"quantize": CALIBRATED, "samples": samples, "expect": {"max_cycles": 9000}}
    fields |= {"name": 'a "b", {c}', "seed": 2**60 + 1, "tolerance": {"cosine": None}}
    job = stories.job(POOR, **fields)
    edit(tab, stories, job)
    expect(tab.locator(".changes")).to_contain_text("Nothing is changed")
    expect(tab.get_by_role("group", name="Calibration")).to_contain_text("3 samples")
    tab.locator("#quantize").select_option("false")
    tab.get_by_role("button", name="Run the job").click()
    expect(tab.locator("#quantize-note")).to_contain_text("take out")
    tab.locator("#quantize").select_option(label="16a8w")
    tab.get_by_label("per_channel").select_option("true")
    changes = ["quantize.per_channel: false → true", "quantize.scheme: not set → 16a8w"]
    expect(tab.locator(".changes li")).to_have_text(changes)
    assert fits_a_phone(tab)
    quantize = CALIBRATED | {"scheme": "16a8w", "per_channel": True}
    assert send(tab) == COSH | fields | {"quantize": quantize, "labels": {"edits": job.id}}
    expect(tab.locator(".verdict")).to_contain_text("waiting")
    expect(tab.locator(".changes li")).to_have_text(changes)


def test_advice_runs_with_one_press_shows_in_the_form_and_can_be_pasted(tab, stories):
    finer = {"quantize": {"layers": {"op": "16a8w"}}}
    smaller = {"options": {"optimise": "Size"}}
    advice = [{"summary": "Try it.", "fields": one, "paste": ""} for one in (finer, smaller)]
    advice[1]["tried"] = False
    job = stories.job(POOR | {"advice": advice}, quantize=CALIBRATED)
    merged = {"quantize": CALIBRATED | finer["quantize"], "labels": {"edits": job.id}}
    tab.goto(job_link(stories.url, job.id))
    steps = card(tab, "What to do next")
    expect(steps.get_by_role("button", name="Run it so")).to_have_count(2)
    expect(steps.locator("li", has_text="not run yet")).to_contain_text("optimise: Size")
    steps.get_by_role("button", name="Run it so").first.click()
    change = 'quantize.layers: not set → {"op":"16a8w"}'
    expect(tab.locator(".changes li")).to_have_text([change])
    assert stories.client.get(tab.url.rpartition("/")[2]).job == COSH | merged
    tab.go_back()
    steps.get_by_role("link", name="Try it").first.click()
    expect(tab.locator("form .changes li")).to_have_text([change])
    assert send(tab) == COSH | merged
    expect(tab.locator(".verdict")).to_be_visible()
    edit(tab, stories, job)
    tab.locator("#more").fill(json.dumps(finer))
    assert send(tab) == COSH | merged
    expect(tab.locator(".verdict")).to_be_visible()


def test_a_dropped_file_is_named_and_keeps_what_was_typed(tab, stories):
    new_form(tab, stories)
    tab.locator("#target").select_option("ethos-u85-256")
    tab.locator("#name").fill("mine")
    tab.get_by_text("Budgets and expectations").click()
    tab.get_by_label("max_cycles").fill("5000")
    tab.locator("#more").fill('{"expect": {"max_sram_bytes": 100}}')
    tab.locator("#program").set_input_files(as_file("empty.tflite", b""))
    expect(tab.locator("#program-note")).to_contain_text("empty.tflite is empty")
    tab.locator("#program").set_input_files(as_file("kws.tflite", tflite_models.classifier()))
    expect(tab.locator(".drop")).to_contain_text("kws.tflite")
    sent = send(tab)
    assert sent.pop("program")["format"] == "tflite"
    budgets = {"max_cycles": 5000, "max_sram_bytes": 100}
    assert sent == {"name": "mine", "target": "ethos-u85-256", "expect": budgets}
    expect(tab.locator("h1")).to_contain_text("mine")


def test_an_ops_data_set_comes_from_files_and_a_bad_one_is_named(tab, stories):
    edit(tab, stories, stories.job(RIGHT))
    samples = np.arange(300, dtype=np.float32).reshape(3, 10, 10)
    field = tab.locator("[id='samples.inputs']")
    for name, data, why in (
        ("cut.npy", npy(samples)[:200], "^cut.npy: cannot be read"),
        ("other.npy", npy(samples[:, :7]), "is no stack of samples"),
    ):
        field.set_input_files(as_file(name, data))
        expect(tab.locator(".changes")).to_contain_text(name)
        tab.get_by_role("button", name="Run the job").click()
        expect(tab.locator("[id='samples.inputs-note']")).to_contain_text(re.compile(why))
    field.set_input_files(as_file("x.npy", npy(samples)))
    expect(tab.locator(".changes")).to_contain_text("x.npy")
    sent = send(tab)
    (stack,) = sent.pop("samples")["inputs"]
    assert (stack["shape"], stack["blob"]) == (
        [3, 10, 10],
        stories.client.upload(samples.tobytes()),
    )
    assert sent == COSH | {"quantize": "int8", "labels": sent["labels"]}
    expect(tab.locator(".verdict")).to_be_visible()


@pytest.mark.parametrize("path", ["../x.npy", "/x.npy", "a//x.npy", "a/./x.npy", "C:x", "a\0"])
def test_an_uploaded_files_path_stays_in_its_folder(stories, path):
    upload = {"blob": stories.client.upload(b"x"), "files": [{"path": path, "size": 1}]}
    body = {"job": COSH, "uploads": {"samples.inputs": upload}}
    answer = httpx.post(f"{stories.url}/v1/views/form/data", json=body)
    assert answer.status_code == 422
    assert re.search("expected a file's name|cannot be unpacked", answer.json()["detail"])


def test_a_fix_stands_beside_its_failure_and_stays_on_its_branch(tab, stories):
    stories.run("fixes", [("fixed", RIGHT)], branch="main")
    (failure,) = stories.run("fixes", [("fixed", WRONG)], branch="topic").jobs
    first = stories.job(RIGHT, name="fixed", labels={"edits": failure.id})
    stories.job(WRONG | {"cause": "run"}, name="fixed", labels={"edits": first.id})
    tab.goto(job_link(stories.url, first.id))
    tab.get_by_role("link", name="Side by side").click()
    badges = tab.locator(".results .badge")
    expect(badges).to_have_text(["fail · mismatch", "pass", "fail · run"])
    expect(tab.locator("thead th").nth(2)).to_contain_text("this job")
    expect(tab.get_by_label("Branch")).to_have_value("topic")
    tab.get_by_label("Branch").select_option("main")
    expect(badges).to_have_text(["pass"])


def test_two_files_of_one_name_are_two_models(tab, stories):
    def job(result, side, target):
        program = {"blob": stories.client.upload(tflite_models.classifier(side=side))}
        job = stories.client.submit({"program": program, "name": "model", "target": target})
        stories.end(job, result)
        return job

    first = job(RIGHT, 8, "u55")
    job(RIGHT, 8, "u85")
    second = job(WRONG, 12, "u55")
    tab.goto(job_link(stories.url, second.id))
    expect(tab.locator(".verdict")).to_contain_text("This is the first result")
    tab.get_by_role("link", name="Side by side").click()
    expect(tab.locator(".results .badge")).to_have_text(["fail · mismatch"])
    tab.locator(".namesakes a").click()
    expect(tab.locator(".results .badge")).to_have_text(["pass", "pass"])
    tab.locator(".results .cell").first.click()
    expect(tab).to_have_url(job_link(stories.url, first.id))
