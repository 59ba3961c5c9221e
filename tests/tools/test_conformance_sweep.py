"""The command, its files and its child processes."""

import os
import signal

import pytest

from oprig_simulators import ethosu
from oprig_simulators.tosa.dtypes import INT8
from tests.simulators.tosa.graphs import Builder
from tools.conformance import results, vela
from tools.conformance.__main__ import main
from tools.conformance.cases import plan
from tools.conformance.corpus import Corpus, Delegate, Source
from tools.conformance.isolation import Lost, isolated


@pytest.fixture
def corpus(tmp_path):
    """One test of a TRANSPOSE, for a U55."""
    builder = Builder()
    x = builder.input(INT8, (4, 8))
    builder.output(builder.apply("TRANSPOSE", [x], INT8, (8, 4), perms=[1, 0]))
    corpus = Corpus(tmp_path)
    delegate = Delegate(
        graph=corpus.add_graph(builder.serialize(), None),
        tosa_spec="TOSA-1.0+INT",
        vela_flags=vela.flags_for("ethos-u55-128"),
    )
    corpus.add_source(Source(name="test_t.py::test_t_u55_INT", delegates=(delegate,)))
    return corpus


def sweep(corpus, *options):
    return main(["--directory", str(corpus.directory), "--stage", "compare", *options])


def runs(corpus):
    return (corpus.directory / "results.jsonl").read_text().count("\n")


def test_a_sweep_writes_tables_by_target_and_operator(corpus):
    assert sweep(corpus) == 0
    report = (corpus.directory / "report.md").read_text()
    assert "| ethos-u55-128/Shared_Sram | 1 | 1 | 1 |" in report
    assert "| tosa-int | 1 | 1 | 1 |" in report
    assert "| TRANSPOSE |" in report


def test_a_sweep_resumes_and_reruns_only_a_changed_simulator(corpus, monkeypatch, capsys):
    assert sweep(corpus, "--target", "tosa") == 0
    assert runs(corpus) == 1
    assert sweep(corpus) == sweep(corpus) == 0
    assert runs(corpus) == 4

    digest = results.code_digest
    monkeypatch.setattr(results, "code_digest", lambda name: digest(name) * (1 + (name == "tosa")))
    assert sweep(corpus, "--stage", "report") == 3
    assert "1 cases ran on other code" in capsys.readouterr().out
    assert sweep(corpus) == 0
    assert runs(corpus) == 5


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        (lambda _blob, inputs, **_: inputs, "of 32 differ"),
        (lambda *_, **__: os.abort(), "died of SIGABRT"),
    ],
)
def test_a_wrong_simulator_fails_the_sweep(corpus, monkeypatch, capsys, wrong, detail):
    monkeypatch.setattr(ethosu, "run", wrong)
    assert sweep(corpus, "--samples", "0") == 1
    assert detail in capsys.readouterr().out
    assert sweep(corpus, "--failed") == 1
    assert "tosa-int" not in capsys.readouterr().out


def test_a_case_that_runs_out_of_time_is_no_success_and_is_tried_again(corpus, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(ethosu, "run", lambda *_, **__: any(iter(bool, True)))
        assert sweep(corpus, "--samples", "0", "--cpu-seconds", "0.3") == 3
    assert "1 cases ran out of time" in capsys.readouterr().out
    assert sweep(corpus, "--samples", "0") == 0


def test_a_sweep_of_part_or_of_nothing_is_no_success(corpus, capsys):
    assert sweep(corpus, "--operator", "conv2d") == 3
    assert sweep(corpus, "--operator", "transpose") == 0
    corpus.add_planned(["test_abs.py::test_abs_u55_INT"])
    assert sweep(corpus) == 3
    assert "1 tests were not collected" in capsys.readouterr().out
    assert sweep(corpus, "--file", "test_t.py") == 0


def test_a_line_cut_short_is_dropped(corpus):
    with (corpus.directory / "tests.jsonl").open("a") as file:
        file.write('{"name": "interr')
    assert len(corpus.sources()) == 1
    corpus.add_source(Source(name="next"))
    assert [source.name for source in corpus.sources()][1:] == ["next"]


def test_a_shared_graph_counts_once_and_more_samples_extend_fewer(corpus):
    (source,) = corpus.sources()
    sources = [source, source.model_copy(update={"name": "twin"})]
    few, many = plan(sources, 2), plan(sources, 99)
    assert [len(case.tests) for case in few] == [2] * 4
    assert many[:4] == few
    assert {case.target.name for case in many} == {
        "tosa-int",
        *(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)),
        *(f"ethos-u65-{macs}" for macs in (256, 512)),
    }


def test_a_crash_or_an_endless_loop_costs_one_item(tmp_path):
    def work(item):
        if item == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if item == "exit":
            os._exit(7)
        while item == "loop":
            pass
        return item.upper()

    items = ["a", "crash", "b", "exit", "loop", "c"]
    assert dict(isolated(work, items, cpu_s=0.3, log=tmp_path / "log")) == {
        "a": "A",
        "crash": Lost("the process died of SIGSEGV"),
        "b": "B",
        "exit": Lost("the process exited with status 7"),
        "loop": Lost("the process used up its time"),
        "c": "C",
    }


def test_upstream_tests_become_graphs_that_run_exactly(tmp_path, capsys):
    corpus, tests = Corpus(tmp_path), "test_fill_scalar.py::test_fill_scalar_u55_INT"
    assert sweep(corpus, "--stage", "collect", "--file", tests) == 0
    assert sweep(corpus, "--samples", "0") == 0
    printed = capsys.readouterr().out
    assert "| U55 | 2 | 2 |" in printed
    assert "| ethos-u55-128/Shared_Sram |" in printed
    assert all(corpus.own_inputs(source.delegates[0].graph) for source in corpus.sources())
