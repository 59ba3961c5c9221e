"""A board's dump that differs is explained only by a cause that accounts for all of it."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime

from oprig.cli import main
from oprig.rules.bounds import Bounds
from oprig_workers.judging.dumps import Dump, diagnose_dump
from oprig_workers.judging.quant_params import QuantParams
from tests.workers import tflite_models as models

RNG = np.random.default_rng(0)
GOT = RNG.integers(-100, 100, (1, 6, 5, 8), np.int8)
QPARAMS = QuantParams(0.25, 11, -128, 127)


def spliced(start, stop, values, into=GOT):
    flat = into.flatten()
    flat[start:stop] = values
    return flat.reshape(into.shape)


def cause_of(want, got=GOT, bounds=Bounds(0, 0, 0, 1)):  # noqa: B008
    found = diagnose_dump(Dump(got, want, bounds, QPARAMS), [got], [GOT[:, ::-1]])
    return found and found.cause


@pytest.mark.parametrize("as_floats", [False, True])
@pytest.mark.parametrize(
    ("want", "cause"),
    [
        (GOT.transpose(0, 3, 1, 2).reshape(GOT.shape), "layout"),
        (GOT.transpose(0, 3, 1, 2), "layout"),
        (GOT ^ np.int8(-128), "sign"),
        (GOT.view(np.uint8), "sign"),
        (GOT - 11, "zero_point"),
        (GOT + 5, "zero_point"),
        (spliced(64, 128, GOT.flat[:64]), "stale_cache"),
        (spliced(16, 48, 0), "stale_cache"),
        (GOT + 1, None),
        (GOT // 2, None),
        (spliced(70, 71, 99), None),
        (spliced(75, 140, GOT.flat[:65]), None),
        (spliced(64, 128, GOT.flat[64:128] + 1), None),
        (spliced(9, 10, 120, GOT - 11), None),
        (spliced(9, 10, 120, GOT.transpose(0, 3, 1, 2)), None),
    ],
)
def test_a_cause_is_named_only_if_it_explains_every_element(want, cause, as_floats):
    if as_floats:
        assert cause_of(*map(QPARAMS.dequantize, (want, GOT)), Bounds(0, 0, 1, 0.25)) == cause
    else:
        assert cause_of(want) == cause


def test_memory_that_nothing_wrote_is_stale():
    assert [cause_of(want) for want in (GOT * 0, GOT[:, ::-1])] == ["stale_cache"] * 2


def test_noise_has_no_cause():
    rng = np.random.default_rng(1)
    for share in np.linspace(0.01, 1, 300):
        noise = rng.integers(-128, 128, GOT.shape, np.int8)
        assert cause_of(np.where(rng.random(GOT.shape) < share, noise, GOT)) is None


def two_heads(channels=64):
    model = models.Model()
    x = model.input([1, 8, 8, 3], "int8", 0.03)
    heads = [
        models.conv(model, models.conv(model, x, 64, n), size, n + 2)
        for n, size in enumerate([64, channels])
    ]
    return model.serialize(heads)


def micro(model, x):
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**20)
    interpreter.set_input(np.ascontiguousarray(x), 0)
    interpreter.invoke()
    return [np.array(interpreter.get_output(n)) for n in (0, 1)]


def desktop(model, x):
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(one["index"]) for one in interpreter.get_output_details()]


X = RNG.integers(-60, 60, (1, 8, 8, 3), np.int8)


def command(folder, model, dumps):
    (folder / "m.tflite").write_bytes(model)
    X.tofile(folder / "x.bin")
    words = ["run", str(folder / "m.tflite"), "--target", "u55", "--input", str(folder / "x.bin")]
    for n, dump in enumerate(dumps):
        dump.tofile(folder / f"dump{n}.bin")
        words += ["--expect", str(folder / f"dump{n}.bin")]
    return words


@pytest.mark.parametrize(
    ("board", "cause", "words"),
    [
        (lambda m: micro(m, X)[::-1], "swapped", "are those of output 1"),
        (lambda m: micro(m, X ^ np.int8(-128)), "sign", "if input 0 is off by 128"),
        (lambda m: micro(m, X.transpose(0, 3, 1, 2).reshape(X.shape)), "layout", "channels first"),
        (lambda m: micro(m, X[:, ::-1]), None, "check `expect.outputs`"),
        (lambda m: desktop(m, X), "desktop_kernels", "optimized kernels"),
    ],
)
def test_the_command_says_why_a_dump_differs(service, tmp_path, capsys, board, cause, words):
    model = two_heads()
    assert main([*command(tmp_path, model, board(model)), "--server", service.url, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)["jobs"][0]["result"]
    assert {one["explained_by"] for one in result["outputs"] if not one["passed"]} == {cause}
    assert words in result["message"]


def test_swapped_dumps_of_two_sizes_are_refused_as_such(tmp_path, capsys):
    model = two_heads(channels=16)
    assert main(command(tmp_path, model, micro(model, X)[::-1])) == 2
    assert "swapped" in capsys.readouterr().err
