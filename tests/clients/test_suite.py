import hashlib
import io
import json
import random
import zipfile

import numpy as np
import pytest

from oprig import InvalidRequest, Run, SuiteError, load_suite
from oprig.job.limits import Limits
from tests.jobs import COSH

YAML = """\
name: 2024-01-01
jobs:
  - op: cosh
    name: "no"
    inputs: [{data: [1e-3, .inf]}]
    target: tosa
    tolerance: {atol: 1e-3}
"""


def jobs_of(run):
    return [job for _, job in run.expand(Limits())]


def load(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_suite(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.yaml", YAML),
        ("s.json", json.dumps({"jobs": [COSH]}, indent=1)),
        ("s.jsonl", f"{json.dumps(COSH)}\n\n{json.dumps(COSH)}\n"),
    ],
)
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, name, text):
    clean = load(tmp_path, name, text).run
    assert load(tmp_path, name, text.replace("\n", "\r\n").encode("utf-8-sig")).run == clean


def test_yaml_means_what_it_looks_like(tmp_path):
    run = load(tmp_path, "s.yaml", YAML).run
    (job,) = jobs_of(run)
    assert (run.name, job.tolerance.atol, job.inputs[0].data) == ("2024-01-01", 1e-3, [1e-3, "inf"])


@pytest.mark.parametrize(
    "typed", ["0123456", "007", "0x1F", "0o17", "1_000", "1.10", "12e3", "+1", ".inf", "True"]
)
def test_text_in_yaml_stays_as_typed(tmp_path, typed):
    run = load(
        tmp_path,
        "s.yaml",
        f"""
        name: {typed}
        labels: &labels {{commit: {typed}, {typed}: null}}
        defaults: {{target: tosa, op: abs, inputs: [[1]]}}
        jobs:
          - {{name: {typed}, labels: {{<<: *labels}}, xfail: {{reason: {typed}, strict: false}}}}
        """,
    ).run
    (job,) = jobs_of(run)
    assert (run.name, job.name, job.xfail.reason, job.xfail.strict) == (typed, typed, typed, False)
    assert run.labels == job.labels == {"commit": typed, typed: "null"}


def test_a_word_is_text_or_a_number_by_where_it_stands(tmp_path):
    digest = "0" * 32 + "e" + "1" * 31
    text = f"""
        name: &n 010
        seed: *n
        xfail: 0x1F
        target: tosa
        inputs: [{{blob: {digest}, shape: [*n]}}]
        graph: [{{name: true, op: abs, args: [$0]}}]
    """
    (job,) = jobs_of(load(tmp_path, "s.yaml", text).run)
    assert (job.name, job.seed, job.xfail.reason, job.graph[0].name) == ("010", 10, "0x1F", "true")
    assert (job.inputs[0].blob, job.inputs[0].shape) == (digest, [10])


@pytest.mark.parametrize("document", [COSH, [COSH], {"jobs": [COSH]}])
def test_a_file_holds_a_job_a_list_or_a_run(tmp_path, document):
    assert [job.op for job in jobs_of(load(tmp_path, "s.json", json.dumps(document)).run)] == [
        "cosh"
    ]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("s.json", json.dumps([COSH, COSH | {"target": "u56"}]), "s.json: job 2 ('cosh'): target"),
        ("s.json", '{"op": "cosh", "op": "sinh"}', "given twice"),
        ("s.json", "[]", "no jobs"),
        ("s.yaml", "# nothing yet\n", "no jobs"),
        ("s.yaml", "jobs:\n\t- op: cosh", "line 2"),
        ("s.yaml", "op: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("s.yaml", "op: !!bool 2", "not valid YAML"),
        ("s.yaml", "seed: 0x" + "f" * 5000, "not valid YAML"),
        ("s.yaml", "{<<: {seed: 1}, op: abs, op: neg}", "'op' is given twice"),
        ("s.yaml", "{op: abs, inputs: [[1]], target: tosa, xfail: false}", "xfail: expected"),
        ("s.yaml", "a: &a [*a]", "max_nesting"),
        ("s.jsonl", json.dumps(COSH) + "\n{", "line 2"),
        ("s.jsonl", '{"name": "café"}'.encode("cp1252"), "UTF-8"),
        ("s.txt", "", "ends in .json"),
    ],
)
def test_a_mistake_is_reported_with_its_file(tmp_path, name, content, said):
    with pytest.raises(SuiteError) as raised:
        load(tmp_path, name, content)
    assert name in str(raised.value)
    assert said in str(raised.value)


def test_a_tensor_file_becomes_a_little_endian_blob_in_c_order(tmp_path):
    values = np.arange(6, dtype="<i2").reshape(2, 3)
    np.save(tmp_path / "x.npy", np.asfortranarray(values.astype(">i2")))
    suite = load(tmp_path, "s.json", json.dumps(COSH | {"inputs": [{"file": "x.npy"}]}))
    tensor = jobs_of(suite.run)[0].inputs[0]
    assert (tensor.shape, tensor.dtype) == ([2, 3], "int16")
    assert suite.blobs == {hashlib.sha256(values.tobytes()).hexdigest(): values.tobytes()}


@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ({}, "float32"),
        ({"inputs": "x.npz"}, "float32"),
        ({"inputs": [{"file": "two.npz:b"}]}, "float32"),
        ({"inputs": [{"file": "x.npy", "dtype": "half"}]}, "float16"),
        ({"inputs": [{"file": "x.npy", "dtype": "float64"}]}, "float64"),
        ({"expect": {"outputs": [{"data": [1, 2], "dtype": "double"}]}}, "float64"),
        ({"target": "portable"}, "float64"),
        ({"target": ["portable", "tosa"]}, "float32"),
    ],
)
def test_a_float64_file_is_float32_unless_the_job_means_float64(tmp_path, fields, dtype):
    values = np.array([0.1, -np.inf])
    np.save(tmp_path / "x.npy", values)
    np.savez_compressed(tmp_path / "x.npz", values)
    np.savez(tmp_path / "two.npz", a=-values, b=values)
    defaults = {"op": "abs", "target": "u55", "inputs": [{"file": "x.npy"}]}
    suite = load(tmp_path, "s.json", json.dumps({"defaults": defaults, "jobs": [fields]}))
    tensor = jobs_of(suite.run)[0].inputs[0]
    assert tensor.dtype == dtype
    assert suite.blobs == {tensor.blob: values.astype(dtype).tobytes()}
    assert ".np" not in json.dumps(suite.run.to_json())


def header(shape):
    file = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue()


def archive(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, data in members.items():
            zipped.writestr(f"{name}.npy", data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (header((10**6, 10**6)), "cut short: float32[1000000, 1000000]"),
        (header((0, 10**30)), "cut short"),
        (header((2,)) + bytes(7), "takes 8 bytes, not 7"),
        (header((2000,)) + bytes(8000), "max_blob_bytes"),
        (archive(x=header((10**6, 10**6))), "cut short"),
        (archive(x=header((2000,)) + bytes(8000)), "max_blob_bytes"),
        (archive(a=header((0,)), b=header((0,))), "pick one, as in x.npz:a"),
        (archive(), "holds no array"),
        (b"", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_file_is_refused_before_it_is_read(tmp_path, content, said):
    (tmp_path / "x.npz").write_bytes(content)
    (tmp_path / "s.json").write_text(json.dumps(COSH | {"inputs": [{"file": "x.npz"}]}))
    with pytest.raises(SuiteError, match=r"inputs\[0\]\.file") as raised:
        load_suite(tmp_path / "s.json", limits=Limits(max_blob_bytes=1000))
    assert said in str(raised.value)


@pytest.mark.filterwarnings("ignore")  # numpy remarks on some of the damaged headers.
def test_a_damaged_array_file_is_read_or_refused(tmp_path):
    rng, array, refused = random.Random(0), header((2, 2)) + bytes(16), 0
    for _ in range(1000):
        damaged = bytearray(rng.choice([array, archive(x=array)]))
        damaged[rng.randrange(len(damaged))] = rng.choice([*b"(){}[]',:-0 b", rng.randrange(256)])
        (tmp_path / "x.npy").write_bytes(damaged)
        try:
            load(tmp_path, "s.json", json.dumps(COSH | {"inputs": [{"file": "x.npy"}]}))
        except SuiteError:
            refused += 1
    assert refused > 300


def test_a_pickled_tensor_file_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], dtype=object))
    with pytest.raises(SuiteError, match="allow_pickle"):
        load(tmp_path, "s.json", json.dumps(COSH | {"inputs": [{"file": "x.npy"}]}))


def test_a_run_fans_out():
    job = {
        "name": "abs",
        "op": "abs",
        "inputs": [{"fill": 1}],
        "matrix": {"dtype": ["int8", "float32"], "shape": [[2, 3], []]},
        "tolerance": {"rtol": 0},
    }
    defaults = {"target": ["tosa", "u55"], "quantize": [True, "16a8w"], "tolerance": {"atol": 5}}
    jobs = jobs_of(Run.parse({"defaults": defaults, "jobs": [job]}))
    assert len({(j.name, j.canonical_target.name, j.scheme) for j in jobs}) == len(jobs) == 16
    assert (jobs[0].name, jobs[0].inputs[0].dtype) == ("abs/int8/2x3", "int8")
    assert (jobs[0].tolerance.atol, jobs[0].tolerance.rtol) == (5, 0)


def test_fan_out_is_counted_before_it_is_made():
    job = COSH | {"target": ["tosa"] * 10_000, "quantize": [True] * 10_000}
    with pytest.raises(InvalidRequest, match="max_run_jobs"):
        next(Run.parse({"jobs": [job]}).expand(Limits()))
