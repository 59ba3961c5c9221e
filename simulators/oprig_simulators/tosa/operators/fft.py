"""Executes FFT2D and RFFT2D. Neither direction is normalised."""

import numpy as np

from oprig_simulators.tosa.checks import check_rank, check_shape, error_if
from oprig_simulators.tosa.dtypes import FP32, Array, widen
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator


def fft2d(node: Node, real: Array, imag: Array) -> tuple[Array, Array]:
    _check_input(real)
    check_shape(imag, real.shape, "input_imag")
    x = widen(real) + 1j * widen(imag)
    spectrum = np.fft.ifft2(x, norm="forward") if node.attributes.inverse else np.fft.fft2(x)
    _spread_nan(spectrum, x)
    return spectrum.real, spectrum.imag


def rfft2d(_node: Node, real: Array) -> tuple[Array, Array]:
    _check_input(real)
    spectrum = np.fft.rfft2(widen(real))
    _spread_nan(spectrum, real)
    # At frequency 0 and at half the size every sine is 0, and the specification adds no terms.
    _, height, width = real.shape
    spectrum.imag[:, :: max(height // 2, 1), :: max(width // 2, 1)] = 0
    return spectrum.real, spectrum.imag


def _check_input(x: Array) -> None:
    check_rank(x, 3, "input_real")
    error_if(
        any(size.bit_count() != 1 for size in x.shape[1:]),
        f"height and width must be powers of two, but are {list(x.shape[1:])}",
    )


def _spread_nan(spectrum: Array, x: Array) -> None:
    """The specification's direct sums carry a NaN everywhere, which a fast transform need not.

    An infinity makes each of those sums NaN or else frees it of any error bound, so NaN is right
    there too.
    """
    spectrum[~np.isfinite(x).all(axis=(1, 2))] = complex(np.nan, np.nan)


OPERATORS = {
    "FFT2D": Operator(fft2d, "t t -> t t", [FP32]),
    "RFFT2D": Operator(rfft2d, "t -> t t", [FP32]),
}
