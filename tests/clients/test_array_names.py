"""Each array reaches the input or output that it is named for, or is refused."""

import io
from collections import namedtuple

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from oprig import CaptureError, InvalidRequest, load_suite
from oprig.capture import capture
from oprig.capture.headers import read_header
from oprig_workers.frontends.tflite.model import schema
from oprig_workers.frontends.tflite.writing import pack
from tools.conformance.tflite.building import Model

A, B, C = (np.full((1, 4), value, np.float32) for value in (1, 2, 3))
KERAS = ["serving_default_a:0", "serving_default_b:0"]
CALLS = ["StatefulPartitionedCall:1", "StatefulPartitionedCall:0"]


def tflite(inputs=("a", "b"), outputs=("less", "sum"), signature=None):
    model = Model()
    given = [model.input([1, 4], "int8", 0.1, name=name) for name in inputs]
    made = [
        model.op(op, given, model.tensor([1, 4], "int8", 0.1, name=name), f"{op.title()}Options")
        for op, name in zip(("SUB", "ADD"), outputs, strict=True)
    ]
    file = schema.ModelT.InitFromPackedBuf(model.serialize(made), 0)
    if signature:
        maps = [schema.TensorMapT(name=name, tensorIndex=at) for name, at in signature.items()]
        file.signatureDefs = [schema.SignatureDefT(maps[:2], maps[2:], "serving_default")]
    return pack(file)


@pytest.fixture
def npz(tmp_path):
    def save(*arrays, **named):
        np.savez(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npz", *arrays, **named)
        return path

    return save


def firsts(tensors, blobs):
    """The first value of each tensor, which tells A, B and C apart."""
    return [np.frombuffer(blobs[tensor.blob], tensor.dtype)[0] for tensor in tensors]


def taken(model, inputs=None, **fields):
    job, blobs = capture(model, inputs, target="u55", **fields)
    tensors = job.samples.inputs if job.samples else job.expect.outputs or job.inputs
    return firsts(tensors, blobs)


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        (tflite(), "a", "b"),
        (tflite(), "A", "B"),
        (tflite(KERAS), "a", "b"),
        (tflite(KERAS), *KERAS),
        (tflite(["input_2_int8", "input_1_int8"]), "input_2", "input_1"),
        # The signature has the last word, unless it is of other tensors.
        (tflite(["b", "a"], signature={"b": 1, "a": 0}), "a", "b"),
        (tflite(signature={"a": 1, "b": 3}), "a", "b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tflite_takes_its_inputs_by_name(npz, model, first, second):
    arrays = {second: B, first: A}
    for given in (npz(labels=np.arange(1), **arrays), arrays):
        assert taken(model, given) == taken(model, samples=given) == [1, 2]


def test_each_array_keeps_its_own_dtype(npz):
    assert taken(tflite(), samples=npz(b=B.astype(np.int64), a=A.astype(np.float64))) == [1, 2]


def test_a_tflite_takes_its_outputs_by_name(npz):
    model = tflite(KERAS, CALLS, {"a": 0, "b": 1, "sum": 3, "less": 2})
    for outputs in (npz(sum=C, less=B, a=A), {"sum": C, "less": B}, {CALLS[1]: C, CALLS[0]: B}):
        assert taken(model, expect={"outputs": outputs}) == [2, 3]
    with pytest.raises(CaptureError, match="'product' is none of the outputs"):
        taken(model, expect={"outputs": npz(sum=C, less=B, product=A)})
    with pytest.raises(CaptureError, match="their numbers speak against"):
        taken(tflite(KERAS, CALLS), expect={"outputs": npz(output_0=B, output_1=C)})


def test_a_suite_goes_by_names_too(npz, tmp_path):
    (tmp_path / "m.tflite").write_bytes(tflite(KERAS))
    file = npz(b=B, a=A).name
    text = f"{{model: m.tflite, target: u55, inputs: {file}, samples: {{inputs: {file}}}}}"
    (tmp_path / "suite.yaml").write_text(text)
    suite = load_suite(tmp_path / "suite.yaml")
    (entry,) = suite.run.entries()
    for tensors in (entry["inputs"], entry["samples"]["inputs"]):
        assert [suite.blobs[tensor["blob"]] for tensor in tensors] == [A.tobytes(), B.tobytes()]


def test_names_that_say_nothing_go_in_order(npz):
    for file in (npz(A, B), npz(q=A, p=B), npz(x0=A, x1=B), npz(a_test=A, b_test=B)):
        assert taken(tflite(), samples=file) == [1, 2]


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (("b", "c"), "'b' stands where a should; name the arrays a, b"),
        (("a", "c"), "'c' stands where b should"),
        (("b_test", "a_test"), "'b_test' stands where a should"),
        (("x1", "x0"), "x1, x0, which their numbers speak against"),
    ],
)
def test_names_that_speak_against_the_order_are_refused(npz, names, said):
    file = npz(**dict.fromkeys(names, A))
    for model in (tflite(), lambda a, b: a - b):
        for fields in ({"inputs": file}, {"samples": file}):
            with pytest.raises(CaptureError, match=said):
                taken(model, **fields)


def test_an_array_that_was_meant_to_be_used_is_not_left_out(npz, tmp_path):
    np.save(tmp_path / "more.npy", C)
    with pytest.raises(CaptureError, match="but got 3"):
        taken(tflite(), samples=[npz(a=A, b=B), tmp_path / "more.npy"])
    job, _ = capture(lambda x: -x, A, target="u55", samples=npz(x=A, x2=B, x3=C))
    assert job.samples.count == 3


class Keywords(nn.Module):
    def forward(self, x, gain, *, b, c):
        return {"less": x * gain - b, "sum": x + c}


def test_a_pte_names_only_its_keywords_and_the_items_of_its_dicts(npz):
    x, b, c = map(torch.tensor, (A, B, C))
    pte = to_edge(torch.export.export(Keywords(), (x, 3), {"b": b, "c": c})).to_executorch().buffer
    assert read_header(pte).input_names == [["", "b", "c"]]
    for file in (npz(A, B, C), npz(z=A, y=B, x=C), npz(c=C, b=B, picture=A)):
        assert taken(pte, file) == taken(pte, samples=file) == [1, 2, 3]
    assert taken(pte, (x, 3), kwargs={"c": c, "b": b}) == [1, 2, 3]
    assert taken(pte, expect={"outputs": npz(sum=C, less=B)}) == [2, 3]
    with pytest.raises(CaptureError, match="'c' stands where"):
        taken(pte, npz(c=C, y=B, z=A))
    # The program names its own target, which must not take the place of an empty one.
    with pytest.raises(InvalidRequest, match="unknown target ''"):
        capture(pte, target="")


def test_a_function_takes_samples_and_calibration_by_its_parameters(npz):
    file = npz(b=B, a=A)
    assert taken(lambda a, b: a - b, (C, C), samples=file) == [1, 2]
    job, blobs = capture(lambda a, b: a - b, (C, C), target="u55", quantize={"calibration": file})
    assert firsts(job.quantize.calibration[0], blobs) == [1, 2]


@pytest.mark.parametrize("kind", [dict, namedtuple("Results", "less sum")])
def test_a_modules_outputs_go_by_name(npz, kind):
    for outputs in (npz(sum=C, less=B), {"sum": C, "less": B}):
        found = taken(lambda a: kind(less=a - 1, sum=a + 1), A, expect={"outputs": outputs})
        assert found == [2, 3]


def test_a_keyword_is_given_once():
    with pytest.raises(CaptureError, match="'b' is given twice"):
        taken(lambda a, b: a - b, {"a": A, "b": B}, kwargs={"b": C})


X = torch.tensor(A)


class Less(nn.Module):
    def forward(self, a, b):
        return a - b


@pytest.mark.parametrize(
    ("module", "fields"),
    [
        (Less(), {"inputs": (X, X)}),
        (Less(), {"inputs": (A, A)}),
        (Less(), {"inputs": (X, X.view(1, 4))}),
        (Less(), {"inputs": {"a": X, "b": X}}),
        (Less(), {"inputs": X, "kwargs": {"b": X}}),
        (Less(), {"samples": [(X, X)]}),
        (Less(), {"quantize": {"calibration": [(X, X)]}}),
        (lambda pair: pair["a"] - pair["b"][0], {"inputs": ({"a": X, "b": [X]},)}),
    ],
)
def test_one_tensor_for_two_arguments_is_read_as_both(module, fields):
    job, _ = capture(module, target="u55", **fields)
    assert job.graph[0].args == ["$0", "$1"]


def test_an_input_that_is_a_buffer_does_not_take_its_place():
    class Offset(nn.Module):
        def forward(self, x):
            return x - self.offset

    module = Offset()
    module.register_buffer("offset", X)
    assert capture(module, X, target="u55").job.graph[0].args == ["$0", "$1"]


def test_a_sample_that_is_also_a_keyword_stays_itself():
    other = torch.tensor(B)
    assert taken(Less(), X, kwargs={"b": other}, samples=[other]) == [2, 2]


def test_both_inputs_reach_the_device(client):
    result = client.check(Less(), (X, X), samples=[(3 * X, X)], target="portable")
    assert np.load(io.BytesIO(client.download(result.artifacts["output0.npy"])))[0, 0] == 2


def test_a_program_that_was_exported_with_one_tensor_twice_is_refused(tmp_path):
    program = torch.export.export(Less(), (X, X))
    torch.export.save(program, tmp_path / "twice.pt2")
    for model, inputs in (
        (program, (A, B)),
        (tmp_path / "twice.pt2", None),
        (program.module(), (X, X)),
    ):
        with pytest.raises(CaptureError, match=r"never reads a.*\(x, x\.clone\(\)\)"):
            taken(model, inputs)
    assert taken(torch.export.export(Less(), (X, X.clone())), (X, X)) == [1, 1]
    assert taken(torch.export.export(Less(), (X, X.clone())).module(), (X, X)) == [1, 1]
