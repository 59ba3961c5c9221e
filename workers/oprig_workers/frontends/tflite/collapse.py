"""Finds rescales that leave next to nothing of a tensor. They show in the file itself."""

import math
from collections.abc import Iterator
from itertools import product

from oprig.protocol.findings import Finding
from oprig_workers.frontends.tflite.model import Op, TfliteModel, TfliteTensor

# These give their inputs' values again, on their output's scale.
RESCALES = ("QUANTIZE", "CONCATENATION", "PACK")
# Values that are spread over fewer LSBs lose about as much as the default `frobenius` allows.
FEWEST_LSBS = 4
# A converter gives so narrow a range to a tensor that was always zero, such as a first state.
ALWAYS_ZERO = 1e-5


def collapses(model: TfliteModel) -> Iterator[Finding]:
    through_floats = {
        op.outputs[0]: op.fed[0] for op in model.ops if op.name == "DEQUANTIZE" and op.fed
    }
    for op in model.ops:
        if op.outputs and (onto := op.outputs[0].qparams):
            for what, low, high in _ranges(op, through_floats):
                if ALWAYS_ZERO <= high - low < FEWEST_LSBS * onto.scale:
                    yield Finding.of(
                        "collapse",
                        f"a {op.name} collapses {what}: its whole range, {low:.3g} to {high:.3g}, "
                        f"is {(high - low) / onto.scale:.2g} LSBs of the new scale, "
                        f"{onto.scale:.3g}. Return such values apart from the larger ones that "
                        "they are joined to, or scale those down",
                    )


def _ranges(
    op: Op, through_floats: dict[TfliteTensor, TfliteTensor]
) -> Iterator[tuple[str, float, float]]:
    """Yields what the op puts on its output's scale, with the widest range that this can have."""
    for tensor in op.fed if op.name in RESCALES else ():
        source = through_floats.get(tensor, tensor)
        if source.qparams:
            yield str(source), source.qparams.lowest, source.qparams.highest
    if op.name == "MUL":
        factors = [one.qparams for one in op.inputs if one and one.qparams]
        limits = [math.prod(pair) for pair in product(*((q.lowest, q.highest) for q in factors))]
        yield f"its product, {op.outputs[0]}", min(limits), max(limits)
