import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from oprig import InvalidRequest, NotFound
from tests.jobs import COSH, FILL
from tests.serving import outcome, serving


@pytest.fixture
def http(idle_service):
    with httpx.Client(base_url=idle_service.url, timeout=120) as http:
        yield http


def test_a_job_waits_for_a_worker_and_says_so(http):
    answer = http.post("/v1/jobs?wait=0.05", json=COSH | {"labels": {"a": "b"}})
    record = answer.json()
    assert answer.status_code == 202
    assert (record["state"], record["result"], record["labels"]) == ("queued", None, {"a": "b"})
    assert record["waiting"] == "no worker is live"
    assert http.get(f"/v1/jobs/{record['id']}").json() == record


def test_a_wait_ends_as_soon_as_the_job_does(http):
    path = f"/v1/jobs/{http.post('/v1/jobs', json=COSH).json()['id']}"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, path, params={"wait": 3600})
        assert http.post(f"{path}/cancel").json()["state"] == "cancelled"
        assert waiting.result().json()["state"] == "cancelled"


def test_an_idempotency_key_makes_one_job(http):
    def post(job):
        return http.post("/v1/jobs", json=job, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        assert len({answer.json()["id"] for answer in pool.map(post, [COSH] * 8)}) == 1
    assert post(COSH | {"seed": 1}).status_code == 409


def test_a_run_is_paged_and_cancelled_whole(http):
    jobs = [COSH | {"name": f"n{number}"} for number in range(5)]
    run = http.post("/v1/runs?limit=2", json={"name": "paged", "jobs": jobs}).json()
    assert (run["state"], run["total"], run["counts"]["pass"]) == ("queued", 5, 0)
    names, path = [job["name"] for job in run["jobs"]], f"/v1/runs/{run['id']}"
    while run["next_cursor"]:
        run = http.get(path, params={"limit": 2, "cursor": run["next_cursor"]}).json()
        names += [job["name"] for job in run["jobs"]]
    assert names == ["n0", "n1", "n2", "n3", "n4"]
    run = http.post(f"{path}/cancel").json()
    assert (run["state"], run["states"]["cancelled"]) == ("cancelled", 5)


def test_a_run_with_one_bad_job_queues_none(http):
    jobs = [COSH | {"name": "all or none"}, COSH | {"op": "nosuch"}]
    answer = http.post("/v1/runs", json={"jobs": jobs})
    assert (answer.status_code, answer.json()["problems"][0]["location"]) == (
        422,
        ["jobs", 1, "op"],
    )
    assert http.get("/v1/jobs", params={"name": "all or none"}).json()["jobs"] == []


def test_lists_are_filtered_newest_first(http):
    labels = {'a"b': "c=%' OR 1=1 --"}
    job = COSH | {"target": ["u55", "tosa", "u85"], "labels": labels}
    run = http.post("/v1/runs", json={"labels": labels, "jobs": [job]}).json()
    label = {"label": "a\"b=c=%' OR 1=1 --"}

    def targets(**query):
        return [job["target"] for job in http.get("/v1/jobs", params=query).json()["jobs"]]

    assert targets(**label) == ["ethos-u85-128", "TOSA-1.0+INT", "ethos-u55-128"]
    assert targets(**label, target="tosa") == ["TOSA-1.0+INT"]
    assert targets(run_id=run["id"], target="corstone-300") == ["ethos-u55-128"]
    assert targets(**label, state="done") == []
    cursor = http.get("/v1/jobs", params=label | {"limit": 2}).json()["next_cursor"]
    assert targets(**label, cursor=cursor) == ["ethos-u55-128"]
    assert [found["id"] for found in http.get("/v1/runs", params=label).json()["runs"]] == [
        run["id"]
    ]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"\xff\xfe\x00",
        b"null",
        b"[]",
        b'{"op": NaN, "jobs": NaN}',
        b'{"op": "\\ud800"}',
        b"[" * 100_000,
        b'{"seed": ' + b"9" * 5000 + b"}",
        b'{"jobs": []}',
        json.dumps(COSH | {"tolerance": {"atol": float("nan")}}).encode(),
    ],
    ids=lambda body: repr(body[:20]),
)
@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/runs"])
def test_a_malformed_body_is_422(http, route, body):
    answer = http.post(route, content=body)
    assert answer.status_code == 422
    assert answer.json()["detail"]


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/v1/jobs/nosuch?wait=1000", 404, "no job 'nosuch'"),
        ("/v1/jobs/%00", 404, "no job"),
        ("/v1/runs/nosuch", 404, "no run"),
        ("/v1/runs/nosuch/junit.xml", 404, "no run"),
        ("/v1/job", 404, "openapi.json"),
        ("/v1/jobs?verdit=fail", 422, "did you mean 'verdict'"),
        ("/v1/jobs?verdict=failed", 422, "did you mean 'fail'"),
        ("/v1/jobs?target=u56", 422, "unknown target"),
        ("/v1/jobs?cursor=99999999999999999999", 422, "cursor"),
        ("/v1/jobs/x?wait=nan", 422, "wait"),
        ("/v1/blobs/..%2f..%2foprig.db", 404, ""),
        ("/v1/blobs/oprig.db", 422, "sha256"),
    ],
)
def test_a_bad_address_is_explained(http, path, status, said):
    answer = http.get(path)
    assert answer.status_code == status
    assert said in answer.json()["detail"]


def test_blobs_are_held_to_their_digest_and_size(idle_service, http):
    client, digest = idle_service.client, hashlib.sha256(b"12345678").hexdigest()
    job = COSH | {"inputs": [{"shape": [2], "blob": digest}]}
    assert http.put(f"/v1/blobs/{digest}", content=b"other").status_code == 422
    with pytest.raises(NotFound):
        client.download(digest)
    with pytest.raises(InvalidRequest, match=r"inputs\[0\].blob: there is no blob"):
        client.submit(job)
    assert client.download(client.upload(b"12345678")) == b"12345678"
    assert client.submit(job).state == "queued"
    with pytest.raises(InvalidRequest, match=r"has 8 bytes, but float32\[3\] takes 12"):
        client.submit(job | {"inputs": [{"shape": [3], "blob": digest}]})


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"X-Forwarded-Proto": "https"}, 403),
        ({"Forwarded": "for=192.0.2.1"}, 403),
        ({"X-Real-IP": "192.0.2.1"}, 403),
        ({"Via": "1.1 proxy"}, 403),
        ({"Host": "localhost:1234", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_a_foreign_host_or_origin_or_a_proxy_is_refused(http, headers, status):
    assert http.get("/healthz", headers=headers).status_code == status


def test_only_a_worker_can_report(http):
    job_id = http.post("/v1/jobs", json=COSH).json()["id"]
    answer = http.put(f"/v1/workers/w/attempts/{job_id}/1/result", json={"verdict": "pass"})
    assert answer.status_code in (401, 403)


def test_each_limit_is_a_setting_that_its_refusal_names(tmp_path):
    def chunked():
        yield from [b" " * 500] * 3

    flags = ("--max-body-bytes=1000", "--max-run-jobs=2", "--max-graph-steps=1", "--max-nesting=6")
    with serving(tmp_path, *flags, OPRIG_MAX_BLOB_BYTES="10") as served:
        http = httpx.Client(base_url=served.url)
        graph = {"graph": [{"op": "neg", "args": ["$0"]}] * 2, "inputs": [1], "target": "tosa"}
        for answer, status, name in (
            (http.post("/v1/jobs", content=b" " * 1001), 413, "max_body_bytes"),
            (http.post("/v1/jobs", content=chunked()), 413, "max_body_bytes"),
            (http.put(f"/v1/blobs/{'0' * 64}", content=b" " * 11), 413, "max_blob_bytes"),
            (http.post("/v1/runs", json={"jobs": [COSH] * 3}), 422, "max_run_jobs"),
            (http.post("/v1/jobs", json=graph), 422, "max_graph_steps"),
            (http.post("/v1/jobs", json=[[[[[[[]]]]]]]), 422, "max_nesting"),
        ):
            assert answer.status_code == status
            assert name in answer.json()["detail"]
    assert not [path for path in (tmp_path / "blobs").rglob("*") if path.is_file()]


def test_the_openapi_examples_pass(service):
    document = httpx.get(f"{service.url}/openapi.json").json()
    assert "Tensor" in document["components"]["schemas"]

    def examples(route):
        content = document["paths"][route]["post"]["requestBody"]["content"]["application/json"]
        return [example["value"] for example in content["examples"].values()]

    runs = [service.client.submit_run(run) for run in [examples("/v1/jobs"), *examples("/v1/runs")]]
    assert {outcome(job) for run in runs for job in service.client.wait(run).jobs} == {"pass"}


def test_targets_and_workers_say_what_is_offered(client):
    assert client.run(FILL).attempts[0].worker in [worker.id for worker in client.workers()]
    assert client.workers()[0].versions["ethos-u-vela"]
    u55 = next(target for target in client.targets() if target.name == "ethos-u55")
    assert "corstone-300" in u55.aliases
    numpy = next(runner for runner in u55.runners if runner.name == "numpy")
    assert (numpy.available, numpy.executes) == (True, "command_stream")
