"""Rescales that leave next to nothing of a tensor. They show in the file, whatever the inputs."""

from collections.abc import Iterator

from oprig.protocol.findings import Finding
from oprig_workers.judging.grid import Grid
from oprig_workers.tflite.model import Model, Tensor

# These give their inputs' values again, on their output's scale.
RESCALES = ("QUANTIZE", "CONCATENATION", "PACK")
# Values that are spread over fewer steps lose about as much as the default `frobenius` allows.
FEWEST_STEPS = 4
# A converter gives so narrow a range to a tensor that was always zero, such as a first state.
ALWAYS_ZERO = 1e-5


def collapses(model: Model) -> Iterator[Finding]:
    through_floats = {
        op.outputs[0]: op.fed[0] for op in model.ops if op.name == "DEQUANTIZE" and op.fed
    }
    for op in model.ops:
        onto = op.outputs[0].grid if op.name in RESCALES and op.outputs else None
        for tensor in op.fed if onto else ():
            if onto and (said := _describe(through_floats.get(tensor, tensor), onto)):
                yield Finding.of("collapse", f"a {op.name} collapses {said}")


def _describe(tensor: Tensor, onto: Grid) -> str | None:
    if (grid := tensor.grid) is None:
        return None
    span = grid.highest - grid.lowest
    if span < ALWAYS_ZERO or span >= FEWEST_STEPS * onto.scale:
        return None
    return (
        f"{tensor}: its whole range, {grid.lowest:.3g} to {grid.highest:.3g}, is "
        f"{span / onto.scale:.2g} steps of the new scale, {onto.scale:.3g}. Return such values "
        "apart from the larger ones that they are joined to, or scale those down"
    )
