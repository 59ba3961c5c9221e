"""The ops that compute nothing: each element of their result is one that they were given."""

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
MOVES = frozenset(_MOVES.split())
LOOKUPS = frozenset(_LOOKUPS.split())
BOUNDARIES = ("quantize_per_", "dequantize_per_")
FREE = MOVES | frozenset(_CASTS_AND_CONSTANTS.split())


def keeps_values(op: str) -> bool:
    return _kind(op) in MOVES | LOOKUPS


def computes(op: str) -> bool:
    return not op.startswith(BOUNDARIES) and _kind(op) not in FREE


def _kind(op: str) -> str:
    """`slice_copy.Tensor` and `slice` are of one kind, as are `copy_` and `copy`."""
    return op.partition(".")[0].removesuffix("_").removesuffix("_copy")
