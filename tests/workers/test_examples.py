import pytest

from oprig import load_suite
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
