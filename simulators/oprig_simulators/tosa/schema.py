"""Lists the enumerations and attribute tables of Arm's tosa.fbs, in the schema's order."""

from collections.abc import Callable

from oprig_simulators.tosa.flatbuffer import Table


def _enumeration(names: str) -> dict[int, str]:
    """Maps values to names. Zero is UNKNOWN in each of the schema's enumerations."""
    return dict(enumerate(names.split(), start=1))


TYPE_NAMES = _enumeration(
    """
    BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2
    FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8
    """
)

# Those after CONST_SHAPE belong to the 1.1 draft. They are here to be refused by name.
OPERATOR_NAMES = _enumeration(
    """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
    TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
    BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
    MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT
    NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY
    REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE
    TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE
    SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE
    MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED
    MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED
    """
)

_CONVOLUTION = ("pad", "stride", "dilation", "local_bound", "acc_type")

ATTRIBUTE_FIELDS: dict[str, tuple[str, ...]] = {
    "ARGMAX": ("axis", "nan_mode"),
    "AVG_POOL2D": ("kernel", "stride", "pad", "acc_type"),
    "CONV2D": _CONVOLUTION,
    "CONV3D": _CONVOLUTION,
    "DEPTHWISE_CONV2D": _CONVOLUTION,
    "FFT2D": ("inverse", "local_bound"),
    "MAX_POOL2D": ("kernel", "stride", "pad", "nan_mode"),
    "RFFT2D": ("local_bound",),
    "TRANSPOSE_CONV2D": ("out_pad", "stride", "local_bound", "acc_type"),
    "CLAMP": ("min_val", "max_val", "nan_mode"),
    "ARITHMETIC_RIGHT_SHIFT": ("round",),
    "MAXIMUM": ("nan_mode",),
    "MINIMUM": ("nan_mode",),
    "REDUCE_ALL": ("axis",),
    "REDUCE_ANY": ("axis",),
    "REDUCE_MAX": ("axis", "nan_mode"),
    "REDUCE_MIN": ("axis", "nan_mode"),
    "REDUCE_PRODUCT": ("axis",),
    "REDUCE_SUM": ("axis",),
    "CONCAT": ("axis",),
    "REVERSE": ("axis",),
    "TRANSPOSE": ("perms",),
    "RESIZE": ("mode",),
    "RESCALE": ("scale32", "rounding_mode", "per_channel", "input_unsigned", "output_unsigned"),
    "CUSTOM": ("operator_name", "domain_name", "implementation_attrs"),
    "COND_IF": ("then_graph", "else_graph"),
    "WHILE_LOOP": ("cond_graph", "body_graph"),
}

FieldReader = Callable[[Table, int], object]


def _named(names: dict[int, str]) -> FieldReader:
    return lambda table, field: names.get(table.uint32(field), "UNKNOWN")


def _bytes(table: Table, field: int) -> bytes:
    return bytes(table.data(field))


FIELD_READERS: dict[str, FieldReader] = {
    "acc_type": _named(TYPE_NAMES),
    "axis": Table.int32,
    "body_graph": Table.string,
    "cond_graph": Table.string,
    "dilation": Table.int32s,
    "domain_name": Table.string,
    "else_graph": Table.string,
    "implementation_attrs": _bytes,
    "input_unsigned": Table.flag,
    "inverse": Table.flag,
    "kernel": Table.int32s,
    "local_bound": Table.flag,
    "max_val": _bytes,
    "min_val": _bytes,
    "mode": _named(_enumeration("NEAREST BILINEAR")),
    "nan_mode": _named(_enumeration("PROPAGATE IGNORE")),
    "operator_name": Table.string,
    "out_pad": Table.int32s,
    "output_unsigned": Table.flag,
    "pad": Table.int32s,
    "per_channel": Table.flag,
    "perms": Table.int32s,
    "round": Table.flag,
    "rounding_mode": _named(_enumeration("SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND")),
    "scale32": Table.flag,
    "stride": Table.int32s,
    "then_graph": Table.string,
}
