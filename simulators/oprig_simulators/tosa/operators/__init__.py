"""Lists by name every operator that maps tensors to tensors. Each family keeps its own table."""

from oprig_simulators.tosa.operators import (
    binary,
    cast,
    convolution,
    data_layout,
    fft,
    matmul,
    pooling,
    reduction,
    rescale,
    resize,
    scatter_gather,
    unary,
)
from oprig_simulators.tosa.operators.definition import Operator

OPERATORS: dict[str, Operator] = {
    **binary.OPERATORS,
    **cast.OPERATORS,
    **convolution.OPERATORS,
    **data_layout.OPERATORS,
    **fft.OPERATORS,
    **matmul.OPERATORS,
    **pooling.OPERATORS,
    **reduction.OPERATORS,
    **rescale.OPERATORS,
    **resize.OPERATORS,
    **scatter_gather.OPERATORS,
    **unary.OPERATORS,
}
