"""A `.pte` that cannot give its outputs is refused, though its memory plan may hide that."""

import pytest
import torch

from oprig_simulators import Corrupt
from oprig_workers.frontends.pte import reading
from oprig_workers.internals import private
from tests.jobs import normal
from tests.serving import outcome, run_all
from tests.workers.frontends.test_pte import lowered

X = torch.ones(2, 2)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("table", 2 * X)

    def forward(self, x):
        return self.function(self, x)


def no_chain(plan):
    plan.chains = []


def no_instruction(plan):
    plan.chains[0].instructions = []


def no_last_instruction(plan):
    plan.chains[0].instructions.pop()


def nothing_at_all(plan):
    no_instruction(plan)
    plan.outputs = []


@pytest.fixture(scope="module")
def whole():
    return lowered(Module(lambda self, x: x.neg().abs()), X)


def damaged(pte, damage):
    file = private.read_pte(pte)
    (plan,) = file.program.execution_plan
    # The input has been written there, so a run finds a value in the output's place.
    given, made = (plan.values[rows[0]].val for rows in (plan.inputs, plan.outputs))
    made.allocation_info = given.allocation_info
    damage(plan)
    return private.write_pte(file)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (no_chain, "no chain of instructions"),
        (no_instruction, "no instruction that writes output 0"),
        (no_last_instruction, "no instruction that writes output 0"),
        (nothing_at_all, "no instruction and no output"),
    ],
)
def test_a_method_that_writes_no_output_is_damaged(whole, damage, said):
    with pytest.raises(Corrupt, match=f"its method 'forward' has {said}"):
        reading.load(damaged(whole, damage))


def test_only_an_input_or_a_constant_needs_no_instruction(client, whole):
    identity = lowered(Module(lambda self, x: (x, self.table)), X)
    assert not reading.load(identity).instructions
    ones, twos = ({"shape": [2, 2], "fill": value} for value in (1, 2))
    jobs = {
        "identity": (identity, {"inputs": [ones], "expect": {"outputs": [ones, twos]}}),
        "no chain": (damaged(whole, no_chain), {"inputs": [normal(2, 2)], "runner": "numpy"}),
    }
    records = run_all(
        client,
        {
            name: {"program": {"blob": client.upload(pte)}, "target": "portable"} | fields
            for name, (pte, fields) in jobs.items()
        },
    )
    assert list(map(outcome, records.values())) == ["pass", "fail/run"]
    assert "the .pte is damaged" in records["no chain"].result.message
