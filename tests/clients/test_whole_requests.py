"""No flag, board or field of a request is dropped in silence."""

import json
import signal
from xml.etree import ElementTree

import pytest

from oprig import InvalidRequest, Job, SuiteError, load_suite
from oprig.capture import capture
from oprig.cli import build_parser, main
from oprig.cli.models import load_files
from oprig.cli.one_job import find_job
from oprig.job.limits import Limits
from oprig.job.run import Run
from tests.clients.pytest_runs import run_pytest
from tests.jobs import normal
from tests.workers import tflite_models

RELU = {"op": "relu", "inputs": [normal(4)], "name": "m"}
TINY, ROOMY = ({"target": "u55", "sram_bytes": size} for size in (16, 10**6))
PTE = b"\0\0\0\0ET12"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(tflite_models.classifier())
    (tmp_path / "m.pte").write_bytes(PTE)
    (tmp_path / "empty.yaml").write_text("")
    documents = {"tiny": TINY, "roomy": ROOMY, "suite": RELU | {"target": "u55"}}
    documents["boards"] = RELU | {"board": ["himax-we2", "tiny.json", "roomy.json"]}
    for name, document in documents.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGTERM, signal.SIGINT)}
    yield
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


def jobs_of(run):
    return [job for _, job in run.expand(Limits())]


def cases(run):
    return [(job.case_name, job.canonical_target.name) for job in jobs_of(run)]


def parse(line):
    words = line.split()
    return build_parser(words[0]).parse_args(words)


@pytest.mark.parametrize(
    ("place", "wanted"),
    [
        ({"board": "alif-e7"}, [("m", "ethos-u55-256")]),
        ({"board": ["alif-e7"]}, [("m", "ethos-u55-256")]),
        (
            {"board": ["alif-e7", "himax-we2", "Alif-E3"]},
            [
                ("m/alif-e7", "ethos-u55-256"),
                ("m", "ethos-u55-64"),
                ("m/alif-e3", "ethos-u55-256"),
            ],
        ),
        (
            {"board": ["corstone-300", TINY | {"name": "mine", "any_size": True}]}
            | {"target": ["u55-32", "u55-64"]},
            [(f"m/{b}", f"ethos-u55-{n}") for n in (32, 64) for b in ("corstone-300", "mine")],
        ),
    ],
)
def test_boards_fan_out_and_those_with_one_npu_join_the_name(place, wanted):
    for run in ({"jobs": [RELU | place]}, {"defaults": place, "jobs": [RELU]}):
        assert cases(Run.parse(run)) == wanted
        assert Run.parse(run).size == len(wanted)


def test_rows_without_names_are_the_same_cases_in_any_order():
    one, other = (
        cases(Run.parse({"jobs": [RELU | {"board": rows}]}))
        for rows in ([TINY, ROOMY], [ROOMY, TINY])
    )
    assert one == other[::-1] != other


@pytest.mark.parametrize(
    ("place", "said"),
    [
        ({"board": ""}, "unknown board ''"),
        ({"board": {}}, "board.target"),
        ({"board": []}, "an empty list"),
        ({"board": ["alif-e7", None], "target": "u55-256"}, "not null"),
        ({"board": [TINY | {"name": "a"}, ROOMY | {"name": "a"}]}, "two boards are named 'a'"),
        ({"board": ["alif-e7", "himax-we2"], "target": "u55-256"}, "himax-we2 has an ethos-u55-64"),
        ({"target": ""}, "unknown target ''"),
        ({"target": []}, "an empty list"),
        ({"target": "u55", "quantize": "16a8w"}, "this .tflite is int8"),
        ({"target": "u55", "quantize": {"per_channel": False}}, "this .tflite is int8"),
    ],
)
def test_a_suite_and_the_service_refuse_alike(idle_service, tmp_path, place, said):
    (tmp_path / "bad.json").write_text(json.dumps({"model": "m.tflite"} | place))
    with pytest.raises(SuiteError, match=said):
        load_suite("bad.json")
    client = idle_service.client
    program = {"program": {"blob": client.upload(tflite_models.classifier())}}
    with pytest.raises(InvalidRequest, match=said):
        client.submit_run([program | place])


@pytest.mark.parametrize(
    ("model", "fields", "said"),
    [
        ("m.tflite", {"board": ["alif-e7", "alif-e3"]}, "a list makes several jobs"),
        ("m.tflite", {"board": ""}, "unknown board ''"),
        ("m.tflite", {"target": "u55", "quantize": "16a8w"}, "this .tflite is int8"),
        ("m.pte", {"target": "u55", "quantize": "16a8w"}, "already compiled"),
        (
            "m.tflite",
            {"target": "u55", "samples": {"inputs": ["x.npy"], "classes": [0]}, "classes": [1]},
            "classes: this is given twice",
        ),
    ],
)
def test_keywords_that_would_be_dropped_are_refused(model, fields, said):
    with pytest.raises(InvalidRequest, match=said):
        capture(model, **fields)


def test_a_tflite_may_be_said_to_be_what_it_is():
    wide = tflite_models.classifier("int16")
    for model, scheme in (("m.tflite", "int8"), (wide, "16a8w")):
        for quantize in (scheme, True):
            job = capture(model, target="u55", quantize=quantize).job
            assert Job.parse(job.to_json()).scheme == scheme


def test_each_board_has_its_own_verdict_and_its_own_baseline(service, capsys, tmp_path):
    def run(line):
        code = main([*f"run m.tflite {line} --json --server {service.url}".split()])
        return code, capsys.readouterr().out

    code, out = run("--board tiny.json --board roomy.json --board himax-we2 --junit j.xml")
    assert code == 1
    assert [(job["name"], job["result"]["cause"]) for job in json.loads(out)["jobs"]] == [
        ("m/tiny", "budget"),
        ("m/roomy", None),
        ("m", None),
    ]
    names = [case.get("name") for case in ElementTree.parse("j.xml").iter("testcase")]
    assert names == ["m/tiny", "m/roomy", "m"]
    (tmp_path / "base.json").write_text(out)
    gate = "--baseline base.json --regressions-only"
    for boards in ("--board roomy.json --board tiny.json", "--board himax-we2"):
        code, out = run(f"{boards} {gate}")
        assert (code, json.loads(out)["comparison"]["added"]) == (0, 0)


def test_pytest_collects_a_test_for_each_default_board(tmp_path):
    suite = {"defaults": {"board": ["alif-e7", "alif-e3"]}, "jobs": [RELU]}
    done = run_pytest(tmp_path, "--collect-only", files={"a.oprig.json": json.dumps(suite)})
    assert done.code == 0, done.output
    for board in ("alif-e7", "alif-e3"):
        assert f"m/{board}[ethos-u55-256-int8]" in done.output


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--oprig-baseline", ""], "--oprig-baseline: the value is empty"),
        (["--oprig-json=a.json", "--oprig-json", "b.json"], "--oprig-json: given twice"),
        (["--oprig-label=a=1", "--oprig-label=a=2"], "'a' is given twice"),
    ],
)
def test_pytest_refuses_such_flags_too(tmp_path, flags, said):
    done = run_pytest(tmp_path, *flags)
    assert done.code == pytest.ExitCode.USAGE_ERROR
    assert said in done.output


@pytest.mark.parametrize(
    ("line", "said"),
    [
        *(
            (f"run m.tflite --{flag}=", "the value is empty")
            for flag in ("board", "target", "method", "quantize", "baseline", "classes", "input")
        ),
        ("token list --data-dir=", "the value is empty"),
        ("run m.pte --method a --method b", "--method: given twice"),
        ("run m.pte --quantize --quantize 16a8w", "--quantize: given twice"),
        ("hunt --out o --target u55 --target u85", "--target: given twice"),
        ("bundle m.pte -o a --out b", "given twice"),
        ("worker --token secret1 --token secret2", "--token: given twice"),
        ("toolchain add new --python a --python b", "--python: given twice"),
    ],
)
def test_the_parser_refuses_an_empty_or_contradicted_flag(capsys, line, said):
    with pytest.raises(SystemExit) as raised:
        parse(line)
    err = capsys.readouterr().err
    assert (raised.value.code, said in err, "secret" in err) == (2, True, False)


def test_a_flag_may_repeat_itself_and_outranks_its_variable(monkeypatch):
    monkeypatch.setenv("OPRIG_BASELINE", "old.json")
    arguments = parse("run m.pte --method a --method a --baseline new.json")
    assert (arguments.method, arguments.baseline) == ("a", "new.json")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("m.tflite --target u55 --set seed=1 --set seed=2", "seed is given twice"),
        ("m.tflite --target u55 --set target=u85", "target is given twice"),
        ("m.tflite --board alif-e7 --set board=alif-e3", "board is given twice"),
        ("m.tflite --board tiny.json --set board.sram_bytes=1", "board.sram_bytes is given twice"),
        ("m.pt2 --quantize int8 --set quantize=16a8w", "quantize is given twice"),
        ("m.pt2 --quantize int8 --set quantize.scheme=16a8w", "quantize.scheme is given twice"),
        ("m.pte --input x.npy --set inputs=y.npy", "inputs is given twice"),
        (
            'm.pte --set expect.max_cycles=1 --set expect={"max_cycles":2}',
            "expect.max_cycles is given twice",
        ),
        ("m.tflite --target u55 --no-cache --set cache=true", "cache is given twice"),
        ("m.tflite --target u55 --toolchain a --set toolchain=b", "toolchain is given twice"),
        ("m.tflite --target u55 --label a=1 --label a=2", "'a' is given twice"),
        ("m.tflite --target u55 --set xfail=", "expected FIELD=VALUE"),
        ("m.tflite --target u55 --set board=[]", "a list"),
        ("m.tflite --target u55 --board empty.yaml", "expected one board"),
        ("m.pte --target u55 --quantize 16a8w", "a .pte is already compiled"),
    ],
)
def test_a_field_that_is_given_twice_or_in_vain_is_refused(capsys, line, said):
    assert main(["run", *line.split()]) == 2
    assert said in capsys.readouterr().err


def test_the_parts_of_a_field_add_up_in_any_order():
    parts = ["--set expect.max_cycles=1", '--set expect={"max_sram_bytes":2}']
    for flags in (parts, parts[::-1]):
        (job,) = jobs_of(load_files(parse(f"run m.tflite --target u55 {' '.join(flags)}")).run)
        assert (job.expect.max_cycles, job.expect.max_sram_bytes) == (1, 2)


def test_a_suite_beside_a_model_is_said_not_to_take_its_flags(capsys):
    suite = load_files(parse("run m.tflite suite.json --board himax-we2"))
    assert [job.board for job in jobs_of(suite.run)] == ["himax-we2", None]
    assert "suite.json: this suite runs as it is written" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["bundle", "explain", "shrink", "repro"])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("m.tflite --board alif-e7 --board himax-we2", "takes one job, so give one --board"),
        ("suite.json --target u55 --target u85", "takes one job, so give one --target"),
        ("boards.json", "holds 3 such jobs"),
        ("boards.json --board alif-e7", "its boards are himax-we2, tiny, roomy"),
        ("job-00ff --board alif-e7", "--board does not apply"),
    ],
)
def test_a_command_for_one_job_refuses_several(idle_service, capsys, command, line, said):
    assert main([command, *line.split(), "--server", idle_service.url]) == 2
    assert said in capsys.readouterr().err


def test_a_board_chooses_a_job_of_a_suite():
    assert find_job(parse("bundle boards.json --board tiny")).job.board.sram_bytes == 16
