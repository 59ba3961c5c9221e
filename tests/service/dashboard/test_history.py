"""Runs, baselines and the history of a case."""

import re

import pytest
from playwright.sync_api import expect

from oprig.client.gate import baseline_labels
from oprig.reports.links import job_link, run_link
from oprig.rules.comparison import compare_runs
from tests.browsing import card, fits_a_phone
from tests.service.dashboard.stories import CRASH, RIGHT, UNCHECKED, WRONG, costing

NONE = "\N{EN DASH}"
COMMIT = "b83e0d511c9f2a7740d1e6c3a85b9f0e2d4c7a61"


def test_jobs_and_runs_are_found_by_a_runs_label_or_a_short_commit(page, stories):
    stories.run("labelled", [("in a run", RIGHT), ("beside it", WRONG)], branch="b", commit=COMMIT)
    stories.run("another", [("elsewhere", RIGHT)], branch="c", commit="b83e" + "0" * 36)
    lone = stories.job(RIGHT, name="alone", labels={"branch": "b", "commit": "c0ffee" + COMMIT})
    names = page.locator(".list .name")
    for address, found in (
        ("jobs?branch=b", ["alone", "beside it", "in a run"]),
        ("jobs?branch=b&verdict=fail", ["beside it"]),
        ("jobs?branch=b&verdict=pass&commit=b83e", ["in a run"]),
        ("jobs?label=commit%3Dc0ffeeb", ["alone"]),
        ("?commit=b83e", ["another", "labelled"]),
        ("?label=b83e0d5", ["labelled"]),
    ):
        page.goto(f"{stories.url}/#/{address}")
        expect(names).to_have_text(found)
    page.goto(job_link(stories.url, lone.id))
    expect(page.locator(".lead .label")).to_have_text(["branch b", "commit c0ffeeb83e"])


def test_with_a_failure_lists_all_that_fails_a_build(page, stories):
    xpass = RIGHT | {"verdict": "xpass"}
    for name, job, result in (
        ("fails", {}, WRONG),
        ("strict", {"xfail": "stale"}, xpass),
        ("lenient", {"xfail": {"strict": False}}, xpass),
        ("passes", {}, RIGHT),
    ):
        stories.run(name, [(job, result)], branch="builds")
    page.goto(f"{stories.url}/#/?branch=builds")
    page.get_by_label("Verdict").select_option(label="With a failure")
    expect(page.locator(".list .name")).to_have_text(["strict", "fails"])


def test_the_baseline_is_the_builds_or_else_mains_however_long_ago(page, stories):
    def run(result, branch, **labels):
        return stories.run("old main", [("a", result)], branch=branch, repository="old", **labels)

    chosen, latest = run(WRONG, "main", commit="01d5ea"), run(RIGHT, "main")
    for number in range(31):
        run(WRONG, f"topic {number}")
    summary, baseline = page.locator(".summary"), page.get_by_label("Baseline")
    page.goto(run_link(stories.url, run(WRONG, "mine", baseline=chosen.id).id))
    expect(summary).to_contain_text("0 new failures, 0 fixed against its build's baseline")
    baseline.select_option(latest.id)
    expect(summary).to_contain_text("1 new failure, 0 fixed against the last run of main")
    page.goto(run_link(stories.url, run(WRONG, "mine").id, "run-gone"))
    expect(summary).to_contain_text("there is no run 'run-gone'")
    expect(baseline).to_have_value(latest.id)
    expect(baseline.locator(f"[value={chosen.id}]")).to_have_count(1)
    for words, found in (("Main 01D5", "01d5ea"), ("branch=topic 30", "topic 30")):
        page.get_by_label("Find another run").fill(words)
        page.locator(".found a", has_text=found).click()
        expect(summary).to_contain_text("0 new failures, 0 fixed against the baseline")
        expect(baseline.locator(":checked")).to_contain_text(found)
    page.goto(run_link(stories.url, run(WRONG, "mine", baseline="run-in-a-file").id))
    expect(summary).to_contain_text("'run-in-a-file', is not on this service")


def test_growth_is_what_the_command_line_reports(page, stories):
    before = costing(cycles=1000, sram_bytes=2048)
    on_cpu = before | {"delegation": {"count": 1, "host_ops": [{"op": "abs", "reason": ""}]}}
    after = {
        "same": before,
        "a little": costing(cycles=1040, sram_bytes=2048),
        "slower": costing(cycles=1100, sram_bytes=2048),
        "larger": costing(cycles=1000, sram_bytes=4096),
        "fell back": on_cpu,
    }
    base = stories.client.get_run(stories.run("costs", [(name, before) for name in after]))
    for percent, grown in ((50, ["larger", "fell back"]), (5, ["slower", "larger", "fell back"])):
        run = stories.run("costs", list(after.items()), **baseline_labels(base, percent))
        reported = compare_runs(stories.client.get_run(run), base, percent / 100).growth
        assert [growth.name for growth in reported] == grown
        page.goto(run_link(stories.url, run.id))
        expect(page.locator(".summary")).to_contain_text(f"{len(grown)} regressions by growth")
        page.get_by_role("link", name="Grown").click()
        expect(page.locator("tbody th")).to_have_text(grown)
    shown = ["Cycles 1,000 → 1,100 (+10%)", "SRAM 2 KiB → 4 KiB (+100%)", "abs on the CPU 0 → 1"]
    expect(page.locator(".cell .growth")).to_have_text(shown)
    page.locator(".cell").first.click()
    expect(page.locator(".verdict")).to_contain_text(shown[0])


def test_history_is_one_branch_with_every_failure_and_no_trial(page, stories):
    def run(result, branch):
        return stories.run("history", [("conv", result)], branch=branch).jobs[0]

    first = run(RIGHT, "main")
    run(WRONG, "topic")
    run(CRASH, "main")
    run(RIGHT, "main")
    on_topic = run(WRONG, "topic")
    for label in ("explains", "edits", "shrinks"):
        trial = stories.job(WRONG, name="conv", labels={label: first.id, "branch": "main"})
    last, verdict = run(WRONG, "main"), page.locator(".verdict")
    page.goto(job_link(stories.url, trial.id))
    expect(verdict).to_contain_text("This job is a trial")
    page.goto(job_link(stories.url, on_topic.id))
    expect(verdict).to_contain_text(re.compile("No. .* on topic. On the main branch it was pass"))
    page.goto(job_link(stories.url, last.id))
    expect(verdict).to_contain_text("Yes. The result before it was pass")
    page.get_by_role("link", name="This case over time").click()
    badges = page.locator("tbody .badge")
    expect(badges).to_have_text(["fail · mismatch", "pass", "fail · compile", "pass"])
    expect(page.locator(".crosses")).to_have_count(2)
    page.get_by_label("Branch").select_option("topic")
    expect(badges).to_have_text(["fail · mismatch"] * 2)
    assert fits_a_phone(page)


def test_jobs_of_one_name_are_paired_by_what_they_ask(page, stories):
    small, fast = ({"name": "twin", "options": {"optimise": o}} for o in ("Size", "Performance"))
    base = stories.run("twins", [(small, WRONG), (fast, RIGHT)])
    run = stories.run("twins", [(fast, RIGHT), (small, WRONG)])
    page.goto(run_link(stories.url, run.id, base.id))
    expect(page.locator(".summary")).to_contain_text("0 new failures, 0 fixed")
    page.locator(".cell.fail").click()
    expect(page.locator(".verdict")).to_contain_text("No. The result before it had the same")


def test_a_cancelled_run_did_not_fail_and_an_unchecked_one_mended_nothing(page, stories):
    base = stories.run("checked", [("a", WRONG)], branch="badges")
    unchecked = stories.run("unchecked", [("a", UNCHECKED)], branch="badges")
    stories.client.cancel(stories.run("stopped", [("a", WRONG), ("b", None)], branch="badges"))
    page.goto(f"{stories.url}/#/?branch=badges")
    expect(page.locator(".list .badge")).to_have_text(["cancelled", "unchecked", "fail"])
    page.goto(run_link(stories.url, unchecked.id, base.id))
    expect(page.locator(".summary")).to_contain_text("0 new failures, 0 fixed")
    expect(page.locator(".counts")).to_have_text("1 unchecked")
    expect(page.locator(".cell")).to_contain_text("pass, unchecked")


def test_a_run_stands_side_by_side_across_toolchains_and_a_model_across_targets(page, stories):
    def on(target, toolchain, **more):
        return {"name": "net", "target": target, "toolchain": toolchain, **more}

    cases = [
        (on("u55", "old"), costing(cycles=100)),
        (on("u85", "old"), costing(cycles=50)),
        (on("u55", "new"), costing(cycles=200)),
        (on("u85", "new"), WRONG),
    ]
    page.goto(run_link(stories.url, stories.run("upgrade", cases).id))
    columns = [f"ethos-{npu}-128 int8 {name}" for npu in ("u55", "u85") for name in ("old", "new")]
    expect(page.locator("thead th")).to_have_text(["Case", *columns])
    diff = "1 newly wrong, 0 fixed against the toolchain old"
    expect(page.locator(".summary")).to_contain_text(diff)
    expect(page.locator(".moved").first).to_have_text("Cycles 100 → 200 (+100%)")
    page.get_by_label("Baseline").select_option("toolchain:new")
    expect(page.locator(".summary")).to_contain_text("0 newly wrong, 1 fixed")
    page.get_by_role("link", name="net").click()
    cycles = page.locator("tr", has=page.get_by_role("rowheader", name="Cycles")).locator("td")
    expect(cycles).to_have_text(["200 estimated", "100 estimated", NONE, "50 estimated"])
    stories.job(costing(cycles=7), **on("u55", "new"))
    stories.job(costing(cycles=9), **on("u55", "new", quantize="16a8w", labels={"edits": "it"}))
    page.goto(f"{stories.url}/#/model?name=net")
    expect(cycles).to_have_text(
        ["9 estimated", "7 estimated", "100 estimated", NONE, "50 estimated"]
    )
    assert fits_a_phone(page)


def test_a_retried_commit_keeps_its_place(tab, stories):
    def run(commit, result):
        return stories.run("retries", [("retried", result)], branch="main", commit=commit).jobs[0]

    run("r1", RIGHT)
    run("r2", WRONG)
    run("r1", RIGHT)
    known = run("r3", WRONG)
    run("r4", RIGHT)
    for job, answer in (
        (known, "No. The result before it had the same outcome"),
        (run("r3", WRONG), "No. The result before it had the same outcome"),
        (run("r2", WRONG), "Yes. The result before it was pass"),
    ):
        tab.goto(job_link(stories.url, job.id))
        expect(tab.get_by_role("link", name="Edit and run")).to_have_attribute(
            "href", re.compile(job.id)
        )
        expect(tab.locator(".verdict")).to_contain_text(answer)
    tab.get_by_role("link", name="This case over time").click()
    commits = [f"commit r{number}" for number in (4, 3, 3, 2, 2, 1, 1)]
    expect(tab.locator("tbody .label", has_text="commit")).to_have_text(commits)
    tab.get_by_role("link", name="Side by side").click()
    expect(tab.locator(".results .badge")).to_have_text(["pass"])


def test_a_reruns_history_is_that_of_its_branch(tab, stories):
    stories.run("reruns", [("rerun", RIGHT)], branch="main")
    tab.goto(run_link(stories.url, stories.run("reruns", [("rerun", WRONG)], branch="topic").id))
    tab.get_by_role("button", name="Run the failures again").click()
    expect(tab.locator("h1")).to_contain_text("Failures of")
    stories.end(stories.client.get_run(tab.url.rpartition("/")[2]).jobs[0], RIGHT)
    tab.locator(".cell").click()
    tab.get_by_role("link", name="This case over time").click()
    expect(tab.get_by_label("Branch")).to_have_value("topic")
    expect(tab.locator("tbody .badge")).to_have_text(["fail · mismatch"])


@pytest.mark.parametrize("sent", ["in one run", "in two suites", "alone"])
def test_two_jobs_of_one_name_have_a_history_each(tab, stories, sent):
    cases = [({"name": sent, "op": "sinh"}, RIGHT), ({"name": sent, "op": "cosh"}, WRONG)]
    for _ in range(2):
        if sent == "in one run":
            last = stories.run("both", cases, branch="main").jobs[1]
        for job, result in cases if sent != "in one run" else ():
            if sent == "alone":
                last = stories.job(result, **job)
            else:
                (last,) = stories.run(job["op"], [(job, result)], branch="main").jobs
    tab.goto(job_link(stories.url, last.id))
    expect(tab.locator("h1")).to_contain_text(sent)
    expect(tab.locator(".verdict")).to_contain_text("No. The result before it had the same")
    tab.get_by_role("link", name="This case over time").click()
    expect(tab.locator("tbody .badge")).to_have_text(["fail · mismatch"] * 2)
    tab.locator(".namesakes a").click()
    expect(tab.locator("tbody .badge")).to_have_text(["pass"] * 2)


def test_a_cancelled_run_says_how_many_jobs_were_not_compared(tab, stories):
    base = stories.run("halted", [(name, RIGHT) for name in "abc"])
    run = stories.client.cancel(stories.run("halted", [("a", RIGHT), ("b", None), ("c", None)]))
    tab.goto(run_link(stories.url, run.id, base.id))
    bold = tab.locator(".summary strong")
    expect(bold).to_have_text("2 of 3 jobs were cancelled, and not compared.")
    expect(tab.locator(".summary")).to_contain_text("Of the rest: 0 new failures")


def test_lists_forgive_spaces_and_capitals_and_all_passed_has_xfails(tab, stories):
    build = "https://ci.example/builds/7"
    xfail = ({"xfail": "known"}, WRONG | {"verdict": "xfail"})
    labels = {"branch": "Fix/KWS", "commit": "abcd12", "build": build}
    stories.run("green", [("a", RIGHT), xfail], **labels)
    stories.run("red", [("a", RIGHT), ("b", WRONG)], branch="Fix/KWS", build="javascript:x")
    stories.job(RIGHT, name="teamed", labels={"team": "Vision"})
    for address, found in (
        ("?branch=+fix/kws+", ["red", "green"]),
        ("jobs?label=Team+%3D+vision+", ["teamed"]),
        ("?label=Branch%3DFix/KWS&verdict=fail", ["red"]),
        ("?commit=+ABCD1", ["green"]),
        ("?branch=Fix/KWS", ["red", "green"]),
    ):
        tab.goto(f"{stories.url}/#/{address}")
        expect(tab.locator(".list .name")).to_have_text(found)
    links = tab.locator(".list .label", has_text="build")
    expect(links.first).to_have_attribute("href", re.compile("^#/"))
    expect(links.last).to_have_attribute("href", build)
    tab.get_by_label("Verdict").select_option(label="All passed")
    expect(tab.locator(".list .name")).to_have_text(["green"])


def test_a_tuning_run_shows_its_front_and_is_no_build(tab, stories):
    def candidate(name, stage, accuracy, ms, result=RIGHT):
        samples = {"count": 9, "failed": 0, "worst": 0, "accuracy": {"device": accuracy}}
        performance = costing(sram_bytes=1024 * ms)["performance"] | {"latency_ms": ms}
        job = {"name": name, "labels": {"tuning": stage}}
        return job, result | {"samples": samples, "performance": performance}

    poor = RIGHT | {"verdict": "fail", "cause": "quantization"}
    labels = {"branch": "main", "team": "tuned"}
    cases = [
        candidate("screened", "screening", 0.99, 1),
        candidate("int8", "choosing", 0.7, 2, poor),
        candidate("beaten", "choosing", 0.85, 5),
        candidate("mixed", "choosing", 0.9, 3),
        candidate("miscompiled", "choosing", 0.95, 1, WRONG),
        candidate("mixed", "held-out", 0.88, 3),
    ]
    base = stories.run("tunes", [("int8", RIGHT)], **labels)
    tab.goto(run_link(stories.url, stories.run("tunes", cases, tuning="net", **labels).id))
    plot = tab.get_by_role("img", name="Accuracy against latency")
    marks = [plot.locator(mark) for mark in (".dots", ".crosses", ".ring")]
    for found, count in zip(marks, (2, 2, 1), strict=True):
        expect(found).to_have_count(count)
    expect(tab.get_by_role("img", name="Accuracy against SRAM")).to_be_visible()
    rows = ["int8fail70.00%2 ms2 KiB", "mixedpass90.00%3 ms3 KiBpass 88.00% held out"]
    expect(card(tab, "The front").locator("tbody tr")).to_have_text(rows)
    expect(tab.locator(".summary")).not_to_contain_text("new failure")
    assert fits_a_phone(tab)
    later = stories.run("tunes", [("int8", RIGHT)], **labels)
    tab.goto(run_link(stories.url, later.id))
    expect(tab.get_by_label("Baseline")).to_have_value(base.id)
    tab.locator(".cell").click()
    expect(tab.locator(".verdict")).to_contain_text("No. The result before it had the same")
    tab.goto(f"{stories.url}/#/?label=team%3Dtuned&verdict=fail")
    expect(tab.get_by_role("heading", name="No run matches")).to_be_visible()
