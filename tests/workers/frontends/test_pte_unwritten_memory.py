"""A program that reads what nobody wrote fails, even where zeros would give the right answer."""

import dataclasses

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary

from oprig_simulators import Fault
from oprig_simulators.ethosu.network import ScratchTensor
from oprig_workers.frontends.pte.kernel_call import Items, call_kernel
from oprig_workers.frontends.pte.shadow import Action, Shadow, UnwrittenRead
from oprig_workers.frontends.pte.slot import Slot
from oprig_workers.programs.delegates import copied_out
from tests.serving import outcome, run_all
from tests.simulators.corstone import stand_in_program
from tests.workers.frontends.test_pte import lowered

X = torch.tensor([[1, 2, 3], [4, -5, 6]], dtype=torch.int32)
NOTHING_WROTE = "depends on memory that nothing wrote"
pytestmark = pytest.mark.filterwarnings("ignore:Mutation on a buffer")


class Module(torch.nn.Module):
    """Exported plainly, its buffers have no initial value once they are written."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("state", torch.zeros_like(X))
        self.register_buffer("place", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        return self.function(self, x)


def accumulate(self, x):
    return self.state.add_(x) + x


def compare_with_state(self, x):
    # Hardly any value that is tried in its place would change this result.
    found = self.state == 12345
    self.state.copy_(x)
    return found


def index_by_state(self, x):
    row = x.index_select(0, self.place)
    self.place.add_(1)
    return row


def overwrite_state(self, x):
    self.state.copy_(x + x)
    return self.state - x


def write_a_row_of_state(self, x):
    self.state[0] = x[1]
    return self.state[0] + x[0]


def fill_rows(count):
    def function(self, x):
        # The memory of this sum is free again, and so is written, when `empty` gets it.
        x = (x + x) * x
        rows = torch.empty(2, 3, dtype=x.dtype)
        for row in range(count):
            rows[row] = x[row] + 1
        return rows

    return function


def use_only_shapes(self, x):
    blank = torch.empty(2, 3, dtype=torch.int32)
    return torch.full_like(blank, 2) + blank.clone().fill_(3) * x


def pad_and_crop(self, x):
    return torch.nn.functional.pad(torch.cat([x, torch.empty(2, 3, dtype=x.dtype)]), (1, 1))[:2]


def with_a_wrong_plan(pte):
    """Put the result of the first instruction over the input, which the second still reads."""
    file = deserialize_pte_binary(pte)
    plan = file.program.execution_plan[0]
    first = plan.values[plan.chains[0].instructions[0].instr_args.args[-1]].val
    first.allocation_info = dataclasses.replace(plan.values[plan.inputs[0]].val.allocation_info)
    return bytes(serialize_pte_binary(file))


PARTITIONERS = {
    "portable": list,
    "tosa": lambda: [TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT"))],
    "ethos-u85": lambda: [
        EthosUPartitioner(EthosUCompileSpec("ethos-u85-128", memory_mode="Dedicated_Sram_384KB"))
    ],
}
WRONG = {
    "state": (accumulate, "portable", "aten::add.out reads value 0 (int32[2, 3]), which has no"),
    "state in a graph": (accumulate, "tosa", "delegate 0 reads"),
    "state on an NPU": (accumulate, "ethos-u85", "InitializedMutableBufferPass"),
    "a comparison": (compare_with_state, "portable", "aten::eq.Scalar_out reads"),
    "an index": (index_by_state, "portable", "the index of aten::index_select.out"),
    "a row left out": (fill_rows(1), "portable", "leaves 6 of 6 elements of"),
}
RIGHT = {
    "state overwritten": (overwrite_state, "portable"),
    "a row of state": (write_a_row_of_state, "portable"),
    "every row": (fill_rows(2), "portable"),
    "every row in a graph": (fill_rows(2), "tosa"),
    "shapes": (use_only_shapes, "portable"),
    "padding": (pad_and_crop, "portable"),
}


def program_job(client, pte, target, **expect):
    return {
        "program": {"blob": client.upload(pte)},
        "inputs": [{"data": X.tolist(), "dtype": "int32"}],
        "target": target,
        "expect": {"delegates": "any", **expect},
    }


@pytest.fixture(scope="module")
def programs():
    return {
        name: lowered(Module(function), X, *PARTITIONERS[target]())
        for name, (function, target, *_) in (WRONG | RIGHT).items()
    }


@pytest.fixture(scope="module")
def records(client, programs):
    jobs = {name: program_job(client, programs[name], row[1]) for name, row in WRONG.items()}
    for name, (function, target) in RIGHT.items():
        want = {"data": Module(function)(X).tolist(), "dtype": "int32"}
        jobs[name] = program_job(client, programs[name], target, outputs=[want])
    # The maximum leaves the input as it was, so the numbers alone would show nothing.
    plan = with_a_wrong_plan(lowered(Module(lambda self, x: x.maximum(x) + x), X))
    jobs["plan"] = program_job(client, plan, "portable")
    jobs["walked"] = jobs["state"] | {"runner": "numpy"}
    jobs["beside Vulkan"] = jobs["state"] | {"target": "vgf"}
    return run_all(client, jobs)


@pytest.mark.parametrize("name", WRONG)
def test_the_failure_says_what_was_read(records, name):
    assert outcome(records[name]) == "fail/run"
    assert NOTHING_WROTE in records[name].result.message
    assert WRONG[name][2] in records[name].result.message


@pytest.mark.parametrize("name", RIGHT)
def test_unwritten_memory_may_be_moved_and_overwritten(records, name):
    result = records[name].result
    assert (result.verdict, result.outputs[0].passed) == ("pass", True), result.message
    assert not any("not ruled out" in note for note in result.notes)


def test_the_runners_agree(records):
    results = [records[name].result for name in ("state", "walked", "beside Vulkan")]
    assert [result.runner for result in results] == ["executorch", "numpy", "vulkan"]
    assert len({result.message for result in results}) == 1


def test_a_tensor_that_is_planned_over_a_live_one_shows(records):
    assert outcome(records["plan"]) == "fail/run"
    assert "the memory plan is wrong: aten::add.out reads" in records["plan"].result.message


def test_what_a_caller_puts_in_out_is_not_the_kernels_result():
    out = Slot.of_array(np.zeros(4, np.float32))
    with pytest.raises(UnwrittenRead, match="leaves 4 of 4 elements"):
        call_kernel("aten::empty.out", [Items(schema.IntList, [4]), None, out, out])


def test_the_fvp_runner_shows_it_too(lab, programs):
    record = lab.client.run(program_job(lab.client, programs["state on an NPU"], "ethos-u85"))
    assert (outcome(record), record.result.runner) == ("fail/run", "fvp")
    assert NOTHING_WROTE in record.result.message


def test_the_stand_in_follows_the_memory_plan_and_clears_nothing(programs):
    def outputs(pte):
        (output,) = stand_in_program.Program(pte).execute([X.numpy().tobytes()], 2**18)
        return np.frombuffer(output, np.int32).tolist()

    assert outputs(programs["state on an NPU"]) != (2 * X).flatten().tolist()
    file = deserialize_pte_binary(lowered(Module(lambda self, x: x.relu()), X))
    plan = file.program.execution_plan[0]
    # The output is now a second name for the input's memory.
    plan.values.append(schema.EValue(plan.values[plan.inputs[0]].val))
    plan.outputs = [len(plan.values) - 1]
    assert outputs(bytes(serialize_pte_binary(file))) == X.flatten().tolist()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float16", "float32"])
def test_exactly_the_elements_that_a_kernel_skips_are_unwritten(dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        skipped = rng.random(9) < 0.1
        # Among the values are the very bytes that the out tensor is filled with.
        values = rng.choice(np.array([0, 1, -1]).astype(dtype), 9)
        out, shadow = Slot.of_array(np.zeros(9, dtype)), Shadow()

        def kernel(out=out, values=values, skipped=skipped):
            np.copyto(out.array, values, where=~skipped)

        shadow.run(Action("the kernel", [], [out], kernel))
        if skipped.any():
            with pytest.raises(UnwrittenRead, match=f"leaves {skipped.sum()} of 9 elements"):
                shadow.require(out, "output 0")
        else:
            shadow.require(out, "output 0")
            assert (out.array == values).all()


def test_packed_outputs_are_unpacked_low_half_first():
    packed, planned = np.array([0x71, 0x8F, 0x00], np.uint8), ScratchTensor((1, 3), 1, 0)
    unpacked = copied_out(packed, planned, np.zeros(6, np.int8), 0)
    assert unpacked.view(np.int8).tolist() == [1, 7, -1, -8, 0, 0]
    with pytest.raises(Fault, match="has 3 bytes"):
        copied_out(packed, planned, np.zeros(6, np.uint8), 0)
