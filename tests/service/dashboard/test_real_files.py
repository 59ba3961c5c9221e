"""A model's file with its data, from the form to the verdict, on the real toolchain."""

import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from oprig.reports.links import job_link
from tests.browsing import as_file, card, fits_a_phone, send
from tests.jobs import COSH
from tests.workers import tflite_models

COLOURS = ("red", "green", "blue")


def run_file(client, data, **fields):
    program = {"blob": client.upload(data)}
    return client.run({"program": program, "target": "ethos-u55"} | fields)


def choose(page, field, files, shown):
    page.locator(f"[id='{field}']").set_input_files(files)
    expect(page.locator("form")).to_contain_text(shown)


def test_a_float_file_gets_its_pictures_and_boards_and_a_worst_sample_opens(tab, service, tmp_path):
    pixels, classes = tflite_models.coloured(6)
    # The last picture is blue, and filed under red.
    for number, (picture, label) in enumerate(zip(pixels, [*classes[:-1], 0], strict=True)):
        (folder := tmp_path / "pictures" / COLOURS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    floats = run_file(service.client, tflite_models.float_classifier(), name="colours")
    tab.goto(job_link(service.url, floats.id))
    expect(tab.locator(".verdict h2")).to_contain_text("The model is in floats")
    expect(card(tab, "What to do next")).not_to_contain_text(re.compile("xfail|delegates"))
    tab.get_by_role("link", name="Edit the job").click()
    choose(tab, "samples.inputs-folder", tmp_path / "pictures", "pictures, with 6 files")
    choose(tab, "samples.classes", as_file("names.txt", "\r\n".join(COLOURS).encode()), "names.txt")
    choose(tab, "quantize.calibration", sorted(tmp_path.glob("*/red/*")), "0.png, 3.png, 5.png")
    tab.locator("#board").select_option("himax-we2")
    tab.locator("#boards").select_option("alif-e8")
    (sent,) = send(tab)["jobs"]
    assert (sent["board"], len(sent["quantize"]["calibration"])) == (["himax-we2", "alif-e8"], 3)
    expect(tab.locator(".cell.pass")).to_have_count(2)
    tab.locator(".cell").first.click()
    expect(tab.locator(".checks .figure")).to_contain_text(
        ["6 of 6 samples match", "83.33% on the device", "left in"]
    )
    tab.get_by_role("link", name="5: expected 0, got 2").click()
    expect(tab.locator(".sample .facts")).to_have_text("Expected0On the device2In floats2")
    canvas = tab.get_by_role("img", name="Input 0, as a picture")
    drawn = canvas.evaluate("(c) => [...c.getContext('2d').getImageData(0, 0, 8, 8).data]")
    want = (pixels[5] - pixels[5].min()) / np.ptp(pixels[5]) * 255
    assert np.abs(np.reshape(drawn, (8, 8, 4))[..., :3] - want).max() <= 1
    assert fits_a_phone(tab)


def test_an_unchecked_pass_gets_a_reference_and_a_tolerance_shows_as_it_applied(tab, service):
    client, original = service.client, tflite_models.classifier()
    plain = run_file(client, original)
    compiled = run_file(client, client.artifact(plain, "program.tflite"))
    tab.goto(job_link(service.url, compiled.id))
    expect(card(tab, "What to do next")).to_contain_text("the file from before Vela as reference")
    tab.get_by_role("link", name="Edit the job").click()
    choose(tab, "reference", as_file("before.tflite", original), "before.tflite")
    send(tab)
    expect(tab.locator(".verdict h2")).to_have_text("The numbers are right")

    want = np.load(io.BytesIO(client.artifact(plain, "output0.npy")))
    want.flat[0] += 3 if want.flat[0] < 0 else -3
    asked = {"outputs": [{"data": want.tolist(), "dtype": "int8"}]}
    given = np.load(io.BytesIO(client.artifact(plain, "input0.npy")))
    inputs = [{"data": given.tolist(), "dtype": "int8"}]
    lenient = run_file(client, original, inputs=inputs, expect=asked, tolerance={"qtol": 5})
    tab.goto(job_link(service.url, lenient.id))
    expect(tab.locator(".tiles")).to_contain_text("3 (3 LSB)5 allowed")
    expect(tab.get_by_role("img", name=re.compile("Got against want: 0 of"))).to_be_visible()


def test_a_damaged_file_is_called_so_and_gets_no_xfail(tab, service):
    whole = tflite_models.classifier()
    tab.goto(job_link(service.url, run_file(service.client, whole[: len(whole) // 2]).id))
    expect(tab.locator(".verdict h2")).to_have_text("The file is damaged")
    expect(card(tab, "What to do next")).to_contain_text("Export or download it again")
    expect(card(tab, "What to do next")).not_to_contain_text("xfail")


def test_a_data_set_is_counted_as_calibration(tab, service):
    samples = {"inputs": [{"shape": [100, 10, 10], "uniform": [-0.5, 0.5]}]}
    tab.goto(job_link(service.url, service.client.run(COSH | {"samples": samples}).id))
    expect(tab.locator(".recipe")).to_contain_text("calibration_samples100")


def test_the_advice_for_a_poor_calibration_or_a_poor_fit_passes_with_one_press(tab, service):
    calibration = [[{"shape": [10, 10], "uniform": [-0.01, 0.01]}]]
    for fields in (
        {"quantize": {"calibration": calibration}},
        {"expect": {"max_sram_bytes": 1400}},
    ):
        failure = service.client.run(COSH | {"op": "tanh"} | fields)
        tab.goto(job_link(service.url, failure.id))
        expect(tab.locator(".verdict .badge")).to_contain_text(failure.cause)
        tab.get_by_role("button", name="Run it so").click()
        expect(tab.locator(".verdict .badge")).to_have_text("pass")
