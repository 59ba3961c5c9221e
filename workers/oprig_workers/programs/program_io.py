"""Converts a job's tensors for a program, which may take integers or another layout."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oprig.job.programs import Format
from oprig.job.tensor import Tensor
from oprig.protocol.programs import PortSummary
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.programs.program import Port
from oprig_workers.tensors.arrays import Array, described

QUANTIZED = ("int8", "uint8", "int16")


class InputSpan(NamedTuple):
    """Random values are drawn from this part of a quantized input's range."""

    share: float
    about_zero: bool = True
    """If false, it lies about the middle of the range, as the pixels of a grey picture do."""

    def of(self, qparams: QuantParams) -> tuple[float, float]:
        centre = qparams.zero_point if self.about_zero else (qparams.minimum + qparams.maximum) / 2
        low, high = (
            centre + self.share * (end - centre) for end in (qparams.minimum, qparams.maximum)
        )
        return low, high


WHOLE = InputSpan(1)
SPANS = [
    WHOLE,
    *(InputSpan(4.0**-n, about_zero) for n in (1, 2, 3) for about_zero in (True, False)),
]
"""The widest comes first."""


def _ties_away(values: Array) -> Array:
    return np.asarray(np.trunc(values.astype(np.float64) + np.copysign(0.5, values)))


# How each runtime's own kernel finds the LSBs of float32 values.
TO_LSBS: dict[Format, Callable[[Array, float], Array]] = {
    "pte": lambda values, scale: np.rint(values * np.float32(1 / scale)),
    "tflite": lambda values, scale: _ties_away(values / np.float32(scale)),
}


def feed(ports: Sequence[Port], inputs: Sequence[Array], kind: Format) -> list[Array]:
    lsbs = TO_LSBS[kind]
    return [
        port.qparams.quantize(array, port.dtype, lsbs)
        if port.qparams and _is_float(array)
        else array
        for port, array in zip(ports, inputs, strict=True)
    ]


def misfit(ports: Sequence[Port], inputs: Sequence[Array]) -> str | None:
    if len(ports) != len(inputs):
        listed = ", ".join(map(str, ports))
        return (
            f"the program takes {len(ports)} tensors ({listed}), but the job feeds it {len(inputs)}"
        )
    for index, (port, array) in enumerate(zip(ports, inputs, strict=True)):
        convertible = port.qparams and _is_float(array)
        if not (port.takes(array.shape) and (array.dtype == port.dtype or convertible)):
            said = f"the program's input {index} is {port}, but the job's is {described(array)}"
            return said + _hint(port, array)
    return None


def _hint(port: Port, array: Array) -> str:
    shape = array.shape
    if port.takes(shape):
        unscaled = port.dtype.name in QUANTIZED and _is_float(array)
        return "; the program stores no scale for it, so quantize it yourself" if unscaled else ""
    if len(shape) == 4 and (shape[0], shape[3], *shape[1:3]) == port.shape:
        return "; it wants the channels second, so give x.transpose(0, 3, 1, 2)"
    if len(shape) == 4 and (shape[0], *shape[2:], shape[1]) == port.shape:
        return "; it wants the channels last, so give x.transpose(0, 2, 3, 1)"
    return "; it lacks the axis of the batch, so give x[None]" if (1, *shape) == port.shape else ""


def conversions(ports: Sequence[Port], tensors: Sequence[Tensor]) -> Iterator[str]:
    """Says what is done to each input. Firmware has to do the same."""
    for index, (port, tensor) in enumerate(zip(ports, tensors, strict=False)):
        if port.qparams and "float" in tensor.element_type:
            yield f"Input {index} was quantized to {port.dtype}, with {_numbers(port.qparams)}."
        given, wanted = tensor.layout or "contiguous", summarize_port(port).layout
        if given != wanted:
            order = f"the dim order {list(port.dim_order)}" if wanted == "other" else wanted
            yield (
                f"The program wants input {index} {order}, and it was given {given}, so it was "
                "reordered in memory. Its shape and its values are the same."
            ).replace("channels_last", "channels-last")


def reading(index: int, qparams: QuantParams) -> str:
    return f"Output {index} is in integers, and was read as floats with {_numbers(qparams)}."


def _numbers(qparams: QuantParams) -> str:
    return f"the scale {qparams.scale:.9g} and the zero point {qparams.zero_point}"


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def random_input(port: Port, quantization: QuantParams | None, span: InputSpan = WHOLE) -> Tensor:
    """`quantization` says how the program quantizes a float input."""
    source: dict[str, Any] = {"normal": [0, span.share]}
    if port.dtype.kind == "b":
        source = {"bernoulli": 0.5}
    elif port.dtype.name in QUANTIZED:
        low, high = span.of(port.qparams or QuantParams.of_dtype(port.dtype))
        source = {"randint": [round(low), round(high) + 1]}
    elif port.dtype.kind in "iu":
        # Wider integers are mostly indices.
        source = {"randint": [0, 2]}
    elif quantization:
        source = {
            "uniform": [
                (end - quantization.zero_point) * quantization.scale
                for end in span.of(quantization)
            ]
        }
    layout = {"layout": "channels_last"} if summarize_port(port).layout == "channels_last" else {}
    return Tensor.parse({"shape": list(port.shape), "dtype": port.dtype.name} | source | layout)


def summarize_port(port: Port) -> PortSummary:
    rank, qparams = len(port.shape), port.qparams
    layouts: dict[tuple[int, ...], Any] = {tuple(range(rank)): "contiguous"}
    layouts |= {(0, *range(2, rank), 1): "channels_last"} if rank in (4, 5) else {}
    return PortSummary(
        dtype=port.dtype.name,
        shape=list(port.shape),
        layout=layouts.get(port.dim_order, "other"),
        dim_order=list(port.dim_order),
        scale=qparams.scale if qparams else None,
        zero_point=qparams.zero_point if qparams else None,
    )
