"""Jobs at and around every limit: none gives a 500 or is stored unreadable, and work goes on."""

import hashlib
import json
import random
import resource
import sys

import httpx
import psutil
import pytest

from oprig import Client, Job
from oprig.job.limits import Limits
from tests.serving import PATIENCE_S, outcome
from tools.lab.processes import Lab

ONE = {"shape": [1], "fill": 1}
PLAIN = {"op": "neg", "inputs": [ONE], "target": "u55"}
LOW = Limits(
    max_body_bytes=2**21,
    max_blob_bytes=1000,
    max_run_jobs=6,
    max_run_bytes=2**21 - 1000,
    max_repeated_values=3000,
    max_graph_steps=20,
    max_tensor_elements=2000,
    max_io_elements=1000,
    max_samples=50,
    max_nesting=12,
    max_timeout_s=100,
)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def ini(text):
    return {"options": {"vela_ini": "[System_Config.A]\n" + text}}


# For each limit, the largest size that is taken, and a job's fields for some size.
EDGES = {
    "max_graph_steps": (20, lambda n: {"op": None, "graph": [{"op": "neg", "args": ["$0"]}] * n}),
    "max_io_elements": (1000, lambda n: {"inputs": [{"shape": [n], "fill": 1}]}),
    "max_tensor_elements": (2000, lambda n: {"inputs": [ONE | {"shape": [n], "constant": True}]}),
    "max_samples": (50, lambda n: {"samples": {"inputs": [ONE | {"shape": [n, 1]}]}}),
    "max_timeout_s": (100, lambda n: {"timeout_s": n}),
    "max_run_jobs": (6, lambda n: {"target": ["u55"] * n}),
    "max_nesting": (6, lambda n: {"inputs": [{"data": nested(n + 1)}]}),
    "empty tensor": (2000, lambda n: {"inputs": [{"shape": [0, n], "fill": 1}]}),
    "name": (1000, lambda n: {"name": "\N{GRINNING FACE}" * n}),
    "name in a matrix": (992, lambda n: {"name": "x" * n, "matrix": {"dtype": ["float32"]}}),
    "labels": (100, lambda n: {"labels": {f"k{k}": "" for k in range(n)}}),
    "label": (4000, lambda n: {"labels": {"k": "\0" * n}}),
    "label's name": (1000, lambda n: {"labels": {"\\" * n: ""}}),
    "reason": (4000, lambda n: {"xfail": "<" * n}),
    "seed": (2**63 - 1, lambda n: {"seed": n}),
    "cycles": (2**63 - 1, lambda n: {"expect": {"max_cycles": n}}),
    "arena": (2**32 - 1, lambda n: {"options": {"arena_cache_size": n}}),
    "ini line": (1000, lambda n: ini("a=" + "1" * (n - 2))),
    "ini lines": (2000, lambda n: ini("\n" * (n - 1))),
}
# These have no exact edge to be held to here.
SIZES = {
    "max_repeated_values": (
        100,
        lambda n: {"inputs": [{"data": [1] * 10 * n}], "quantize": [True] * 4},
    ),
    "max_run_bytes": (2**19, lambda n: ini("#" + "x" * n) | {"target": ["u55"] * 4}),
    "rank": (32, lambda n: {"inputs": [{"shape": [1] * n, "fill": 1}]}),
    "target": (200, lambda n: {"target": "TOSA-1.0+INT" + "+int16" * (n // 6 - 2)}),
    "runner": (100, lambda n: {"runner": "a." + "b" * n}),
    "step's name": (
        1000,
        lambda n: {"op": None, "graph": [{"name": "s" * n, "op": "neg", "args": ["$0"]}]},
    ),
    "scalar": (2**63, lambda n: {"op": "add", "inputs": [ONE, n]}),
    "fill": (2**63, lambda n: {"inputs": [{"shape": [1], "dtype": "int64", "fill": n}]}),
    "tolerance": (int(sys.float_info.max), lambda n: {"tolerance": {"atol": n}}),
    "delegates": (2**63, lambda n: {"expect": {"delegates": n}}),
}
WIDE = {f"k{number}": 0 for number in range(10_000)}
STEPS = [{"op": "cat", "args": ["$0"]}] * 3000
SMALL_BUT_COSTLY = {
    "defaults times jobs": {"defaults": WIDE, "jobs": [{}] * 20_000},
    "a long line": {"jobs": [PLAIN | ini("a" + " " * 25_000 + "b")]},
    "steps times a list": {"jobs": [{"graph": STEPS, "inputs": [[ONE] * 1000], "target": "u55"}]},
    "a long target": {"jobs": [PLAIN | {"target": "TOSA-1.0" + "+INT" * 200_000 + "!"}]},
    "a name that grows": {"jobs": [PLAIN | {"name": "x" * 1000, "matrix": {"dtype": ["int8"]}}]},
}


def capped(process):
    """It may grow by 1 GiB. Threads count, by their stacks."""
    size = psutil.Process(process.pid).memory_info().data + 2**30
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (size, resource.RLIM_INFINITY))


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("limits")) as lab:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in LOW]
        api = lab.api(*flags, f"--redis={lab.redis().url}", "--no-runner-s=0.1")
        capped(api.popen)
        worker = lab.worker(api)
        yield lab.enter_context(httpx.Client(base_url=api.url, timeout=PATIENCE_S))
        assert "Traceback" not in api.log.read_text() + worker.log.read_text()


def test_every_limit_is_tried():
    elsewhere = {"max_body_bytes", "max_blob_bytes", "max_kept_bytes"}
    assert set(Limits.model_fields) - {*EDGES, *SIZES} == elsewhere


@pytest.mark.parametrize(("past", "taken"), [(-1, True), (0, True), (1, False)])
def test_a_limit_takes_what_is_at_it_and_no_more(http, past, taken):
    for name, (most, fields) in EDGES.items():
        answer = http.post("/v1/runs", json={"jobs": [PLAIN | fields(most + past)]})
        assert answer.status_code == (202 if taken else 422), (name, answer.text[:300])
    body = json.dumps(PLAIN).encode().ljust(LOW.max_body_bytes + past)
    assert http.post("/v1/jobs", content=body).status_code == (202 if taken else 413)
    blob = bytes(LOW.max_blob_bytes + past)
    answer = http.put(f"/v1/blobs/{hashlib.sha256(blob).hexdigest()}", content=blob)
    assert answer.status_code == (200 if taken else 413)


def test_no_mix_of_sizes_breaks_the_service_or_its_worker(http):
    rng, kinds, statuses = random.Random(0), [*EDGES.values(), *SIZES.values()], []
    for _ in range(120):
        job = dict(PLAIN)
        for edge, fields in rng.sample(kinds, rng.randint(1, 3)):
            job |= fields(rng.choice([0, 1, edge - 1, edge - 1, edge, edge, edge + 1, 2 * edge]))
        route, body = rng.choice(
            [
                ("jobs", job),
                ("runs", {"jobs": [job]}),
                ("runs", {"defaults": job, "jobs": [{}] * 2}),
            ]
        )
        answer = http.post(f"/v1/{route}", json=body)
        statuses.append(answer.status_code)
        assert answer.status_code in (202, 413, 422), str(body)[:500]
        if answer.is_success and route == "runs":
            for path in ("/v1/runs/{}/junit.xml", "/v1/views/runs/{}"):
                assert http.get(path.format(answer.json()["id"])).is_success
    assert min(statuses.count(202), statuses.count(422)) > 25

    client = Client(str(http.base_url))
    assert outcome(client.run(PLAIN | {"priority": "low"})) == "pass"
    page = {"next_cursor": 2**62}
    while page["next_cursor"]:
        page = http.get("/v1/jobs", params={"cursor": page["next_cursor"]}).json()
        for record in page["jobs"]:
            Job.parse(record["job"])
            result = record["result"] or client.wait(record["id"]).result.model_dump()
            assert result["cause"] in (None, "no_runner", "timeout"), result["message"]
    assert http.get("/healthz").json()["status"] == "ok"


@pytest.mark.parametrize("name", SMALL_BUT_COSTLY)
def test_a_small_request_that_stands_for_a_huge_one_is_refused(idle_service, name):
    limit = resource.prlimit(idle_service.process.pid, resource.RLIMIT_DATA)
    capped(idle_service.process)
    try:
        answer = httpx.post(f"{idle_service.url}/v1/runs", json=SMALL_BUT_COSTLY[name], timeout=60)
    finally:
        resource.prlimit(idle_service.process.pid, resource.RLIMIT_DATA, limit)
    assert (answer.status_code, len(answer.content) < 10_000) == (422, True)
