"""A job's page, for results that need no compiler to tell of."""

import json
import re

import yaml
from playwright.sync_api import expect

from oprig.reports.links import job_link, run_link
from tests.browsing import card, fits_a_phone
from tests.jobs import COSH
from tests.service.dashboard.stories import CRASH, OUTPUT, RIGHT, WRONG

NO_FVP = {"notes": ["Ran on `numpy`, as there is no runner `fvp`: no Corstone FVP is here."]}


def test_a_job_that_went_wrong_has_a_next_step_and_no_word_of_the_fvp(page, stories):
    error = NO_FVP | {"verdict": "error"}
    for result, step in (
        (CRASH | NO_FVP, "oprig repro job-"),
        (error | {"cause": "invalid_job"}, "Edit the job"),
        (error | {"cause": "no_runner", "message": "no runner `x`"}, "oprig doctor"),
        (RIGHT | {"verdict": "fail", "cause": "delegation"}, "expect: {delegates: any}"),
        ({"verdict": "fail", "cause": "timeout"}, "timeout_s: 2400"),
    ):
        page.goto(job_link(stories.url, stories.job(result).id))
        expect(card(page, "What to do next")).to_contain_text(step)
        expect(page.locator(".verdict")).not_to_contain_text(re.compile("FVP|`"))


def test_a_cancelled_job_runs_again(page, stories):
    job = stories.client.cancel(stories.client.submit(COSH | {"name": "stopped"}))
    page.goto(job_link(stories.url, job.id))
    page.get_by_role("button", name="Run it again").click()
    expect(page.locator(".verdict h2")).to_have_text("It is waiting for a worker")
    expect(page.locator("h1")).to_contain_text("stopped")


def test_got_and_want_never_print_as_equal(page, stories):
    worst = {"index": [0], "got": 1.0000001192092896, "want": 1.0000002384185791}
    result = WRONG | {"outputs": [OUTPUT | {"passed": False, "worst": worst}]}
    page.goto(job_link(stories.url, stories.job(result).id))
    expect(page.locator(".tiles")).to_contain_text("got 1.0000001want 1.0000002")


def test_a_known_fault_is_named_with_a_way_out_that_can_be_pasted_or_tried(page, stories):
    fault = {"name": "halved-neg", "summary": "`neg` is halved", "steps": [], "evidence": "It is."}
    fault |= {"versions": ["executorch 1.5.1"], "mended_in": "executorch 1.6.0"}
    fields = {"quantize": {"layers": {"op": False}}}
    way = {"summary": "Keep it in floats.", "fields": fields, "paste": ""}
    job = stories.job(WRONG | {"known_fault": fault, "way_out": way}, quantize="16a8w")
    page.goto(job_link(stories.url, job.id))
    known = card(page, "known")
    expect(known.locator("h2")).to_have_text("A known fault: halved-neg")
    expect(known).to_contain_text("It is fixed in executorch 1.6.0")
    assert yaml.safe_load(known.locator("pre").inner_text()) == fields
    assert fits_a_phone(page)
    known.get_by_role("link", name="Try it").click()
    with page.expect_request("**/v1/jobs") as sent:
        page.get_by_role("button", name="Run the job").click()
    tried = json.loads(sent.value.post_data)
    assert tried["quantize"] == {"scheme": "16a8w", "layers": {"op": False}}
    assert tried["labels"] == {"edits": job.id}


def test_memory_stands_against_the_boards(page, stories):
    parts = [("scratch", "sram", 3072), ("inputs", "sram", 2048), ("the program", "flash", 1024)]
    memory = {"board": "tiny", "capacity": {"sram": 4096, "flash": 8192}}
    memory["parts"] = [{"name": name, "memory": at, "bytes": size} for name, at, size in parts]
    result = RIGHT | {"verdict": "fail", "cause": "budget", "memory": memory}
    page.goto(job_link(stories.url, stories.job(result).id))
    lines = card(page, "Memory on tiny").locator(".memory .line")
    expect(lines).to_have_text(["SRAM5 KiB of 4 KiB1 KiB too much", "Flash1 KiB of 8 KiB"])
    assert fits_a_phone(page)


def test_the_four_checks_are_at_the_top(page, stories):
    memory = {"board": "<b>", "parts": [{"name": "scratch", "memory": "sram", "bytes": 3072}]}
    result = WRONG | NO_FVP | {"memory": memory, "runner": "numpy"}
    page.goto(job_link(stories.url, stories.job(result).id))
    checks = page.locator(".verdict .checks")
    expect(checks.locator("dt")).to_have_text(["Numbers", "Accuracy", "Fit", "Speed"])
    expect(checks.locator(".status")).to_have_text(["failed", "not checked", "ok", "not checked"])
    expect(checks).to_contain_text("SRAM 3,072 bytes on <b>")
    expect(page.locator(".verdict .notes")).to_have_count(0)
    assert fits_a_phone(page)


def test_a_data_set_that_oprig_did_not_finish_is_offered_more_time(page, stories):
    slow = {"cause": "internal", "message": "too slow", "kind": "out_of_time"}
    job = stories.job({"verdict": "error", "cause": "internal", "findings": [slow]}, timeout_s=6)
    page.goto(job_link(stories.url, job.id))
    expect(card(page, "What to do next")).to_contain_text("timeout_s: 24")
    expect(card(page, "What to do next")).not_to_contain_text("bug")


def test_a_runs_page_agrees_with_the_gate_on_timeouts_kinds_and_lost_checks(page, stories):
    def wrong(kind):
        return WRONG | {"findings": [{"cause": "mismatch", "message": "so", "kind": kind}]}

    timeout, gated = {"verdict": "fail", "cause": "timeout"}, {"numbers": True, "accuracy": True}
    before = [("a", timeout), ("b", wrong("output")), ("c", RIGHT | {"checks": gated})]
    base = stories.run("findings", before)
    run = stories.run("findings", [("a", timeout), ("b", wrong("back_end")), ("c", RIGHT)])
    page.goto(run_link(stories.url, run.id, base.id))
    for words in ("1 new failure", "1 still without a verdict", "1 no longer checked"):
        expect(page.locator(".summary")).to_contain_text(words)


def test_a_long_layer_name_fits_a_phone(tab, stories):
    name = "functional_1/" + "batch_normalization_FusedBatchNormV3_" * 6
    layers = [{"name": name + end, "op": "CONV_2D", "step": end, "passed": False} for end in "ab"]
    result = WRONG | {"layers": layers, "message": f"`{name}` is wrong", "notes": [name]}
    tab.goto(job_link(stories.url, stories.job(result, name="long names").id))
    expect(card(tab, "Layers")).to_contain_text("first wrong")
    assert fits_a_phone(tab)
    scrollers = tab.locator(".scroller")
    assert scrollers.evaluate_all("(all) => all.every((e) => e.scrollWidth <= e.clientWidth)")
    tab.get_by_role("link", name="Side by side").click()
    expect(tab.locator(".results")).to_contain_text(name)
    assert fits_a_phone(tab)


def test_a_model_opens_with_the_room_that_is_left_and_its_costliest_layers(tab, stories):
    memory = {"board": "tiny", "capacity": {"sram": 8192, "flash": 8192}}
    parts = [("scratch", "sram", 3072), ("program", "flash", 4096)]
    memory["parts"] = [{"name": name, "memory": at, "bytes": size} for name, at, size in parts]
    speed = {"low_ms": 9, "high_ms": 20, "npu_mhz": 400, "cpu_mhz": 400, "cpu": "cortex-m55"}
    layer = {"name": "net/block/conv;net/relu", "op": "conv 3x3", "ms": 7.5, "bound": "flash"}
    speed |= {"system_config": "", "layers": [layer], "advice": ["use quantized I/O"]}
    result = RIGHT | {"memory": memory, "speed": speed, "performance": {"latency_ms": 12.5}}
    job = stories.job(result, name="roomy", expect={"max_sram_bytes": 4096})
    tab.goto(job_link(stories.url, job.id))
    fit, fast = (tab.locator(f".checks [data-key={check}]") for check in ("fit", "speed"))
    expect(fit).to_contain_text("1 KiB left in SRAM4 KiB left in Flash")
    expect(fast).to_contain_text("12.5 ms estimatedblock/conv7.5 ms")
    expect(fast).to_be_in_viewport()
    expect(card(tab, "Where the time goes")).to_contain_text("flash7.5 ms, 60%")
    tab.get_by_role("link", name="Side by side").click()
    rows = ["Numbersok", "Accuracynot checked", "Fitok", "Speednot checked", "Latency12.5 ms"]
    expect(tab.locator(".results tbody tr")).to_contain_text(rows)
