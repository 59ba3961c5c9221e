"""A way to draw each operator in Vela's report of what it supports."""

from tools.conformance.tflite.operators import layers, movement, pointwise

OPERATORS = dict(sorted({**layers.OPERATORS, **movement.OPERATORS, **pointwise.OPERATORS}.items()))
