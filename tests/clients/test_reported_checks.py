"""Every report says what was checked: numbers, accuracy, fit and speed."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from oprig import CheckFailed, NoVerdict, Result
from oprig.reports.checks import check_lines, is_model
from oprig.reports.explanation import tally
from oprig.reports.junit import junit_xml
from oprig.reports.markdown import markdown_summary
from oprig_pytest.outcomes import _line
from oprig_pytest.summary import summarize
from tests.clients.results import OUTPUT, printed, record, run_of

BLOB = {"blob": "0" * 64, "shape": [4], "dtype": "float32"}
PARTS = [
    {"name": "scratch", "memory": "sram", "bytes": 3072},
    {"name": "program", "memory": "flash", "bytes": 1024},
]
RAN = {
    "runner": "numpy",
    "executed": "command_stream",
    "compared": "reference",
    "outputs": [OUTPUT],
    "memory": {"parts": PARTS},
    "performance": {"cycles": {"value": 1234, "source": "estimated"}},
}
SAMPLES = {"count": 100, "failed": 0, "worst": 7}
ON_A_BOARD = RAN | {
    "memory": {"parts": PARTS, "board": "himax-we2", "capacity": {"sram": 4096, "flash": 8192}},
    "samples": SAMPLES | {"accuracy": {"float": 0.91, "device": 0.9}},
    "calibrated_on": "samples",
}
LINES = [
    "numbers   ok           executed command_stream on `numpy`; against the reference; "
    "samples: 100 run, 0 failed; worst: 7; max error 0 in sample 7",
    "accuracy  ok           91.00% float, 90.00% device; "
    "calibrated on the test samples, for want of `quantize.calibration`",
    "fit       ok           SRAM 3,072 of 4,096 bytes, flash 1,024 of 8,192 bytes on himax-we2",
    "speed     not checked  cycles: 1,234 estimated, for the NPU alone; give `expect.max_cycles`",
]


def model(*found, board="himax-we2", **details):
    completed = {"numbers", "accuracy", "fit"}
    return record(*found, job={"board": board}, completed=completed, **ON_A_BOARD | details)


def junit_text(job, tag):
    return ElementTree.fromstring(junit_xml(run_of(job))).find(f".//{tag}").text.split("\n")


def line_for(check, job):
    (line,) = (line for line in check_lines(job) if line.check == check)
    return line.status, line.details


def test_every_report_of_a_model_leads_with_the_four_lines():
    passing, failing, broken = model(), model("delegation"), model("unsupported")
    test = type("Report", (), {"nodeid": "test_a", "oprig_jobs": [_line(passing)]})
    for lines in (
        printed(run_of(passing)).split("\n"),
        printed(run_of(failing)).split("\n"),
        str(CheckFailed(failing)).split("\n"),
        str(NoVerdict(broken)).split("\n"),
        summarize({"passed": [test]}, hooked=False),
    ):
        assert lines[1:5] == [f"  {line}" for line in LINES]
    assert junit_text(passing, "system-out")[:4] == LINES
    assert junit_text(failing, "failure")[:5] == [*LINES, "about delegation"]
    assert b'message="about delegation"' in junit_xml(run_of(failing))
    heading, listed = markdown_summary(run_of(passing)).split("\n\n")[2:4]
    assert heading == "### pass: ` net ethos-u55-128 (himax-we2) int8 `"
    starts = [
        "- numbers: **ok**",
        "- accuracy: **ok**",
        "- fit: **ok**",
        "- speed: **not checked**",
    ]
    assert [line.partition(" `")[0] for line in listed.split("\n")] == starts


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({}, False),
        ({"inputs": [BLOB | {"constant": True}]}, False),
        ({"graph": [{"op": "relu"}], "outputs": ["$r"], "inputs": [BLOB]}, False),
        ({"graph": [{"op": "aten.relu.default"}], "outputs": ["$r"], "inputs": [BLOB]}, True),
        ({"graph": [{"op": "relu", "module": "act"}]}, True),
        ({"graph": 7, "inputs": [None]}, False),
        ({"program": BLOB}, True),
        ({"samples": {"inputs": [BLOB]}}, True),
        ({"board": "himax-we2"}, True),
    ],
)
def test_what_counts_as_a_model(job, expected):
    assert is_model(record(job=job)) == expected


@pytest.mark.parametrize(
    ("check", "job", "details", "words"),
    [
        ("numbers", {}, {"compared": "nothing"}, "no reference, so give `expect.outputs`"),
        ("numbers", {}, {"executed": "nothing", "runner": "none"}, "`none` runs nothing"),
        ("accuracy", {}, {}, "give `samples` and `classes`"),
        ("accuracy", {}, {"calibrated_on": "input"}, "calibrated on the example input"),
        (
            "accuracy",
            {"samples": {"inputs": [BLOB]}},
            {
                "samples": SAMPLES | {"agreement": 0.97},
                "outputs": [
                    OUTPUT | {"quantization": {"frobenius": 0.02, "cosine": 1, "passed": True}}
                ],
            },
            "97.00% agree with float; quantization error 2.00%; give the samples' `classes`",
        ),
        (
            "accuracy",
            {},
            {"samples": SAMPLES | {"accuracy": {"device": 0.1}}},
            "10.00% device; nothing gates it",
        ),
        ("fit", {}, {}, "SRAM 3,072 bytes, flash 1,024 bytes; give a `board`"),
    ],
)
def test_what_was_not_checked_says_how_to_check_it(check, job, details, words):
    status, said = line_for(check, record(job=job, **RAN | details))
    assert (status, words in said) == ("not checked", True), said


@pytest.mark.parametrize(
    ("found", "why"),
    [("compile", "the job did not get that far"), ("timeout", "time ran out (`timeout_s`)")],
)
def test_a_job_that_stopped_is_not_told_to_give_what_it_gave(found, why):
    asked = {"board": "himax-we2", "samples": {"classes": BLOB}, "expect": {"max_cycles": 1}}
    lines = check_lines(record(found, job=asked))
    assert {(line.status, line.details) for line in lines} == {("not checked", why)}


def test_numbers_that_failed_behind_right_outputs_say_why():
    status, said = line_for("numbers", model("mismatch/layer"))
    assert (status, said.partition(";")[0]) == ("failed", "an inner layer is wrong")


def test_each_finding_is_told_once():
    assert str(CheckFailed(model("delegation", "mismatch/bias"))).count("about mismatch/bias") == 1


def test_tables_show_accuracy_memory_and_the_board():
    run = run_of(model(), model(board={"name": "doorbell"}))
    header, *rows = (line for line in printed(run).split("\n") if line.startswith(("Job", "net")))
    assert header.split()[3:] == [
        *("Board", "Verdict", "Executed", "Max", "error", "Compared"),
        *("Accuracy", "SRAM", "Flash", "Cycles"),
    ]
    assert [row.split()[3] for row in rows] == ["himax-we2", "doorbell"]
    assert rows[0].endswith("90.00% (float 91.00%)  3,072  1,024  1,234 estimated")
    row = "(doorbell) ` | ` int8 ` | ` 90.00% (float 91.00%) ` | ` 3,072 ` | ` 1,024 ` |"
    assert row in markdown_summary(run)
    for text in (printed(run_of(record())), markdown_summary(run_of(record()))):
        assert not any(title in text for title in ("Board", "Accuracy", "SRAM", "Flash"))


def test_passes_whose_numbers_were_not_checked_are_counted_apart():
    checked = record(completed={"numbers"})
    assert tally(run_of(checked, checked, record("run"))) == "2 pass, 1 fail"
    run = run_of(*[checked] * 3, *[record()] * 2)
    assert printed(run).endswith("\n3 pass, 2 pass unchecked\n")
    assert "**3 pass, 2 pass unchecked**" in markdown_summary(run)


@pytest.mark.parametrize("job", [{}, {"board": "himax-we2"}])
def test_a_pass_prints_its_notes_and_no_word_of_a_missing_fvp(job):
    said = {"notes": ["A rounding is traced."], "missing_runners": ["no runner `fvp`: no FVP"]}
    run = run_of(record(job=job, **said))
    for text in (printed(run), markdown_summary(run), junit_xml(run).decode()):
        assert ("A rounding is traced." in text, "FVP" in text) == (True, False)


def test_a_stored_result_loses_its_note_about_the_fvp():
    notes = ["Ran on `numpy`, as there is no runner `fvp`: none is here.", "Ran on an FVP."]
    result = Result.model_validate({"verdict": "pass", "notes": notes})
    assert (result.notes, result.missing_runners) == (notes[1:], ["no runner `fvp`: none is here"])


def test_a_suite_of_ops_takes_a_line_for_each():
    ops = (record(name=f"op{n}", notes=["The same.", f"Of {n}."], **RAN) for n in range(300))
    text = printed(run_of(*ops))
    assert len(text.split("\n")) < 330
    assert "note on op0, op1, op2 and 297 more: The same." in text


def test_a_summary_of_many_models_stays_text_and_fits_a_comment():
    hostile = "<img src=x> `a`` | [b](http://c) @d \x1b\n# e"
    memory = {"parts": PARTS, "board": hostile}
    said = {"board": {"name": hostile}, "memory": memory, "notes": [hostile * 50] * 30}
    run = run_of(*(model(name=hostile, **said) for _ in range(99)), model("run", **said))
    summary = markdown_summary(run)
    html = MarkdownIt("commonmark").enable("table").render(summary)
    assert not any(markup in html for markup in ("<img", "<a ", "<h1", "\x1b"))
    assert "\x1b" not in printed(run)
    assert len(summary) < 65_536
    assert summary.split("###")[1].startswith(" fail/run")
