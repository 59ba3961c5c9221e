"""A failing job is told of the known fault that it has met, and of a workaround."""

from unittest import mock

import pytest
import torch
from ruamel.yaml import YAML

from oprig import Job, Result
from oprig.diagnosis.catalogue import faults
from oprig.diagnosis.nodes import as_graph
from oprig.diagnosis.patterns import ANY_OP, contains, pattern_of
from oprig.job.change import Change
from oprig.protocol.result import KnownFault
from oprig.reports.explanation import explain
from oprig.rules.other_toolchains import worth_trying
from oprig_workers.diagnosis import excerpts
from oprig_workers.frontends.pytorch import lowering
from oprig_workers.frontends.pytorch.node_values import values_of
from oprig_workers.internals import shortcuts
from oprig_workers.search import trying
from oprig_workers.tensors.job_data import load_job_data
from tests.jobs import NEG_OF_RELU, buried, normal, op, step, weight
from tests.serving import run_all
from tests.workers.in_process import result_of

aten = torch.ops.aten
# Its sizes are not those of the known fault's job, and it meets the fault twice.
PERCEPTRON = {
    "graph": [
        step("t", "tanh", "$0"),
        step("a", "linear", "$t", "$1") | {"module": "body.0"},
        step("r", "relu", "$a") | {"module": "body.1"},
        step("b", "linear", "$r", "$2") | {"module": "body.2"},
        step("s", "relu", "$b") | {"module": "body.3"},
        step("y", "linear", "$s", "$3") | {"module": "head"},
    ],
    "inputs": [normal(3, 10), weight(12, 10), weight(7, 12), weight(5, 7)],
    "target": "ethos-u85",
    "quantize": "16a8w",
}
JOBS = {
    "perceptron": PERCEPTRON,
    "buried": buried(2, 2),
    "crash": op(
        "logical_or", *({"shape": s, "bernoulli": 0.5} for s in ([4, 5], [5])), target="u85"
    ),
    "unasked": NEG_OF_RELU | {"diagnose": False},
    "expected": NEG_OF_RELU | {"xfail": "known"},
}


@pytest.fixture(scope="module")
def results(client):
    return {name: record.result for name, record in run_all(client, JOBS).items()}


@pytest.mark.parametrize(
    ("name", "fault", "steps"),
    [
        ("perceptron", "a-perceptron-in-16-bits", ["a", "r", "b"]),
        ("buried", "neg-of-relu", ["r", "y"]),
        ("crash", "logical-ops-of-two-ranks", ["logical_or"]),
    ],
)
def test_the_fault_is_named_and_the_job_still_fails(results, name, fault, steps):
    known = results[name].known_fault
    assert (results[name].verdict, known.name, known.steps) == ("fail", fault, steps)


def test_a_way_out_covers_every_place_that_has_the_fault(results):
    assert results["perceptron"].way_out.fields["quantize"]["layers"] == {
        "body.1": False,
        "body.3": False,
    }


def test_the_versions_are_told(results):
    said = "\n".join(explain(results["perceptron"]))
    assert "It is in ethos-u-vela 5.1.0; ethos-u-vela 5.2.0 fixes it." in said


@pytest.mark.parametrize("name", ["perceptron", "buried"])
def test_the_way_out_passes_as_it_is_pasted(client, results, name):
    way = results[name].way_out
    assert YAML(typ="safe").load(way.paste) == way.fields
    assert f"  {way.paste.splitlines()[0]}" in explain(results[name])
    result = client.run(JOBS[name] | way.fields).result
    assert (result.verdict, result.executed) == ("pass", "command_stream")


@pytest.mark.parametrize("name", ["unasked", "expected"])
def test_some_failures_are_not_looked_into(results, name):
    result = results[name]
    assert (result.cause, result.known_fault, result.way_out) == ("mismatch", None, None)


def test_another_fault_in_the_same_ops_is_not_taken_for_the_known_one():
    """Here `neg` is wrong by itself. The tries are counted too."""
    lower = lowering.to_edge_transform_and_lower

    def spoiling(exported, **options):
        for node in exported.graph.find_nodes(op="call_function", target=aten.neg.default):
            node.target = aten.tanh.default
        exported.graph_module.recompile()
        return lower(exported, **options)

    with (
        shortcuts.apply(),
        mock.patch.object(lowering, "to_edge_transform_and_lower", spoiling),
        mock.patch.object(excerpts, "probe", wraps=excerpts.probe) as cut,
        mock.patch.object(trying, "probe", wraps=trying.probe) as whole,
    ):
        result = result_of(NEG_OF_RELU | {"target": "tosa", "quantize": True, "diagnose": True})
    assert (result.cause, result.known_fault) == ("mismatch", None)
    assert (cut.call_count, whole.call_count) == (1, 1)


@pytest.mark.parametrize("fault", faults(), ids=lambda fault: fault.name)
def test_a_known_fault_has_its_own_form_and_is_more_than_an_ops_name(fault, tmp_path):
    graph = as_graph(fault.job)
    assert contains(
        pattern_of(graph, values_of(graph, load_job_data(graph, tmp_path))), fault.pattern
    )
    says = fault.job.labels.get("says")
    assert says or fault.cause in ("mismatch", None)
    named = sum(ANY_OP not in part.ops for part in fault.pattern)
    assert says or named > 1 or any(part.traits for part in fault.pattern)
    assert fault.seen_in


@pytest.mark.parametrize(
    ("mended_in", "has_way", "warm", "explaining", "tried"),
    [
        ("ethos-u-vela 5.2.0", True, [], False, []),
        ("ethos-u-vela 5.2.0", True, ["new", "old"], False, ["new"]),
        ("ethos-u-vela 5.2.0", False, [], False, ["new"]),
        ("ethos-u-vela 5.2.0", True, [], True, ["new"]),
        (None, False, ["new"], False, []),
        (None, False, ["old"], True, ["old", "new"]),
    ],
)
def test_another_toolchain_is_loaded_only_for_a_reason(mended_in, has_way, warm, explaining, tried):
    versions = {"default": "5.1.0", "new": "5.2.0", "old": "5.0.0"}
    known = KnownFault(name="", summary="", steps=[], versions=[], mended_in=mended_in, evidence="")
    way = Change(summary="", fields={}, paste="") if has_way else None
    result = Result(verdict="fail", cause="mismatch", known_fault=known, way_out=way)
    toolchains = {name: {"ethos-u-vela": version} for name, version in versions.items()}
    job = Job.parse(PERCEPTRON | {"explain": explaining})
    assert worth_trying(job, result, toolchains, warm) == tried
