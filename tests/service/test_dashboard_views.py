"""What the dashboard says must agree with the judge, and with the comparison that CI uses."""

import inspect
import itertools
import json
import random
import re
import uuid
from contextlib import closing

import httpx
import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import column, create_engine, insert, table

from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules import differences
from oprig.rules.bounds import Bounds
from oprig_pytest.summary import links
from oprig_service.plots import summarize
from oprig_service.store import database, diffs, job_states, searching, tables
from oprig_service.store.grid import run_grid
from oprig_service.store.job_summaries import summary_page
from oprig_service.store.matrix import support_matrix
from oprig_service.store.submissions import NewJob, add_jobs, add_run
from oprig_service.support import support_shown
from oprig_workers.judging.compare import compare, difference
from tests.jobs import COSH, FILL
from tests.service.dashboard import stories

WRONG = FILL | {"expect": {"outputs": [{"data": [3, 4]}]}}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool", "complex64"])
@pytest.mark.parametrize("shape", [(), (3, 50, 500)])
def test_the_plots_count_what_the_judge_counts(tmp_path, dtype, shape):
    rng, scale = np.random.default_rng(0), 0.1
    bounds = Bounds(0, 0, 1, scale)
    steps = rng.integers(-100, 100, shape)
    want = np.array(steps * scale).astype(dtype)
    got = np.array((steps + rng.integers(-2, 3, shape)) * scale).astype(dtype, order="F")
    if shape and dtype.startswith("float"):
        got[0, 0, :3], want[0, 0, :3] = [np.nan, np.inf, np.nan], [np.nan, -np.inf, 1]
    np.save(tmp_path / "got", got)
    np.save(tmp_path / "want", want)
    plots = summarize(tmp_path / "got.npy", tmp_path / "want.npy", bounds)
    judged = compare(0, got, want, bounds)
    assert plots.wrong == judged.mismatches
    assert judged.max_abs_error == (np.inf if plots.not_finite else plots.max_error)
    assert sum(plots.within.histogram + plots.beyond.histogram) + plots.not_finite == plots.elements


def test_one_wrong_element_shows_where_it_is(tmp_path):
    array = np.zeros((100, 30, 40), np.float32)
    np.save(tmp_path / "want", array)
    array[99, 7, 11] = 5
    np.save(tmp_path / "got", array)
    plots = summarize(tmp_path / "got.npy", tmp_path / "want.npy", Bounds(1e-3, 1e-3, 1, None))
    assert plots.beyond.points == [(0, 5)]
    assert [np.argwhere(each.wrong).tolist() for each in plots.maps] == [[[7, 11]], [[0, 47]]]


OUTPUT = {"index": 0, "shape": [], "dtype": "int8", "worst": {"index": [], "got": 1, "want": 1}}
RIGHT = {"verdict": "pass", "executed": "command_stream", "delegation": {"count": 1}}
RIGHT["outputs"] = [OUTPUT | {"passed": True}]


@pytest.mark.parametrize(
    ("change", "support"),
    [
        ({}, "right"),
        ({"executed": "tosa"}, None),
        ({"executed": "nothing", "outputs": []}, None),
        ({"tolerance": {"atol": 9}}, None),
        ({"verdict": "error", "cause": "lab"}, None),
        ({"delegation": {"count": 1, "host_ops": [{"op": "abs", "reason": ""}]}}, "cpu"),
        ({"verdict": "xfail", "cause": "compile"}, "not_compiling"),
        ({"cause": "delegation", "outputs": [OUTPUT | {"passed": False}]}, "wrong"),
    ],
)
def test_an_op_is_right_only_where_that_was_checked(change, support):
    assert support_shown({}, "ethos-u", Result.model_validate(RIGHT | change)) == support


def test_the_first_releases_jobs_fill_the_matrix(database_url):
    url, config = database.database_url(database_url, None), Config()
    config.set_main_option("script_location", "oprig_service:store/migrations")
    texts = ("name_key", "family", "need", "lane")
    common = dict.fromkeys(texts, "") | {"rank": 0, "turn": 0, "created_at": "2026-01-01 00:00:00"}
    common |= {"op": "cosh", "target": "ethos-u55-128", "scheme": "int8", "state": "done"}
    common |= {"need": "ethos-u  numpy", "result": json.dumps(RIGHT)}
    rows = [
        common
        | {"serial": n, "id": f"job-{n}", "name": name, "name_key": name, "support": support}
        | {"job": json.dumps(COSH | fields)}
        for n, (name, support, fields) in enumerate(
            [
                ("mended", "wrong", {}),
                ("mended", "right", {}),
                ("another call", "cpu", {"seed": 1}),
                ("no longer valid", "wrong", {"seed": -1}),
                ("on its own terms", "wrong", {"quantize": {"epsilon": 9}}),
            ]
        )
    ]
    engine = create_engine(url)
    with engine.begin() as sql:
        config.attributes["connection"] = sql
        command.upgrade(config, "1")
        sql.execute(insert(table("jobs", *map(column, rows[0]))), rows)
    engine.dispose()
    with closing(database.Database(url)) as store, store.write() as sql:
        ((cell,),) = (row.cells for row in support_matrix(sql, None).rows)
        assert (cell.job.id, cell.calls) == ("job-2", {"cpu": 1, "right": 1})
        sql.execute(tables.jobs.delete())
        assert support_matrix(sql, None).rows == []


def test_an_upgrade_takes_a_poor_calibration_out_of_the_matrix(database_url):
    url, config = database.database_url(database_url, None), Config()
    config.set_main_option("script_location", "oprig_service:store/migrations")
    common = dict.fromkeys(("name", "name_key", "family", "need", "lane", "target", "scheme"), "")
    common |= {"rank": 0, "turn": 0, "created_at": "2026-01-01 00:00:00", "state": "done"}
    texts = ['{"quantize":{"scheme":"int8"}}', '{"quantize":{"calibration":[]}}', '{"quantize":{']
    rows = [common | {"serial": n, "id": str(n), "job": text} for n, text in enumerate(texts)]
    kind = dict.fromkeys(("toolchain", "op", "target", "scheme", "versions", "support"), "")
    engine = create_engine(url)
    with engine.begin() as sql:
        config.attributes["connection"] = sql
        command.upgrade(config, "3")
        sql.execute(insert(table("jobs", *map(column, rows[0]))), rows)
        sql.execute(insert(tables.op_calls), [kind | {"key": str(n), "job": n} for n in range(3)])
    engine.dispose()
    with closing(database.Database(url)) as store, store.read() as sql:
        assert sorted(call.job for call in sql.execute(tables.op_calls.select())) == [0, 2]


def test_a_filter_finds_the_same_jobs_by_either_index(database_url, monkeypatch):
    rng, labelled = random.Random(0), {}
    with closing(database.Database(database.database_url(database_url, None))) as store:
        with store.write() as sql:
            for number in range(12):
                of_run = {"branch": rng.choice("ab")} if number % 4 else {}
                run_id = add_run(sql, None, of_run) if of_run else None
                own = [rng.choice([{}, {"branch": "a"}, {"team": "t"}]) for _ in range(4)]
                new = [NewJob.of(Job.parse(COSH | {"labels": labels})) for labels in own]
                add_jobs(sql, new, run_id, "")
                for job, labels in zip(new, own, strict=True):
                    result = Result.model_validate(rng.choice([stories.RIGHT, stories.WRONG]))
                    job_states.finish(sql, job.id, result)
                    labelled[job.id] = {*labels.items(), *of_run.items(), result.verdict}
        asked = [[("branch", "a")], [("team", "t")], [("branch", "b"), ("team", "t")]]
        for tried, labels, verdict in itertools.product([0, 5, 99], asked, ["pass", "fail", None]):
            monkeypatch.setattr(searching, "NEWEST_TRIED", tried)
            monkeypatch.setattr(searching, "MOST_READ", 10 * tried)
            having, found, cursor = {"verdict": verdict} if verdict else {}, [], None
            while cursor or not found:
                with store.read() as sql:
                    page = summary_page(sql, having, labels, cursor and int(cursor), 4)
                found, cursor = [*found, *(job.id for job in page.jobs)], page.next_cursor
                assert page.jobs
            wanted = {*labels, *having.values()}
            assert found == [job for job in reversed(labelled) if wanted <= labelled[job]]


def test_the_grid_compares_every_field_that_the_rules_read():
    read = {*re.findall(r"\b(?:old|new|result)\.(\w+)", inspect.getsource(differences))}
    assert read & {*Result.model_fields} <= {*diffs.FIGURES} <= {*Result.model_fields}


def test_a_large_run_says_how_many_jobs_it_has_yet_to_weigh(tmp_path, monkeypatch):
    monkeypatch.setattr(diffs, "AT_ONCE", 2)
    monkeypatch.setattr(diffs, "MOST_COMPARING_S", -1)
    with stories.open_stories(tmp_path) as told:
        base, run = (
            told.run("large", [(name, stories.costing(cycles=cycles)) for name in "abc"])
            for cycles in (100, 200)
        )
        with told.database.read() as sql:
            polls = [run_grid(sql, run.id, base.id, "all", "", slice(9)).changes for _ in range(2)]
    assert polls == [{"growth": 2, "unweighed": 1}, {"growth": 3}]


def test_the_grid_finds_the_changes_that_ci_finds(service):
    kinds = [FILL, WRONG, WRONG | {"xfail": "known"}, FILL | {"xfail": "stale"}]
    kinds += [FILL | {"xfail": {"strict": False}}, FILL | {"expect": {"executed": "firmware"}}]
    kinds += [FILL | {"expect": {"refusal": True}}]
    pairs, client, name = list(itertools.product(kinds, kinds)), service.client, uuid.uuid4().hex
    base, run = (
        client.wait(client.submit_run({"name": name, "jobs": jobs}))
        for jobs in ([p[side] | {"name": str(n)} for n, p in enumerate(pairs)] for side in (0, 1))
    )
    grid = httpx.get(f"{service.url}/v1/views/runs/{run.id}").json()
    cells = [cell for row in grid["rows"] for cell in row["cells"]]
    ci = client.compare(run, base)
    lists = {"new_failure": ci.new_failures, "new_error": ci.new_errors, "mended": ci.mended}
    lists["repeated_error"] = ci.repeated_errors
    assert any(change.new_faults for change in ci.new_failures)
    for change, listed in lists.items():
        assert listed
        shown = {cell["job"]["id"] for cell in cells if change in cell["topics"]}
        assert shown == {each.job_id for each in listed}
    client.wait(good := client.submit_run({"name": name, "jobs": [FILL]}))
    for verdict, wanted in (("pass", [good]), ("fail", [run, base])):
        found = httpx.get(f"{service.url}/v1/runs", params={"name": name, "verdict": verdict})
        assert [each["id"] for each in found.json()["runs"]] == [each.id for each in wanted]


def test_pytest_links_to_a_failed_job_without_the_password():
    report = type("Report", (), {"nodeid": "test_a", "oprig_jobs": [{"id": "job-1"}]})
    lines = links({"failed": [report]}, "https://me:secret@lab/rig/")
    assert lines == ["test_a: https://lab/rig/#/jobs/job-1", "all jobs: https://lab/rig/#/jobs"]


def test_a_message_tells_two_neighbouring_floats_apart():
    want = np.float32([1.0000001])
    judged = compare(0, np.nextafter(want, np.float32(2)), want, Bounds(0, 0, 0, None))
    assert difference(judged, want).endswith("got 1.0000002, want 1.0000001")


def test_an_op_that_was_rewritten_is_not_shown_as_right():
    assert support_shown({"rewrites": ["any"]}, "ethos-u", Result.model_validate(RIGHT)) is None
