"""`.tflite` files, from before and after Vela."""

import io
import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from ethosu.vela import vela
from tflite_micro import runtime

from oprig.capture import capture
from oprig.capture.headers import read_header
from oprig.cli import main
from oprig.errors import CaptureError, InvalidRequest
from oprig_simulators import SimulatorError
from oprig_workers.frontends.tflite import compiling, kernels
from oprig_workers.frontends.tflite.model import PLAN, load, schema
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.writing import changed, pack
from tests.jobs import COSH
from tests.serving import clean_environment, outcome, run_all
from tests.workers import tflite_models as models
from tests.workers.in_process import result_of

INT8 = models.classifier()
X = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 3), np.int8)
ANY = {"expect": {"delegates": "any"}}


def micro(data, *inputs):
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=2**20)
    for index, array in enumerate(inputs):
        interpreter.set_input(array, index)
    interpreter.invoke()
    return interpreter.get_output(0)


def job_of(client, data, inputs=None, **fields):
    job, blobs = capture(data, inputs, **fields)
    for blob in blobs.values():
        client.upload(blob)
    return job.to_json()


def run(client, data, inputs=None, **fields):
    return client.run(job_of(client, data, inputs, **fields))


def array(client, record, name):
    return np.load(io.BytesIO(client.artifact(record, f"{name}.npy")))


def test_a_model_is_exact_on_every_npu(client):
    files = {
        "int8": INT8,
        "16a8w": models.classifier("int16"),
        "floats": models.classifier(floats=True),
    }
    jobs = {
        f"{name} {npu}": {"program": {"blob": client.upload(data)}, "target": npu}
        for name, data in files.items()
        for npu in ("u55-64", "u65", "u85")
    }
    for name, record in run_all(client, jobs).items():
        result, (output,) = record.result, record.result.outputs
        assert (outcome(record), result.executed) == ("pass", "command_stream"), result.message
        assert (result.compared, output.max_abs_error, output.weak) == ("reference", 0, False)
        assert record.scheme == ("16a8w" if "16" in name else "int8")
        want = micro(files[name.split()[0]], array(client, record, "input0"))
        np.testing.assert_array_equal(array(client, record, "output0"), want)
        assert result.performance.cycles.value > 0
        assert {"program.tflite", "vela0_summary.csv", "vela0_layers.csv"} <= set(result.artifacts)


def test_check_takes_a_path_and_floats_and_uses_the_cache(client, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(INT8)
    scale = load(INT8).main.inputs[0].qparams.scale
    first, again = (client.check(path, x, board="himax-we2") for x in (X, X * scale))
    assert again.cached
    assert first.artifacts["output0.npy"] == again.artifacts["output0.npy"]
    arena = {part.name: part.bytes for part in first.memory.parts if part.memory == "sram"}
    assert first.program.arena_bytes == sum(arena.values()) > arena["tensor arena"] >= X.nbytes
    with pytest.raises(CaptureError, match="name a target or a board"):
        client.check(path, X)


def test_a_model_that_does_not_fit_is_a_failure(client):
    record = run(client, models.classifier(side=64), board={"target": "u55", "sram_bytes": 9000})
    assert outcome(record) == "fail/budget"
    assert "the largest part is the tensor arena" in record.result.message
    cached = run(client, INT8, target="u65").result.memory.parts
    assert {(p.name, p.memory) for p in cached} >= {
        ("fast scratch", "sram"),
        ("tensor arena", "dram"),
    }


@pytest.mark.parametrize("flags", [[], ["--debug-force-legacy-core"]], ids=["new", "old"])
def test_a_compiled_file_runs_as_it_is(client, tmp_path, flags):
    source = models.split_by("SIN")
    (path := tmp_path / "m.tflite").write_bytes(source)
    vela.main([str(path), "--accelerator-config=ethos-u55-64", f"--output-dir={tmp_path}", *flags])
    data, x = (tmp_path / "m_vela.tflite").read_bytes(), X[:, :6, :6]
    want = micro(source, x)
    record = run(client, data, x, expect={"outputs": want})
    assert (outcome(record), record.target) == ("pass", "ethos-u55-64"), record.result.message
    assert (record.result.compared, record.result.delegation.count) == ("expected", 2)
    want.flat[want.argmax()] -= 1
    assert outcome(run(client, data, x, expect={"outputs": want})) == "fail/mismatch"
    loose = run(client, data, x, expect={"outputs": want}, tolerance={"qtol": 1})
    assert outcome(loose) == "pass"
    other = run(client, data, target="u85").result
    assert other.cause == "invalid_job"
    assert "ethos-u55-64, but the job's target is ethos-u85-128" in other.message
    with pytest.raises(InvalidRequest, match="needs the right outputs"):
        client.check(data, x)


def test_an_op_on_the_cpu_runs_and_says_why(client):
    job = job_of(client, models.split_by("SIN"), target="u55")
    records = run_all(
        client,
        {
            "plain": job,
            "listed": job | {"expect": {"delegates": 2, "host_ops": {"SIN": 1}}},
            "misspelt": job | {"expect": {"host_ops": {"SINE": 0}}},
            "float": job_of(client, models.in_floats(), target="u55"),
            "custom": job_of(client, models.split_by("CUSTOM", custom="Own"), target="u55", **ANY),
            "fvp": job | {"runner": "fvp"},
            "tosa": job | {"runner": "tosa"},
        },
    )
    assert {name: outcome(record) for name, record in records.items()} == {
        "plain": "fail/delegation",
        "listed": "pass",
        "misspelt": "error/invalid_job",
        "float": "fail/delegation",
        "custom": "error/unsupported",
        "fvp": "error/no_runner",
        "tosa": "error/no_runner",
    }
    said = {name: record.result.message for name, record in records.items()}
    assert "SIN stays on the CPU: Unsupported opType" in said["plain"]
    assert "Own" in said["custom"]
    assert "runs only ExecuTorch" in said["fvp"]
    assert (records["float"].scheme, records["float"].result.executed) == ("float", "kernels")
    assert records["float"].result.outputs[0].passed


def test_samples_give_an_accuracy(client):
    samples = np.random.default_rng(1).integers(-128, 128, (20, 8, 8, 3), np.int8)
    classes = np.array([micro(INT8, sample[None]).argmax() for sample in samples])
    classes[:5] = (classes[:5] + 1) % 5
    record = run(client, INT8, samples=samples, classes=classes, target="u55")
    accuracy = record.result.samples.accuracy
    assert (outcome(record), accuracy.device, accuracy.quantized) == ("pass", 0.75, 0.75)
    gated = client.run(record.job | {"expect": {"min_accuracy": 0.8}})
    assert outcome(gated) == "fail/quantization"


@pytest.mark.parametrize(("ordered", "last"), [(True, 3), (False, 1)])
def test_state_carries_over_only_between_ordered_samples(client, ordered, last):
    fields = {"samples": np.ones((3, 4), np.int8), "ordered": ordered, "target": "u55"}
    job = job_of(client, models.accumulator(), **fields)
    # Its last sample alone is misclassified, and so is the worst.
    classes = {"data": [0, 0, 1]}
    record = client.run(job | {"samples": job["samples"] | {"classes": classes}})
    assert (outcome(record), record.result.executed) == ("pass", "command_stream")
    assert array(client, record, "output0").tolist() == [[last] * 4]


def test_vela_reads_a_variable_before_it_is_initialized(client):
    data, ones = models.accumulator(initialized=True), np.ones((1, 4), np.int8)
    uncompiled = TfliteProgram(load(data)).start()
    assert [uncompiled([ones])[0].max() for _ in range(2)] == [6, 7]
    record = run(client, data, ones, target="u55")
    assert outcome(record) == "fail/mismatch"
    assert "the first op that goes wrong is READ_VARIABLE" in record.result.message
    order = [op.name for op in load(client.artifact(record, "program.tflite")).main.ops]
    assert order.index("READ_VARIABLE") < order.index("CALL_ONCE")


def test_branches_run_on_the_u85_and_vela_refuses_them_on_the_u55(client):
    data, x = models.branching(), X.reshape(-1)[None, :8]
    for flag in ([True], [False]):
        record = run(client, data, (np.array(flag), x), target="u85", **ANY)
        assert (outcome(record), record.result.executed) == ("pass", "command_stream")
        np.testing.assert_array_equal(
            array(client, record, "output0"), micro(data, np.array(flag), x)
        )
    assert outcome(run(client, data, target="u55", **ANY)) == "fail/compile"


def test_a_loop_goes_wrong_in_a_memory_plan_exactly_as_in_tflite_micro():
    model, x, rng = load(models.looping()), X.reshape(-1)[None, :8], random.Random(0)
    outputs = set()
    for _ in range(30):
        # The counter keeps a place of its own, so that the loop ends.
        placed = (tensor.data is None and tensor.dtype != np.int32 for tensor in model.tensors)
        offsets = [16 * rng.randrange(5) if is_placed else -1 for is_placed in placed]
        plan = schema.BufferT(data=np.array([0, 3, len(offsets), *offsets], "<i4").tobytes())
        metadata = [schema.MetadataT(name=PLAN, buffer=len(model.entry.buffers))]
        data = pack(changed(model.entry, buffers=[*model.entry.buffers, plan], metadata=metadata))
        (got,) = TfliteProgram(load(data)).start()([x])
        np.testing.assert_array_equal(got, micro(data, x))
        outputs.add(got.tobytes())
    assert micro(model.data, x).tobytes() in outputs
    assert len(outputs) > 1


def with_another_bias(data, name):
    model = load(data)
    for op in model.main.ops:
        if op.outputs[0].name == name:
            buffer = model.entry.buffers[op.inputs[2].entry.buffer]
            buffer.data = (np.frombuffer(bytes(buffer.data), np.int32) + 5000).tobytes()
    return pack(model.entry)


@pytest.mark.parametrize("only_fused", [False, True])
def test_a_mismatch_names_the_first_wrong_op(monkeypatch, only_fused):
    real = compiling.compile_model

    def faulty(data, settings):
        is_split = len(load(data).main.outputs) > 1
        return real(data if only_fused and is_split else with_another_bias(data, "conv2"), settings)

    for module in ("frontends.tflite.frontend", "diagnosis.tflite_ops"):
        monkeypatch.setattr(f"oprig_workers.{module}.compile_model", faulty)
    job, blobs = capture(INT8, X, target="u55")
    result = result_of(job.to_json(), blobs)
    assert (result.cause, result.blame) == ("mismatch", "after_lowering")
    assert "the first op that goes wrong is CONV_2D (op 1, `conv2`)" in result.message
    assert [layer.passed for layer in result.layers] == [True, False, True]
    assert all(layer.cycles for layer in result.layers)


def test_wrong_expectations_are_not_blamed_on_an_op(client):
    result = run(client, INT8, X, target="u55", expect={"outputs": micro(INT8, X) ^ 1}).result
    assert (result.cause, result.blame) == ("mismatch", None)
    assert "check `expect.outputs`" in result.message


def test_a_wrong_memory_plan_shows(monkeypatch):
    real = compiling.compile_model

    def overlapping(data, settings):
        built = real(data, settings)
        model = load(built.data)
        (plan,) = (model.entry.buffers[m.buffer] for m in model.entry.metadata if b"Off" in m.name)
        offsets, (sine,) = (
            plan.data.view("<i4").copy(),
            (op for op in model.ops if op.name == "SIN"),
        )
        # The sum that follows still needs the first convolution's result.
        offsets[3 + sine.outputs[0].index] = model.ops[0].outputs[0].offset
        plan.data = offsets.tobytes()
        return replace(built, data=pack(model.entry))

    monkeypatch.setattr("oprig_workers.frontends.tflite.frontend.compile_model", overlapping)
    job, blobs = capture(models.split_by("SIN"), target="u55", **ANY)
    assert result_of(job.to_json(), blobs).cause == "mismatch"


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_litert_stands_in_and_the_result_says_so(monkeypatch, dtype):
    monkeypatch.setattr(kernels, "has_micro", lambda: False)
    model = models.Model()
    data = model.serialize([models.dense(model, model.input([200, 32], dtype, 0.1), 64)])
    job, blobs = capture(data, target="u55")
    result = result_of(job.to_json(), blobs)
    assert result.verdict == "pass", result.message
    assert any("LiteRT's reference kernels stood in" in note for note in result.notes)


@pytest.mark.parametrize("name", ["EXP", "NEG"])
def test_an_op_that_only_the_npu_and_litert_have_is_checked(client, name):
    model = models.Model()
    x = models.dense(model, model.input([4, 8], "int8", 0.01), 8)
    data = model.serialize([model.op(name, [x], model.tensor(x.shape, "int8", 0.01))])
    result = run(client, data, target="u85").result
    assert (result.verdict, result.compared) == ("pass", "reference"), result.message
    assert f"TFLite Micro cannot run this {name}, so LiteRT gave its reference." in result.notes


def test_a_damaged_file_is_read_or_refused():
    rng = random.Random(0)
    for _ in range(1000):
        data = bytearray(INT8[: rng.choice([len(INT8), rng.randrange(9, len(INT8))])])
        for _ in range(rng.randrange(1, 6)):
            data[rng.randrange(8, len(data))] = rng.randrange(256)
        assert read_header(bytes(data)).format == "tflite"
        try:
            TfliteProgram(load(bytes(data)))
        except SimulatorError as error:
            assert str(error)  # noqa: PT017 (most damage is harmless)


def test_a_damaged_file_costs_only_its_own_job(client):
    cut = {"program": {"blob": client.upload(INT8[:700])}, "target": "u55"}
    record = client.run(cut)
    assert outcome(record) == "fail/run"
    assert "the .tflite is damaged" in record.result.message
    assert outcome(run(client, INT8, target="u55")) == "pass"


def test_the_command_runs_it_against_a_baseline_and_bundles_it(service, tmp_path, capsys):
    path, server = tmp_path / "model.tflite", ["--server", service.url]
    path.write_bytes(INT8)
    command = ["run", str(path), "--target", "ethos-u55-64", *server]
    assert main([*command, "--json"]) == 0
    said = capsys.readouterr()
    assert "no number is checked" not in said.err
    (tmp_path / "base.json").write_text(said.out)
    assert main(["bundle", *command[1:], "--out", str(tmp_path / "out")]) == 0
    fed = np.fromfile(tmp_path / "out/input0.bin", np.int8).reshape(X.shape)
    assert (tmp_path / "out/output0.bin").read_bytes() == micro(INT8, fed).tobytes()
    assert load((tmp_path / "out/program.tflite").read_bytes()).is_compiled
    path.write_bytes(models.classifier(side=32))
    assert main([*command, "--baseline", str(tmp_path / "base.json"), "--regressions-only"]) == 1
    assert "sram_bytes" in capsys.readouterr().out


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "executorch", "torchao", "tosa_serializer"]))
"""


@pytest.mark.toolchain
def test_a_worker_without_torch_takes_only_tflite(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_TORCH)
    (tmp_path / "model.tflite").write_bytes(INT8)
    suite = [{"model": "model.tflite", "target": "u55"}, COSH]
    (tmp_path / "suite.json").write_text(json.dumps(suite))

    def oprig(*words):
        environment = clean_environment() | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-m", "oprig", *words]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    tflite, graph = (
        job["result"] for job in json.loads(oprig("run", "suite.json", "--json").stdout)["jobs"]
    )
    assert (tflite["verdict"], graph["cause"]) == ("pass", "no_runner")
    assert "the extra [worker]" in graph["message"]
    doctor = oprig("doctor", "--run")
    assert doctor.returncode == 0, doctor.stdout
    assert "TFLite Micro" in doctor.stdout
