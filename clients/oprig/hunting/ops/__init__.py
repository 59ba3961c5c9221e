"""The ops that a hunt draws from, each with a way to draw arguments that fit a value."""

from oprig.hunting.ops import layers, movement, pointwise, reductions
from oprig.hunting.sketch import Op

OPS: tuple[Op, ...] = (*pointwise.OPS, *movement.OPS, *layers.OPS, *reductions.OPS)
