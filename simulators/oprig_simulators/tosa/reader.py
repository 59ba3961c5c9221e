"""Reads a TOSA flatbuffer into a graph. This checks the file's structure, not its operators."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from oprig_simulators.errors import Corrupt, Unsupported
from oprig_simulators.tosa import schema
from oprig_simulators.tosa.dtypes import DTYPES, SHAPE
from oprig_simulators.tosa.flatbuffer import Buffer, Table
from oprig_simulators.tosa.graph import Attributes, Block, Graph, Node, TensorSpec

# The fields of the schema's tables.
_Graph = IntEnum("_Graph", "VERSION REGIONS", start=0)
_Version = IntEnum("_Version", "MAJOR MINOR", start=0)
_Region = IntEnum("_Region", "NAME BLOCKS", start=0)
_Block = IntEnum("_Block", "NAME OPERATORS TENSORS INPUTS OUTPUTS SHAPES", start=0)
_Operator = IntEnum("_Operator", "OP ATTRIBUTE_TYPE ATTRIBUTE INPUTS OUTPUTS", start=0)
_Shape = IntEnum("_Shape", "NAME RANK DATA", start=0)
_Tensor = IntEnum(
    "_Tensor", "NAME SHAPE TYPE DATA VARIABLE IS_UNRANKED VARIABLE_NAME OFFSET SIZE", start=0
)

_DYNAMIC = -1
_NO_ATTRIBUTES = Attributes()


def load(blob: bytes) -> Graph:
    """Reads a TOSA flatbuffer. Constants stay in `blob` until an operator needs them."""
    if blob[4:8] != b"TOSA":
        raise Corrupt("this is not a TOSA flatbuffer: it lacks the identifier 'TOSA'")
    root = Buffer(blob).root()
    version = _read_version(root)
    blocks: dict[str, Block] = {}
    for region in root.tables(_Graph.REGIONS):
        for table in region.tables(_Region.BLOCKS):
            block = _read_block(table)
            if blocks.setdefault(block.name, block) is not block:
                raise Corrupt(f"the TOSA graph has two blocks named '{block.name}'")
    if "main" not in blocks:
        raise Corrupt("the TOSA graph has no block named 'main'")
    return Graph(version, blocks["main"], blocks)


def with_outputs(blob: bytes, names: Sequence[str]) -> bytes:
    """Returns the same graph, with these tensors of its main block as its outputs."""
    regions = Buffer(blob).root().tables(_Graph.REGIONS)
    blocks = (block for region in regions for block in region.tables(_Region.BLOCKS))
    main = next(block for block in blocks if block.string(_Block.NAME) == "main")
    return main.with_strings(_Block.OUTPUTS, names)


def _read_version(root: Table) -> tuple[int, int]:
    table = root.table(_Graph.VERSION)
    if table is None:
        raise Corrupt("the TOSA graph states no version")
    major = table.int32(_Version.MAJOR, default=-1)
    minor = table.int32(_Version.MINOR, default=-1)
    if min(major, minor) < 0:
        raise Corrupt("the TOSA graph states no version")
    # The schema is only compatible within a major version.
    if major != 1:
        raise Unsupported(f"TOSA version {major}.{minor} is not supported")
    return major, minor


def _read_block(table: Table) -> Block:
    declared = [_read_tensor(tensor) for tensor in table.tables(_Block.TENSORS)]
    declared += [_read_shape(shape) for shape in table.tables(_Block.SHAPES)]
    tensors: dict[str, TensorSpec] = {}
    for tensor in declared:
        if tensors.setdefault(tensor.name, tensor) is not tensor:
            raise Corrupt(f"the TOSA graph declares '{tensor.name}' twice")
    return Block(
        name=table.string(_Block.NAME),
        inputs=_look_up(table.strings(_Block.INPUTS), tensors),
        outputs=_look_up(table.strings(_Block.OUTPUTS), tensors),
        nodes=tuple(_read_node(node, tensors) for node in table.tables(_Block.OPERATORS)),
    )


def _look_up(names: list[str], tensors: Mapping[str, TensorSpec]) -> tuple[TensorSpec, ...]:
    for name in names:
        if name not in tensors:
            raise Corrupt(f"the TOSA graph uses '{name}' without declaring it")
    return tuple(tensors[name] for name in names)


def _read_tensor(table: Table) -> TensorSpec:
    name = table.string(_Tensor.NAME)
    type_name = schema.TYPE_NAMES.get(table.uint32(_Tensor.TYPE))
    if type_name is None:
        raise Corrupt(f"TOSA tensor '{name}' has no known type")
    shape = table.int32s(_Tensor.SHAPE)
    if any(size < _DYNAMIC for size in shape):
        raise Corrupt(f"TOSA tensor '{name}' has a negative dimension: {list(shape)}")
    refusals = {
        f"has type {type_name}": type_name not in DTYPES,
        "is a variable": table.flag(_Tensor.VARIABLE),
        "has a dynamic shape": _DYNAMIC in shape or table.flag(_Tensor.IS_UNRANKED),
        "keeps its data outside the flatbuffer": table.uint64(_Tensor.SIZE) > 0,
    }
    for reason, applies in refusals.items():
        if applies:
            raise Unsupported(f"TOSA tensor '{name}' {reason}, which is not supported")
    return TensorSpec(name, shape, DTYPES[type_name], table.data(_Tensor.DATA))


def _read_shape(table: Table) -> TensorSpec:
    rank = table.uint32(_Shape.RANK)
    return TensorSpec(table.string(_Shape.NAME), (rank,), SHAPE, table.data(_Shape.DATA))


def _read_node(table: Table, tensors: Mapping[str, TensorSpec]) -> Node:
    code = table.uint32(_Operator.OP)
    if code == 0:
        raise Corrupt("the TOSA graph has an operator without an opcode")
    operator = schema.OPERATOR_NAMES.get(code, f"operator {code}")
    return Node(
        operator=operator,
        inputs=_look_up(table.strings(_Operator.INPUTS), tensors),
        outputs=_look_up(table.strings(_Operator.OUTPUTS), tensors),
        attributes=_read_attributes(table, operator),
    )


def _read_attributes(node: Table, operator: str) -> Attributes:
    fields = schema.ATTRIBUTE_FIELDS.get(operator, ())
    table = node.table(_Operator.ATTRIBUTE)
    # The union of attributes is numbered like the operators.
    owner = schema.OPERATOR_NAMES.get(node.uint8(_Operator.ATTRIBUTE_TYPE))
    if table is None or owner != operator:
        if fields:
            raise Corrupt(f"a TOSA {operator} lacks its attributes")
        return _NO_ATTRIBUTES
    # A later schema can add one that changes the result, as the 1.1 draft does to CAST.
    if table.has_fields_from(len(fields)):
        raise Unsupported(f"the TOSA simulator lacks {operator} with attributes from after 1.0")
    values: dict[str, Any] = {
        name: schema.FIELD_READERS[name](table, field) for field, name in enumerate(fields)
    }
    return Attributes(**values)
