"""What a job says of toolchains, and what changes from one to another."""

import io
import json
from datetime import UTC, datetime

import pytest

from oprig import InvalidRequest, Job, JobRecord, Result, Run, RunRecord, load_suite
from oprig.cli.report import print_upgrades
from oprig.cli.text import Terminal
from oprig.client.gate import run_json
from oprig.job.limits import Limits
from oprig.protocol.findings import Finding
from oprig.reports.junit import junit_xml
from oprig.reports.markdown import markdown_summary
from oprig.rules.upgrade import upgrades
from oprig.rules.verdict import conclude
from tests.jobs import COSH

WRONG = {"verdict": "fail", "cause": "mismatch", "message": "off by 3"}


@pytest.mark.parametrize(
    ("ranges", "holds"),
    [
        ({"ethos-u-vela": "<5.2"}, True),
        ({"ethos-u-vela": "5.1.0", "torch": "2.13.0"}, True),
        ({"ethos-u-vela": "5.*", "executorch": "<1.6"}, False),
        ({"executorch": ">=1.6,<1.10"}, True),
        ({"ethos-u-vela": "!=5.1.0"}, False),
        ({"tosa-tools": ">0"}, False),
    ],
)
def test_an_xfail_holds_only_on_its_versions(ranges, holds):
    versions = {"ethos-u-vela": "5.1.0", "executorch": "1.6.0a0+1a2b", "torch": "2.13.0+cpu"}
    job = Job.parse(COSH | {"xfail": {"versions": ranges}})
    results = [conclude(job, found, versions=versions) for found in ([Finding("run", "")], [])]
    assert [r.verdict for r in results] == (["xfail", "xpass"] if holds else ["fail", "pass"])
    assert any("Expected to fail only with" in note for note in results[0].notes) != holds


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"toolchain": "../python"}, "is no name for a toolchain"),
        ({"toolchain": "a b"}, "is no name for a toolchain"),
        ({"toolchain": ["a", "b"]}, "a list makes several jobs"),
        ({"xfail": {"versions": {"vela": "<5.2"}}}, "unknown tool 'vela'.*ethos-u-vela"),
        ({"xfail": {"versions": {"torch": "old"}}}, "expected versions such as"),
        ({"xfail": {"versions": {"torch": ","}}}, "expected versions such as"),
        ({"xfail": {"versions": {"torch": 2.1}}}, "put it in quotes"),
        ({"xfail": {"versions": {}}}, "at least 1 item"),
    ],
)
def test_a_slip_is_refused(fields, message):
    with pytest.raises(InvalidRequest, match=message):
        Job.parse(COSH | fields)


def test_a_list_fans_out_and_numbers_in_yaml_stay_as_typed(tmp_path):
    fields = "toolchain: [1.10, 5], xfail: {versions: {torch: 2.10}}"
    (path := tmp_path / "a.yaml").write_text(f"{json.dumps(COSH)[:-1]}, {fields}}}")
    jobs = [job for _, job in load_suite(path).run.expand(Limits())]
    assert [(job.toolchain, job.xfail.versions["torch"]) for job in jobs] == [
        ("1.10", "2.10"),
        ("5", "2.10"),
    ]
    assert Run(defaults={"toolchain": ["a", "b"]}, jobs=[COSH] * 3).size == 6


def record(name, toolchain, seed=0, **result):
    return JobRecord(
        id=f"{name}-{seed}-{toolchain}",
        name=name,
        labels={},
        state="done",
        target="ethos-u55-128",
        scheme="int8",
        toolchain=toolchain,
        created_at=datetime.now(UTC),
        job=COSH | {"name": name, "toolchain": toolchain, "seed": seed},
        result=Result.model_validate({"verdict": "pass"} | result),
    )


def costing(**figures):
    return {"performance": {k: {"value": n, "source": "estimated"} for k, n in figures.items()}}


def on_the_cpu(*ops):
    return {"delegation": {"count": 1, "host_ops": [{"op": op, "reason": ""} for op in ops]}}


def scoring(accuracy):
    return {"samples": {"count": 100, "failed": 0, "worst": 0, "accuracy": {"device": accuracy}}}


CHANGES = {
    "same": (costing(cycles=5), costing(cycles=5)),
    "still wrong": (WRONG, WRONG | {"verdict": "xfail"}),
    "slower": (costing(cycles=1000, sram_bytes=64), costing(cycles=1010, sram_bytes=32)),
    "drop": (scoring(0.9), scoring(0.89)),
    "moved": (on_the_cpu("abs.default"), on_the_cpu("cosh.default")),
    "fixed": (WRONG | {"verdict": "xfail"}, {}),
    "lost": ({"verdict": "error", "cause": "lab", "message": "no disk"}, {}),
    "broke": ({}, WRONG | {"verdict": "xfail"}),
    "worse": (WRONG | {"cause": "budget"}, WRONG),
}


@pytest.fixture
def run():
    jobs = [
        record(name, toolchain, versions={"ethos-u-vela": vela}, **result)
        for name, results in CHANGES.items()
        for toolchain, vela, result in zip("ab", ("5.1.0", "5.2.0"), results, strict=True)
    ]
    summary = {"name": "up", "labels": {}, "state": "done", "counts": {}, "states": {}}
    return RunRecord(id="run", created_at=datetime.now(UTC), total=len(jobs), jobs=jobs, **summary)


def test_every_kind_of_change_is_told(run):
    print_upgrades(run, Terminal(text := io.StringIO()))
    assert text.getvalue().replace("  ethos-u55-128 int8", "").splitlines()[1:] == [
        "from a to b (ethos-u-vela 5.1.0 -> 5.2.0)",
        "  cycles  slower: cycles 1,000 -> 1,010 (+1.0%)",
        "  memory  slower: sram_bytes 64 -> 32 (-50.0%)",
        "  accuracy  drop: accuracy 0.9 -> 0.89",
        "  moved off the CPU  moved: abs.default on the CPU 1 -> 0",
        "  moved to the CPU  moved: cosh.default on the CPU 0 -> 1",
        "  fixed  fixed: xfail/mismatch -> pass",
        "  no verdict  lost: error/lab -> pass: no disk",
        "  newly wrong  broke: pass -> xfail/mismatch: off by 3",
        "  newly wrong  worse: fail/budget -> fail/mismatch: off by 3",
        "6 of 9 cases changed (newly wrong 2, no verdict 1, fixed 1, moved to the CPU 1, "
        "moved off the CPU 1, accuracy 1, memory 1, cycles 1)",
    ]


def test_the_reports_tell_it_too(run):
    assert "### With ` b `: newly wrong (2)" in markdown_summary(run)
    assert b'classname="ethos-u55-128.int8.b" name="broke"' in junit_xml(run)
    (upgrade,) = json.loads(text := run_json(run, None))["upgrades"]
    assert [change["name"] for change in upgrade["mended"]] == ["fixed"]
    assert RunRecord.model_validate_json(text).jobs == run.jobs


def test_only_the_same_job_is_compared():
    jobs = [record("x", "a", 1), record("x", "a", 2, **WRONG), record("x", "b", 2, **WRONG)]
    (upgrade,) = upgrades([*jobs, record("y", "c")])
    assert (upgrade.toolchain, upgrade.cases, upgrade.changed) == ("b", 1, 0)
    assert upgrades(jobs[:2]) == upgrades([]) == []
