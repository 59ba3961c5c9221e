"""Works out what ExecuTorch's runtime needs to load the methods of a `.pte`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from executorch.exir import schema

from oprig.rules import banks
from oprig_simulators import ethosu
from oprig_simulators.ethosu.integers import round_up
from oprig_workers.frontends.pte.slot import port_of
from oprig_workers.programs.program import FirmwareNeeds, RamPart

ALIGNMENT = 16
# `Method::load` takes these bytes on a 32-bit processor. Each includes any padding.
FOR_A_METHOD, FOR_A_VALUE, FOR_A_TENSOR, FOR_AN_AXIS = 128, 16, 40, 12
FOR_A_LIST, FOR_AN_ITEM, FOR_AN_INSTRUCTION, FOR_AN_ARGUMENT = 24, 12, 12, 4
FOR_A_DELEGATE, FOR_A_COMPILE_SPEC = 112, 12


class MethodFootprint(NamedTuple):
    planned: int
    own_io: int
    tables: int
    kernels: list[str]
    blobs: list[bytes]
    """These are its Ethos-U delegates."""
    has_int16: bool

    @property
    def total(self) -> int:
        return self.planned + self.own_io + self.tables


def of_method(plan: Any, stored: Sequence[Any]) -> MethodFootprint:
    """`stored` has the blobs of all the program's delegates."""
    values = [value.val for value in plan.values]
    steps = [one.instr_args for chain in plan.chains for one in chain.instructions]
    calls = [
        (".".join(filter(None, [op.name, op.overload])), step)
        for step in steps
        if isinstance(step, schema.KernelCall)
        for op in [plan.operators[step.op_index]]
    ]
    ports = (values[row] for row in {*plan.inputs, *plan.outputs})
    tensors = (one for one in ports if isinstance(one, schema.Tensor))
    unplanned = (one for one in tensors if not (one.allocation_info or one.data_buffer_idx))
    on_npu = (one for one in plan.delegates if one.id == "EthosUBackend")
    converted = (
        values[row]
        for name, step in calls
        if name.startswith("cortex_m::") and "quantize_per_tensor" in name
        for row in step.args
    )
    return MethodFootprint(
        planned=sum(round_up(size, ALIGNMENT) for size in plan.non_const_buffer_sizes[1:]),
        own_io=sum(port_of(one).nbytes for one in unplanned),
        tables=round_up(_tables(plan, values, steps), ALIGNMENT),
        kernels=[name for name, _ in calls],
        blobs=[bytes(stored[one.processed.index].data) for one in on_npu],
        has_int16=any(
            isinstance(one, schema.Tensor) and one.scalar_type == schema.ScalarType.SHORT
            for one in converted
        ),
    )


def _tables(plan: Any, values: Sequence[Any], steps: Sequence[Any]) -> int:
    size = FOR_A_METHOD + FOR_A_VALUE * len(values) + len(plan.inputs)
    for value in values:
        if isinstance(value, schema.Tensor):
            size += FOR_A_TENSOR + FOR_AN_AXIS * len(value.sizes)
        elif isinstance(value, schema.String) or hasattr(value, "items"):
            size += FOR_A_LIST + FOR_AN_ITEM * len(getattr(value, "items", ()))
    size += sum(FOR_AN_INSTRUCTION + FOR_AN_ARGUMENT * len(getattr(s, "args", ())) for s in steps)
    return size + sum(
        FOR_A_DELEGATE + FOR_A_COMPILE_SPEC * len(one.compile_specs) for one in plan.delegates
    )


def ram_parts(methods: Sequence[MethodFootprint], *, taking_turns: bool) -> list[RamPart]:
    """The first method is the one that is run."""
    own, *others = [max(methods, key=lambda one: one.total)] if taking_turns else methods
    # Delegates take turns with the scratch.
    scratch = max((ethosu.load(b).scratch_size for one in methods for b in one.blobs), default=0)
    return [
        RamPart(banks.PLANNED, own.planned, "planned"),
        RamPart(banks.OWN_IO, own.own_io, "planned"),
        RamPart(banks.METHOD_TABLES, own.tables, "planned", estimated=True),
        RamPart(banks.OTHER_METHODS, sum(one.total for one in others), "planned", estimated=True),
        RamPart(banks.SCRATCH, scratch, "scratch"),
    ]


def firmware_needs(methods: Sequence[MethodFootprint], data: bytes) -> FirmwareNeeds:
    places = (data.find(blob) for one in methods for blob in one.blobs)
    return FirmwareNeeds(
        [kernel for one in methods for kernel in one.kernels],
        [f"a delegate lies at byte {at:,} of the file" for at in places if at % ALIGNMENT],
        any(one.has_int16 for one in methods),
    )
