"""Small requests that stand for huge ones are refused before they are expanded."""

import json
import random
import subprocess
import sys

import httpx
import pytest

from oprig import InvalidRequest, Job, Run, load_suite, spelling
from oprig.job.documents import read_json, write_json
from oprig.job.limits import Limits

ONE = {"shape": [1], "fill": 1}
ABS = {"op": "abs", "inputs": [ONE], "target": "portable"}
WIDE = {f"k{n}": 0 for n in range(10_000)}
SHAPES = {"shape": [[1]] * 20_000}
REPEATED = "max_repeated_values"


def graph(steps, *inputs):
    return {"graph": steps, "inputs": list(inputs), "target": "portable"}


def cats(steps, tensors, reference="$0"):
    return graph([{"op": "cat", "args": [reference]}] * steps, [ONE] * tensors)


def ini(text):
    return ABS | {"target": "u55", "options": {"vela_ini": f"[System_Config.A]\n{text}"}}


def shared(defaults, job=None):
    return {"defaults": defaults, "jobs": [job or {}] * 20_000}


def doubling(first, line):
    return "\n".join([f"a0: &a0 {first}", *(line.format(n=n + 1, m=n) for n in range(40))])


RUNS = {
    "wide defaults": (shared(WIDE), "max_r"),
    "wide merged defaults": (shared(ABS | {"kwargs": WIDE}, {"kwargs": {}}), "max_r"),
    "a wide matrix": (shared(ABS | {"matrix": WIDE}), REPEATED),
    "data in the defaults": (shared(ABS | {"inputs": [{"data": [1] * 5000}]}), REPEATED),
    "steps in the defaults": (shared(graph([{"op": "abs", "args": ["$0"]}] * 300, ONE)), REPEATED),
    "a matrix times steps": ([cats(300, 1) | {"matrix": SHAPES}], REPEATED),
    "a matrix times tensors": (
        [cats(1, 300) | {"matrix": {"shape": [[1] * 32] * 1000}}],
        REPEATED,
    ),
    "steps times a list": ([cats(2000, 2000)], REPEATED),
    "steps times an inner list": (
        [graph([{"op": "abs", "kwargs": {"self": "$0[-1]"}}] * 2000, [[1] * 2000])],
        REPEATED,
    ),
    "steps times a list times targets": ([cats(100, 100) | {"target": ["u55"] * 500}], REPEATED),
    "a long target": ([ABS | {"target": "tosa-1.0+int" + "+cf" * 3000, "matrix": SHAPES}], "200"),
    "a longer target": ([ABS | {"target": ["u55" + " " * 10**5], "matrix": SHAPES}], "run_bytes"),
    "a long line": ([ini("a" + " " * 200_000 + "b")], "line 2 has more than"),
    "many spaced lines": ([ini(("a" + " " * 990 + "b\n") * 1000)], "Vela configuration"),
    "many bad lines": ([ini("a\n" * 400_000)], "2,000 lines"),
    "many misspelt ops": ([ABS | {"expect": {"aten_ops": ["cosj"] * 50_000}}], "did you mean"),
    "many misspelt keys": ([ABS | {"expect": {"host_ops": WIDE}}], "unknown op"),
    "a huge key": ([ABS | {"kwargs": {"k" * 10**6: 1}}], "unknown argument"),
    "a huge step name": (
        [graph([{"name": "n" * 10**6, "op": "abs", "args": ["$0"]}] * 2, ONE)],
        "an earlier node",
    ),
    "a name that outgrows": (
        [ABS | {"name": "x" * 1000, "matrix": {"shape": [[2]]}}],
        "1,002 characters",
    ),
}
RUNS = {k: ({"jobs": v} if isinstance(v, list) else v, said) for k, (v, said) in RUNS.items()}
YAML = {
    "lists": (doubling("1", "a{n}: &a{n} [*a{m}, *a{m}]"), REPEATED),
    "merges": (doubling("{k: 1}", "a{n}: &a{n} {{<<: [*a{m}, *a{m}]}}"), REPEATED),
    "keys": (doubling("1", "? &a{n} [*a{m}, *a{m}]\n: 1"), REPEATED),
    "text": (f"a: &a {'x' * 10**4}\nb: &b [{'*a,' * 999}]\nc: [{'*b,' * 999}]", "max_body_bytes"),
    "a merge of itself": ("a: &a {<<: *a}", "max_nesting"),
}
# The kernel ends a process that passes either cap.
UNDER_CAPS = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from oprig import SuiteError, load_suite
for path in sys.argv[1:]:
    try:
        load_suite(path)
        print('"accepted"')
    except SuiteError as error:
        print(json.dumps(str(error)))
"""


def jobs_of(run, **limits):
    return [job for _, job in Run.parse(run).expand(Limits(**limits))]


def test_the_client_refuses_each_under_caps_on_memory_and_work(tmp_path):
    files = {f"{name}.json": (json.dumps(run), said) for name, (run, said) in RUNS.items()}
    files |= {f"{name}.yaml": case for name, case in YAML.items()}
    for name, (text, _) in files.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", UNDER_CAPS, *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for (_, said), line in zip(files.values(), done.stdout.splitlines(), strict=True):
        assert said in json.loads(line)
        assert len(line) < 2500


@pytest.mark.parametrize("name", RUNS)
def test_the_service_refuses_each(idle_service, name):
    run, said = RUNS[name]
    answer = httpx.post(f"{idle_service.url}/v1/runs", json=run, timeout=60, trust_env=False)
    assert answer.status_code == 422
    assert said in answer.json()["detail"]
    assert len(answer.content) < 5000


def test_a_single_job_is_held_to_what_its_steps_repeat(idle_service):
    with pytest.raises(InvalidRequest, match=REPEATED):
        idle_service.client.submit(cats(2000, 2000))


def test_the_largest_ordinary_run_is_within_the_limits():
    steps = [{"name": f"s{n}", "op": "add", "args": ["$0", "$1"]} for n in range(8)]
    defaults = graph(steps, ONE, ONE) | {"tolerance": {"atol": 1}, "labels": {"a": "b"}}
    Run.parse(shared(defaults, {"seed": 1})).check_size(Limits())


@pytest.mark.parametrize(
    ("run", "repeated"),
    [
        ({"jobs": [cats(1, 50)] * 3}, 0),
        ({"jobs": [cats(3, 50)]}, 2 * 50 * 10),
        ({"defaults": {"inputs": [[1, 2]]}, "jobs": [{"op": "abs", "target": "u55"}] * 3}, 2 * 4),
        ({"defaults": cats(9, 9), "jobs": [ABS] * 3}, 0),
    ],
)
def test_only_what_is_repeated_counts(run, repeated):
    assert len(jobs_of(run, max_repeated_values=repeated or 1)) == len(run["jobs"])
    if repeated:
        with pytest.raises(InvalidRequest, match=REPEATED):
            jobs_of(run, max_repeated_values=repeated - 1)


def test_anchors_and_merges_mean_what_yaml_says(tmp_path):
    (tmp_path / "s.yaml").write_text("""
        - &base {op: abs, target: tosa, inputs: &x [{data: [1]}], tolerance: &t {atol: 2}}
        - &neg {<<: *base, op: neg, tolerance: {<<: *t, rtol: 3}}
        - {<<: [*neg, *base], target: u55}
        - {op: cosh, target: u85, inputs: *x}
    """)
    jobs = [job for _, job in load_suite(tmp_path / "s.yaml").run.expand(Limits())]
    assert [(j.op, j.target, j.tolerance.atol, j.tolerance.rtol) for j in jobs] == [
        ("abs", "tosa", 2, None),
        ("neg", "tosa", 2, 3),
        ("neg", "u55", 2, 3),
        ("cosh", "u85", None, None),
    ]
    assert jobs[3].inputs[0].data == [1]


def test_a_suggestion_compares_only_the_likely_names(monkeypatch):
    compared, ratio = [], spelling.difflib.SequenceMatcher.ratio
    monkeypatch.setattr(
        spelling.difflib.SequenceMatcher, "ratio", lambda self: compared.append(1) or ratio(self)
    )
    known = [f"convolution_{n}" for n in range(10_000)]
    assert spelling.unknown("step", "convolutoin_4321", known).endswith("'convolution_4321'?")
    assert len(compared) < 100


def test_whatever_is_accepted_can_be_read_back():
    rng = random.Random(0)
    numbers = [0, 1, -0.0, 0.5, True, 2**63 - 1, 2**63, 10**400, 1e308, float("inf"), "-inf", "nan"]
    texts = [7, 10**999, "é", "\0", "\n", *("x" * n for n in (0, 990, 996, 1000, 1001, 4000))]

    def number():
        return rng.choice(numbers)

    def tensor():
        source = rng.choice(["fill", "bernoulli", "data", "uniform", "normal", "randint", "arange"])
        length = {"fill": 0, "bernoulli": 0, "arange": 3}.get(source, 2)
        return {source: [number() for _ in range(length)] or number()}

    fields = {
        "name": lambda: rng.choice(texts),
        "labels": lambda: {str(rng.choice(texts)): rng.choice(texts)},
        "xfail": lambda: rng.choice([rng.choice(texts), {"reason": rng.choice(texts)}, {}, None]),
        "inputs": lambda: [tensor()],
        "seed": number,
        "timeout_s": number,
        "tolerance": lambda: {rng.choice(["atol", "cosine", "frobenius"]): number()},
        "expect": lambda: rng.choice([{"delegates": number()}, {"outputs": [tensor()]}]),
        "quantize": lambda: rng.choice(["INT8", [True, {"epsilon": number()}], {}, None]),
        "options": lambda: {"vela_ini": rng.choice(["\ufeff", "\ufeff\ufeff", "\r\r\n", ";\r"])},
    }
    accepted = 0
    for _ in range(1500):
        entry = ABS | {"target": "u55", "matrix": {"shape": [[2]], "dtype": ["float32"]}}
        entry |= {name: fields[name]() for name in rng.sample(sorted(fields), 2)}
        try:
            jobs = jobs_of(read_json(write_json({"jobs": [entry]}), Limits()))
        except InvalidRequest:
            continue
        for job in jobs:
            stored = json.dumps(job.to_json(), allow_nan=False)
            assert Job.parse(json.loads(stored)).case_name == job.case_name
            accepted += 1
    assert accepted > 200
