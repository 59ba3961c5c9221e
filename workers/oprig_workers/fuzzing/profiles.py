"""Graphs are drawn by one of two profiles.

An odd call often fails by itself, and would hide whatever the nodes around it do to each other. So
odd calls go into short graphs, and long graphs are made of the calls that models have.
"""

from typing import NamedTuple

# A row is drawn as often as any other. Compilers fuse these, and move them across each other.
LAYERS = (
    "conv2d conv2d conv2d conv1d conv_transpose2d",
    "conv2d linear",
    "linear linear matmul bmm",
    "relu relu hardtanh clamp",
    "relu leaky_relu sigmoid tanh",
    "sigmoid tanh silu gelu hardswish exp abs neg",
    "add sub rsub mul",
    "add mul maximum minimum where",
    "max_pool2d avg_pool2d",
    "softmax log_softmax layer_norm mean sum amax",
    "permute transpose",
    "reshape flatten unsqueeze squeeze expand permute",
    "slice select split chunk unbind",
    "cat stack pad upsample_nearest2d.vec",
)


class Profile(NamedTuple):
    node_counts: tuple[int, ...]
    layer_share: float
    """This share of the nodes is from `LAYERS`. The rest are any op that the back end knows."""
    odd_share: float
    """This share of the arguments is past their usual range. PyTorch rejects many of those."""
    onward_share: float
    """This share of the nodes takes the latest result, and not any other value."""
    dtypes: dict[str, int]
    ranks: dict[int, int]
    writes_outside: bool
    """A node may write to an input or a buffer, and not only to a result."""


ODD = Profile(
    node_counts=(1, 1, 1, 2, 2, 2, 2, 2, 3, 3),
    layer_share=0.25,
    odd_share=0.25,
    onward_share=0.75,
    dtypes={"float32": 78, "bool": 8, "int32": 8, "int8": 2, "int16": 2, "int64": 1, "uint8": 1},
    ranks={0: 1, 1: 4, 2: 7, 3: 7, 4: 13, 5: 2, 6: 1},
    writes_outside=True,
)
MODEL_LIKE = Profile(
    node_counts=(4, 5, 5, 6, 6, 7),
    layer_share=0.9,
    odd_share=0.1,
    onward_share=0.9,
    dtypes={"float32": 1},
    ranks={2: 3, 3: 3, 4: 14},
    writes_outside=False,
)
PROFILES = (ODD, MODEL_LIKE)
