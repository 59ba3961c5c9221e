"""Lists the ops that compute nothing, and only move the elements that they are given."""

_MOVES = """
    alias as_strided cat chunk clone column_stack concat concatenate contiguous copy detach diagonal
    dstack expand expand_as flatten flip hstack lift_fresh movedim narrow permute pixel_shuffle
    pixel_unshuffle repeat reshape roll select select_scatter slice slice_scatter split
    split_with_sizes squeeze stack swapaxes t tile transpose unbind unflatten unfold unsqueeze view
    view_as vstack _clone_dim_order _unsafe_view
"""
_LOOKUPS = "gather index index_put index_select scatter"
_CASTS_AND_CONSTANTS = """
    arange empty full full_like ones ones_like scalar_tensor zeros zeros_like _empty_dim_order _to
    _to_dim_order
"""
# TFLite's ops that move values, cast them, keep state or steer.
_FREE_IN_TFLITE = """
    ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE CAST CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS FILL IF
    READ_VARIABLE RESHAPE REVERSE_V2 SHAPE SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE
    PACK TILE TRANSPOSE UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
MOVES = frozenset(_MOVES.split())
LOOKUPS = frozenset(_LOOKUPS.split())
BOUNDARIES = ("quantize_per_", "dequantize_per_", "QUANTIZE", "DEQUANTIZE")
FREE = MOVES | frozenset((_CASTS_AND_CONSTANTS + _FREE_IN_TFLITE).split())


def keeps_values(op: str) -> bool:
    return _kind(op) in MOVES | LOOKUPS


def computes(op: str) -> bool:
    return not op.startswith(BOUNDARIES) and _kind(op) not in FREE


def _kind(op: str) -> str:
    """`slice_copy.Tensor` and `slice` are of one kind, as are `copy_` and `copy`."""
    return op.partition(".")[0].removesuffix("_").removesuffix("_copy")
