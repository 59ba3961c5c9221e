"""Lists the element types that a job can name, under PyTorch's names."""

from typing import Any, NamedTuple

from oprig.spelling import unknown


class DType(NamedTuple):
    size: int
    integers: range | None = None


DTYPES = {
    "float32": DType(4),
    "float16": DType(2),
    "bfloat16": DType(2),
    "float64": DType(8),
    "float8_e4m3fn": DType(1),
    "float8_e5m2": DType(1),
    "complex64": DType(8),
    "bool": DType(1, range(2)),
    "uint8": DType(1, range(2**8)),
    "uint16": DType(2, range(2**16)),
    "int8": DType(1, range(-(2**7), 2**7)),
    "int16": DType(2, range(-(2**15), 2**15)),
    "int32": DType(4, range(-(2**31), 2**31)),
    "int64": DType(8, range(-(2**63), 2**63)),
}

ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}


def read_dtype(name: Any) -> str:
    """Returns the canonical name for `float32`, `torch.float32`, `float` and the like."""
    plain = str(name).lower().removeprefix("torch.")
    plain = ALIASES.get(plain, plain)
    if plain not in DTYPES:
        raise ValueError(unknown("dtype", name, DTYPES))
    return plain
