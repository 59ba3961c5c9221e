import pytest

from oprig import Job, load_suite
from tests.serving import ROOT, outcome


def run_example(client, name):
    return client.wait(client.submit_run(load_suite(ROOT / "examples" / name))).jobs


@pytest.fixture(scope="module")
def real_faults(client):
    return {record.name: record for record in run_example(client, "real-faults.json")}


@pytest.mark.parametrize(
    "name", [job["name"] for job in load_suite(ROOT / "examples/real-faults.json").run.jobs]
)
def test_a_real_fault_gets_its_outcome(real_faults, name):
    record = real_faults[name]
    assert outcome(record) == record.labels["want"], record.result.message


def test_blame_tells_the_lowering_from_vela(real_faults):
    assert real_faults["relu-neg-halved/u55"].result.blame == "lowering"
    after = real_faults["strided-conv-loses-padding/u85"].result
    assert after.blame == "after_lowering"
    assert any("Vela or oprig's simulator" in note for note in after.notes)


KNOWN_FAULTS = load_suite(ROOT / "examples/known-faults.yaml").run


def run_known_faults(client, stage, **fields):
    jobs = [job | fields for job in KNOWN_FAULTS.jobs if job["labels"]["stage"] == stage]
    assert jobs
    return client.wait(client.submit_run({"defaults": KNOWN_FAULTS.defaults, "jobs": jobs})).jobs


def not_as(verdict, records):
    """A fault that only a later release has must pass here."""
    wanted = (verdict if Job.parse(r.job).xfail_on(r.result.versions) else "pass" for r in records)
    pairs = zip(records, wanted, strict=True)
    return [(r.name, r.result.message) for r, want in pairs if r.result.verdict != want]


def test_every_known_fault_still_shows(client):
    records = run_example(client, "known-faults.yaml")
    assert not_as("xfail", records) == []
    assert [r.name for r in records if r.labels.get("says", "") not in r.result.message] == []


def test_a_known_fault_of_the_lowering_shows_on_arms_reference_model(client):
    records = run_known_faults(client, "lowering", runner="tosa-reference")
    assert not_as("xfail", records) == []
    assert {record.result.runner for record in records} == {"tosa-reference"}


def test_a_known_fault_of_vela_is_not_in_the_tosa_graph(client):
    records = run_known_faults(client, "after_lowering", runner="tosa-reference")
    assert not_as("xpass", records) == []


@pytest.mark.parametrize(
    ("name", "size"), [("cosh.yaml", 60), ("masked_fill.yaml", 32), ("split.yaml", 38)]
)
def test_upstreams_cases_pass_as_they_do_upstream(client, name, size):
    records = run_example(client, name)
    assert len(records) == size
    assert [(r.name, r.target, r.result.message) for r in records if outcome(r) != "pass"] == []
    for record in records:
        if record.target.startswith("ethos-u"):
            delegated = record.result.delegation.count > 0
            assert record.result.executed == ("command_stream" if delegated else "kernels")
