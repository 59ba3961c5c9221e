"""A compile error, a fault at run time and an op on the CPU each name their layer."""

import hashlib
from unittest import mock

import pytest
from ruamel.yaml import YAML

from oprig.diagnosis.catalogue import faults
from oprig.rules.symptom import wording
from oprig_workers.internals import shortcuts
from oprig_workers.search import probe
from tests.jobs import normal, step, weight
from tests.serving import oprig
from tests.workers.in_process import result_of
from tests.workers.tflite_models import conv, split_by
from tools.conformance.tflite.building import Model

KNOWN = {fault.name: fault.job.to_json() | {"xfail": None} for fault in faults()}


def layer(module, *node):
    return step(*node) | {"module": module}


MASK = {
    "graph": [
        layer("body", "a", "conv2d", "$0", "$1"),
        layer("act", "t", "tanh", "$a"),
        layer("head.0", "b", "conv2d", "$t", "$2"),
        layer("head.1", "y", "sigmoid", "$b"),
    ],
    "inputs": [normal(1, 2, 4, 4), weight(4, 2, 1, 1), weight(3, 4, 1, 1)],
    "target": "ethos-u55-64",
}
# Only the second convolution has two readers.
RESIDUAL = {
    "graph": [
        layer("stem", "a", "conv2d", "$0", "$1"),
        layer("block.first", "b", "conv2d", "$a", "$2"),
        layer("block.second", "c", "conv2d", "$b", "$3"),
        layer("block", "y", "add", "$c", "$b"),
    ],
    "inputs": [normal(1, 4, 3, 3), *(weight(4, 4, 1, 1) for _ in range(3))],
    "target": "ethos-u55",
    "quantize": "16a8w",
}
POOLED = {
    "graph": [
        layer("small", "a", "avg_pool2d", "$0", [2, 2]),
        layer("large", "y", "avg_pool2d", "$a", [4, 5]),
    ],
    "inputs": [{"shape": [1, 2, 16, 20], "uniform": [0, 1]}],
    "target": "ethos-u55",
}


@pytest.fixture(autouse=True, scope="module")
def _quickly():
    with shortcuts.apply():
        yield


def diagnosed(job, blobs=None):
    return result_of(job | {"diagnose": True}, blobs)


def as_job(data, **fields):
    digest = hashlib.sha256(data).hexdigest()
    return {"program": {"blob": digest, "format": "tflite"}, **fields}, {digest: data}


def cancelling_transposes(*, after_a_cpu_op=False):
    model = Model()
    x = model.input([1, 8, 8, 8], "int8", 0.03)
    if after_a_cpu_op:
        floats = model.op("DEQUANTIZE", [conv(model, x, 8, 9)], model.tensor(x.shape, "float32"))
        x = model.op("QUANTIZE", [floats], model.tensor(x.shape, "int8", 0.04))
    y = conv(model, conv(model, x, 24, 1), 6, 2)
    for name, axes in ("there", [0, 3, 1, 2]), ("back", [0, 2, 3, 1]):
        moved = model.tensor([y.shape[axis] for axis in axes], "int8", y.scale, name=name)
        y = model.op("TRANSPOSE", [y, model.constant(axes)], moved, "TransposeOptions")
    rows = model.tensor([1, 384, 1], "int8", y.scale)
    y = model.op("RESHAPE", [y, model.constant(rows.shape)], rows)
    joined = model.tensor([1, 768, 1], "int8", y.scale)
    return model.serialize(
        [model.op("CONCATENATION", [y, y], joined, "ConcatenationOptions", axis=1)]
    )


def crashing_vela():
    model = Model()
    a = conv(model, model.input([1, 4, 4, 2], "int8", 0.03), 2, 1)
    wide = model.input([1, 2, 160, 2], "int32", 1e-6)
    b = model.op("QUANTIZE", [wide], model.tensor(wide.shape, "int16", 1e-3, name="narrowed"))
    return model.serialize([conv(model, a, 2, 2), b])


def test_a_faulting_command_names_its_layer_with_no_other_compile():
    with mock.patch.object(probe, "execute", side_effect=AssertionError):
        result = result_of(MASK)
    assert (result.cause, result.blame, result.explanation.step) == ("run", "after_lowering", "y")
    assert result.message.endswith("; it is in the layer `head.1` (sigmoid)")


def test_velas_own_error_puts_the_blame_on_it(client):
    summary = client.run(MASK | {"diagnose": False}).result.explanation.summary
    assert 'Vela is to blame: it reported "Address out of bounds' in summary


def test_the_layer_is_no_part_of_a_symptom():
    assert wording("it stops; it is in the layer `head` (add)") == wording("it stops")


@pytest.mark.parametrize(
    ("job", "cause", "fault", "rewrites"),
    [
        (MASK, "run", "a-table-after-a-transposition", {"head.1": "nhwc"}),
        (RESIDUAL, "compile", "wide-conv-with-two-readers", {"block.first": "pool_after"}),
        (POOLED, "delegation", None, {"large": "split_pool"}),
    ],
    ids=["mask", "residual", "pooled"],
)
def test_the_rewrite_that_is_offered_passes_on_the_npu_as_it_is_pasted(job, cause, fault, rewrites):
    result = diagnosed(job)
    assert (result.cause, result.known_fault and result.known_fault.name) == (cause, fault)
    assert f"it is in the layer `{next(iter(rewrites))}`" in result.message
    pasted = YAML(typ="safe").load(result.way_out.paste)
    assert pasted == {"rewrites": rewrites}
    again = result_of(job | pasted)
    assert (again.verdict, again.delegation.count, again.delegation.host_ops) == ("pass", 1, [])


def test_a_rewrite_that_does_not_pass_is_only_told_of():
    result = diagnosed(POOLED | {"expect": {"max_sram_bytes": 1}})
    (host_op,) = result.delegation.host_ops
    assert (host_op.layer, host_op.step, host_op.blame) == ("large", "y", "partitioner")
    assert result.way_out is None
    assert any("{large: split_pool}" in note and "max_sram_bytes" in note for note in result.notes)


def test_a_cell_that_writes_a_buffer_is_named_and_rewritten():
    job = KNOWN["a-recurrent-cell-that-writes-a-buffer"]
    result = diagnosed(job)
    assert result.known_fault.name == job["name"]
    assert result.explanation.step in ("c", "w")
    assert result.way_out.fields == {"rewrites": {"c": "plain_cell"}}


@pytest.mark.parametrize(
    ("name", "op", "stage"),
    [
        ("bools-compared-with-floats", "lt", "quantization"),
        ("conv-with-a-fed-weight", "conv2d", "lowering"),
        ("index-by-negative-inputs", "index", "lowering"),
        ("depthwise-conv-with-stride-4", "conv1d", "after_lowering"),
    ],
)
def test_an_innocent_node_is_not_named(name, op, stage):
    job = dict(KNOWN[name])
    slots = [f"${position}" for position in range(len(job["inputs"]) + 1)]
    graph = [
        step("before", "abs", slots[-1]),
        step("guilty", job.pop("op"), *slots[:-1]),
        step("after", "neg", "$before"),
    ]
    fields = {
        "graph": graph,
        "inputs": [*job["inputs"], normal(4)],
        "outputs": ["$guilty", "$after"],
    }
    with mock.patch("oprig_workers.diagnosis.known_faults.add_diagnosis"):
        found = diagnosed(job | fields).explanation
    assert (found.step, found.op, found.stage) == ("guilty", op, stage)


@pytest.mark.parametrize(("after_a_cpu_op", "index"), [(False, 1), (True, 4)])
def test_a_tflite_names_the_op_that_faults_and_is_rewritten(after_a_cpu_op, index):
    data = cancelling_transposes(after_a_cpu_op=after_a_cpu_op)
    job, blobs = as_job(data, target="u85", expect={"delegates": "any"})
    result = diagnosed(job, blobs)
    assert (result.cause, result.blame) == ("run", "after_lowering")
    assert result.message.endswith(f"it is in the layer `conv2` (CONV_2D, op {index})")
    assert result.way_out.fields == {"rewrites": {"there": "drop_transposes"}}
    both = {"there": "drop_transposes", "conv1": "pool_after"}
    again = result_of(job | {"rewrites": both, "layers": True}, blobs)
    assert (again.verdict, "MAX_POOL_2D" in [one.op for one in again.layers]) == ("pass", True)


@pytest.mark.parametrize(
    ("rewrites", "said"),
    [
        ({"thare": "drop_transposes"}, "'there'"),
        ({"conv1": "drop_transposes"}, "cannot be applied"),
    ],
)
def test_a_tflite_refuses_a_rewrite_that_does_not_fit(rewrites, said):
    result = result_of(*as_job(cancelling_transposes(), target="u85", rewrites=rewrites))
    assert (result.cause, said in result.message) == ("invalid_job", True)


def test_a_tflite_names_the_op_that_vela_leaves_to_the_cpu():
    result = result_of(*as_job(split_by("SIN"), target="u55", explain=True))
    (sine,) = (one for one in result.delegation.host_ops if one.op == "SIN")
    assert (sine.step, sine.blame, result.explanation.step) == ("2", "vela", "2")
    assert f"it is in the layer `{sine.layer}`, which Vela has refused" in result.message


def test_a_crash_of_vela_names_its_op_by_default_and_in_explain(service, client, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(data := crashing_vela())
    client.upload(data)
    result = client.run(as_job(data, target="u85")[0]).result
    assert (result.cause, result.blame) == ("compile", "after_lowering")
    assert "SIGSEGV" in result.message
    assert result.message.endswith("it is in the layer `narrowed` (QUANTIZE, op 1)")
    done = oprig("explain", path, "--target=u85", f"--server={service.url}")
    assert done.returncode == 0, done.stderr
    assert "`narrowed` (QUANTIZE, op 1) does not compile" in " ".join(done.stdout.split())
    assert "explaining: " in done.stderr
