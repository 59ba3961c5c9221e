"""Writes values as C."""

import math
import re
from collections.abc import Iterable, Sequence

from oprig.bundles.vectors import Bundled

FLOATS = {"float32": "float", "float64": "double"}


def comment(lines: Iterable[str]) -> str:
    """None of the lines may be a user's text."""
    return "/*\n" + "".join(f" * {line}\n" for line in lines) + " */"


def tensor_array(name: str, tensor: Bundled, attributes: str) -> str:
    declaration = f"{c_type(tensor)} {name}[{tensor.values.size or 1}] {attributes}"
    return array(declaration, list(_literals(tensor)), max(4, 16 // tensor.values.itemsize))


def array(declaration: str, items: Sequence[str], width: int) -> str:
    """C has no empty arrays."""
    rows = (", ".join(items[start : start + width]) for start in range(0, len(items), width))
    body = "".join(f"    {row},\n" for row in rows) or "    0,\n"
    return f"const {declaration} = {{\n{body}}};"


def c_type(tensor: Bundled) -> str:
    """float16 goes as its bits, as compilers do not agree on a type for it."""
    dtype = tensor.values.dtype
    signed = dtype.kind == "i"
    return FLOATS.get(dtype.name) or f"{'int' if signed else 'uint'}{8 * dtype.itemsize}_t"


def _literals(tensor: Bundled) -> Iterable[str]:
    flat = tensor.values.reshape(-1)
    if flat.dtype.name in FLOATS:
        return (_float(value, "f" if flat.itemsize == 4 else "") for value in flat.tolist())
    if flat.dtype.kind != "i":
        return (f"{value}u" for value in flat.view(f"u{flat.itemsize}").tolist())
    return ("INT64_MIN" if value == -(2**63) else str(value) for value in flat.tolist())


def _float(value: float, suffix: str) -> str:
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else ("-" if value < 0 else "") + "INFINITY"
    # Nine digits tell any two float32 values apart.
    return f"{value:.8e}{suffix}" if suffix else repr(value)


def string(text: str) -> str:
    escaped = re.sub(rb"\W", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'
