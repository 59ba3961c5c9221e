"""The header of a `.pte`. See ExecuTorch's program.fbs."""

import re

from oprig.capture.headers.header import Header
from oprig.capture.headers.tables import Table
from oprig.job.programs import choose_method
from oprig.job.targets import read_target

PLANS = 1
NAME, VALUES, INPUTS, OUTPUTS, CHAINS, DELEGATES = 0, 2, 3, 4, 5, 7
INSTRUCTIONS = 2
BACKEND, COMPILE_SPECS = 0, 2
KIND, BODY = 0, 1
SCALAR_TYPE, SIZES = 0, 2

KIND_TENSOR = 5
SCALAR_TYPES = dict(
    enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
) | {11: "bool", 15: "bfloat16"}


def read(data: bytes, method: str | None) -> Header:
    plans = {plan.text(NAME).decode(): plan for plan in Table.root(data).items(PLANS)}
    methods = [name for name, plan in plans.items() if _computes(plan)] or list(plans)
    try:
        plan = plans[choose_method(methods, method)]
    except ValueError:
        # The worker says which methods there are.
        return Header("pte", _target(plans[methods[0]]))
    inputs, outputs = _tensors(plan, INPUTS), _tensors(plan, OUTPUTS)
    shapes = [tuple(tensor.integers(SIZES)) for tensor in inputs]
    return Header("pte", _target(plan), _dtypes(inputs), _dtypes(outputs), shapes)


def _computes(plan: Table) -> bool:
    return bool(plan.count(INPUTS) or any(c.count(INSTRUCTIONS) for c in plan.items(CHAINS)))


def _target(plan: Table) -> str | None:
    if not plan.count(DELEGATES):
        return "portable"
    delegate = plan.item(DELEGATES, 0)
    specs = {spec.text(0): spec.text(1).decode() for spec in delegate.items(COMPILE_SPECS)}
    npu = re.search(r"--accelerator-config[= ](\S+)", specs.get(b"compile_flags", ""))
    names = {
        b"EthosUBackend": npu and npu[1],
        b"TOSABackend": specs.get(b"tosa_spec"),
        b"VgfBackend": "vgf",
    }
    try:
        return read_target(names.get(delegate.text(BACKEND)) or "").name
    except ValueError:
        return None


def _tensors(plan: Table, field: int) -> list[Table]:
    values = [plan.item(VALUES, row) for row in plan.integers(field)]
    return [value.child(BODY) for value in values if value.byte(KIND) == KIND_TENSOR]


def _dtypes(tensors: list[Table]) -> list[str | None]:
    return [SCALAR_TYPES.get(tensor.byte(SCALAR_TYPE)) for tensor in tensors]
