"""What callers see: declarations, checks on inputs, and refusals by name."""

import importlib
import pkgutil
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
import tosa as generated
import tosa_serializer as ts
from tosa.DType import DType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from oprig_simulators import Fault, Unsupported, tosa, tosa_reference
from oprig_simulators.tosa import schema
from oprig_simulators.tosa.dtypes import FP32, INT4, INT8, INT32, INT48
from tests.simulators.tosa.calls import elementwise, layout, ones, rescale, result
from tests.simulators.tosa.graphs import Builder, build
from tests.simulators.tosa.programs import branch

SIMULATORS = pytest.mark.parametrize("simulator", [tosa, tosa_reference])
SUBTRACT, (A, B) = build(elementwise("SUB", INT32, [[5, 6], [7, 8]], [[1, 2]]))


def test_a_graph_declares_its_tensors_and_operators():
    graph = tosa.load(branch())
    declared = [(spec.dtype, spec.shape, spec.size) for spec in graph.inputs]
    assert declared == [(np.bool_, (1,), 1), (np.int32, (2,), 2), (np.int32, (2,), 2)]
    assert [spec.name for spec in graph.outputs] == ["t4"]
    assert graph.operators == {"COND_IF", "INTDIV", "SUB"}


@SIMULATORS
@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ([A], "takes 2 inputs, but got 1"),
        ([A, B.astype(np.int64)], "must be int32[1, 2], but is int64[1, 2]"),
        ([A, B[0]], "must be int32[1, 2], but is int32[2]"),
    ],
)
def test_inputs_must_be_as_declared(simulator, inputs, problem):
    with pytest.raises(Fault, match=re.escape(problem)):
        simulator.run(SUBTRACT, inputs)


@SIMULATORS
def test_inputs_may_have_any_memory_order(simulator):
    (output,) = simulator.run(SUBTRACT, [np.asfortranarray(A), B[:, ::-1]])
    assert output.tolist() == [[3, 5], [5, 7]]


@SIMULATORS
def test_outputs_own_their_memory(simulator):
    blob, inputs = build(layout("TRANSPOSE", ones(INT8, 2, 3), [], (3, 2), perms=[1, 0]))
    (output,) = simulator.run(blob, inputs)
    output[...] = 0
    assert output.flags.c_contiguous
    assert inputs[0].all()


@pytest.mark.parametrize("type_", [INT4, INT48])
def test_types_that_numpy_holds_in_wider_ones(type_):
    builder, ends = Builder(), [type_.minimum, -1, type_.maximum]
    sources = builder.input(type_, [3]), builder.const(type_, ends)
    builder.output(*(builder.apply("IDENTITY", [source], type_, [3]) for source in sources))
    blob, x = builder.serialize(), np.array(ends, type_.dtype)

    assert [output.tolist() for output in tosa.run(blob, [x])] == [ends, ends]
    with pytest.raises(Fault, match=f"values that {type_} cannot hold"):
        tosa.run(blob, [x - 1])
    with pytest.raises(Unsupported, match=f"it is {type_}"):
        tosa_reference.run(blob, [x])


def test_a_custom_operator_is_refused_by_name():
    attributes = {"operator_name": "warp", "domain_name": "vendor", "implementation_attrs": [1]}
    with pytest.raises(Unsupported, match="lacks CUSTOM warp"):
        result(elementwise("CUSTOM", INT8, [1], **attributes))


def test_inexact_rounding_is_refused():
    with pytest.raises(Unsupported, match="INEXACT_ROUND"):
        result(rescale(1, rounding_mode="INEXACT_ROUND"))


@pytest.mark.parametrize(
    ("shape", "type_", "reason"),
    [
        ([2], ts.DType.INT64, "has type INT64"),
        ([-1], ts.DType.INT8, "has a dynamic shape"),
    ],
)
def test_tensors_from_after_1_0_are_refused(shape, type_, reason):
    builder = Builder(version=(1, 1))
    builder.block.addTensor("x", shape, type_)
    with pytest.raises(Unsupported, match=reason):
        tosa.load(builder.serialize())


def test_an_attribute_that_we_do_not_know_is_refused():
    blob, _ = build(elementwise("ARITHMETIC_RIGHT_SHIFT", INT8, [1], [1], round=True))
    # The serializer has no such attribute yet, so make the operator one that has none: SUB.
    table = TosaGraph.GetRootAs(blob).Regions(0).Blocks(0).Operators(0)._tab
    changed = bytearray(blob)
    struct.pack_into("<I", changed, table.Pos + table.Offset(4), Op.SUB)
    struct.pack_into("<B", changed, table.Pos + table.Offset(6), Op.SUB)
    with pytest.raises(Unsupported, match="SUB with attributes from after 1"):
        tosa.load(bytes(changed))


def test_a_later_version_runs_but_is_never_blamed():
    power = build(elementwise("POW", FP32, [3], [2]), version=(1, 1))
    assert tosa.run(*power)[0].item() == 9
    with pytest.raises(Unsupported, match=r"only the 1\.0 part of TOSA 1\.1"):
        tosa.run(*build(elementwise("ADD", INT8, [1], [1]), version=(1, 1)))


def test_a_vast_tensor_is_refused_before_it_is_made():
    with pytest.raises(Unsupported, match=r"over \d+ elements"):
        result(layout("TILE", ones(INT8, 1, 1), [[1 << 20] * 2], (1 << 20,) * 2))


@pytest.mark.parametrize(
    ("names", "theirs"), [(schema.OPERATOR_NAMES, Op), (schema.TYPE_NAMES, DType)]
)
def test_enumerations_match_arms_schema(names, theirs):
    members = {code: name for name, code in vars(theirs).items() if name.isupper()}
    assert {0: "UNKNOWN"} | names == members


def test_attribute_fields_match_arms_schema():
    def plain(name):
        return name.replace("_", "").lower()

    modules = {
        plain(module.name): module.name for module in pkgutil.iter_modules(generated.__path__)
    }
    for operator in schema.OPERATOR_NAMES.values():
        name = modules[plain(operator) + "attribute"]
        functions = vars(importlib.import_module(f"tosa.{name}"))
        theirs = [
            plain(f.removeprefix(f"{name}Add")) for f in functions if f.startswith(f"{name}Add")
        ]
        assert [plain(field) for field in schema.ATTRIBUTE_FIELDS.get(operator, ())] == theirs
        if operator == "CONST_SHAPE":
            break


def test_the_simulator_needs_neither_torch_nor_arms_tools():
    code = "import sys, oprig_simulators.tosa, oprig_simulators.tosa_reference; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "tosa", "tosa_reference_model"} & set(loaded.stdout.split())
