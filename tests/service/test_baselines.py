"""One rule chooses a baseline: before a run is sent, over HTTP afterwards, and on the dashboard."""

import uuid

import httpx
import pytest

from oprig import Client, Conflict, NotFound
from oprig.rules.baseline import Candidate, choose_baseline
from tests.jobs import COSH, FILL
from tests.serving import PATIENCE_S

OURS = {"repository": "o/r"}


def run(commit, name="suite", whole=True, **labels):
    return name, {"commit": commit, **OURS, **labels}, whole


@pytest.mark.parametrize(
    ("history", "commit", "chosen"),
    [
        pytest.param([run("a"), run("b")], "c", 1, id="the newest"),
        pytest.param([run("a"), run("b"), run("b")], "b", 0, id="not its own first try"),
        pytest.param([run("a"), run("b"), run("c")], "b", 0, id="not a later commit"),
        pytest.param([run("a"), run("b", whole=False), run("c")], "b", 0, id="even if cut short"),
        pytest.param([run("a"), run("b"), run("a")], "c", 1, id="not an old commit's retry"),
        pytest.param([run("a"), run("b"), run("a")], "b", 2, id="a commit's last try"),
        pytest.param([run("a")], "a", None, id="never its own commit"),
        pytest.param([run("a"), run("b", whole=False)], "c", 0, id="not a part"),
        pytest.param([run("a"), run("b", repository="them/r")], "c", 0, id="not a fork"),
        pytest.param([run("a"), run("b", pull_request="1")], "c", 0, id="not a merge"),
        pytest.param([run("a"), run("b", "other")], "c", 0, id="its own name"),
        pytest.param([run("a", "su"), run("b", "other")], "c", 0, id="then a wider one"),
        pytest.param([run("a", "other")], "c", 0, id="then any"),
        pytest.param([("suite", {}, True)] * 2, "c", 1, id="runs with no commit"),
    ],
)
def test_the_rule(history, commit, chosen):
    candidates = [Candidate(f"run-{n}", *each) for n, each in enumerate(history)]
    found = choose_baseline(candidates, "suite", OURS | {"commit": commit}, lambda _: True)
    assert (found and candidates.index(found)) == chosen


def test_clients_and_the_dashboard_agree(service):
    client, name = service.client, uuid.uuid4().hex

    def labels(commit, branch="main"):
        return {"repository": name, "commit": commit, "branch": branch}

    def send(labels, jobs=(FILL,), cancel_one=False):
        sent = client.submit_run({"name": name, "labels": labels, "jobs": list(jobs)})
        if cancel_one:
            assert client.cancel(sent.jobs[-1]).state == "cancelled"
        return client.wait(sent)

    def shown(run):
        return httpx.get(f"{service.url}/v1/views/runs/{run.id}").json()["base"]["id"]

    old, wanted = send(labels("0")), send(labels("1"))
    send(labels("2"), [*[FILL] * 40, COSH | {"cache": False}], cancel_one=True)
    send(labels("3"), [FILL | {"expect": {"executed": "firmware"}}])
    send(labels("1"), [COSH])
    send(labels("4", "topic"))
    send(labels("5") | {"repository": "a fork"})
    for own in (labels("6", "topic"), labels("7"), labels("7")):
        before = client.baseline("branch=main", name=name, labels=own, targets=["portable"]).id
        sent = send(own)
        assert {before, client.compare(sent, "branch=main").base_id, shown(sent)} == {wanted.id}
    assert shown(send(labels("8") | {"baseline": old.id})) == old.id
    with pytest.raises(NotFound, match="except those of this commit"):
        client.baseline(f"repository={name}", name=name, labels=labels("0"))


def test_a_gathered_run_is_a_baseline_on_either_database(lab, database_url):
    api = lab.api(OPRIG_DATABASE=database_url, OPRIG_REDIS=lab.redis().url)
    with Client(api.url) as client:
        lab.worker(api)
        job = client.run(FILL, timeout_s=PATIENCE_S)
        gathered = client.gather([job.id], name="a\0", labels={"branch": "main"})
        for targets in (["portable"], ["\0"], []):
            assert client.baseline("branch=main", name="a\0", targets=targets).id == gathered.id
        later = client.wait(client.submit_run({"name": "a\0", "jobs": [FILL]}))
    assert httpx.get(f"{api.url}/v1/views/runs/{later.id}").json()["base"]["id"] == gathered.id


def test_only_finished_jobs_that_are_in_no_run_are_gathered(service, idle_service):
    client = service.client
    first, second = (client.run(FILL).id for _ in range(2))
    gathered = client.gather([first], name="gathered", labels={"by": "hand"})
    assert (gathered.state, gathered.counts["pass"], gathered.jobs[0].id) == ("done", 1, first)
    for refused in (first, "job-0"):
        with pytest.raises(Conflict, match=refused):
            client.gather([second, refused])
    assert client.get(second).run_id is None
    with pytest.raises(Conflict):
        idle_service.client.gather([idle_service.client.submit(FILL).id])
