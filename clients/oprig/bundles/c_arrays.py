"""Writes a bundle as one C header and one C file."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from oprig.bundles.contents import Bundled, Contents
from oprig.reports.programs import describe_port

STEM = "oprig_bundle"
FLOATS = {"float32": "float", "float64": "double"}
BYTES_PER_LINE = 24
HEADER = """\
/*
{about}
 */
#ifndef OPRIG_BUNDLE_H
#define OPRIG_BUNDLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif
#endif
"""
SOURCE = """\
#include "{stem}.h"

#include <math.h>

/* The Ethos-U driver refuses an address that is not a multiple of 16. */
#define OPRIG_ALIGNED __attribute__((aligned(16)))
/* Define this to place the program, as in __attribute__((section("network_model_sec"))). */
#ifndef OPRIG_PROGRAM_SECTION
#define OPRIG_PROGRAM_SECTION
#endif

{definitions}
"""


def header(contents: Contents) -> str:
    lines = [
        f"#define OPRIG_PROGRAM_SIZE {len(contents.program)}",
        "extern const uint8_t oprig_program[OPRIG_PROGRAM_SIZE];",
    ]
    if method := contents.summary.method:
        lines.append(f"#define OPRIG_METHOD {_string(method)}")
    if arena := contents.summary.arena_bytes:
        lines.append(f"#define OPRIG_TENSOR_ARENA_SIZE {arena} /* an estimate */")
    for tensor in contents.tensors:
        lines += ["", *_declare(tensor)]
    for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
        lines += [
            f"\n#define OPRIG_{side.upper()}_COUNT {len(tensors)}",
            f"extern const void *const oprig_{side}s[];",
            f"extern const size_t oprig_{side}_sizes[]; /* in bytes */",
        ]
    about = [
        f"A program for {contents.target}, its inputs and its outputs, from `oprig bundle`.",
        "Each tensor is laid out as the program has it in memory.",
        *contents.origin,
    ]
    comment = "\n".join(f" * {sentence}" for sentence in about)
    return HEADER.format(about=comment, declarations="\n".join(lines))


def _declare(tensor: Bundled) -> Iterator[str]:
    macro, port = f"#define OPRIG_{tensor.name.upper()}", tensor.port
    yield f"/* {describe_port(port)} */"
    yield f"{macro}_LENGTH {tensor.values.size}"
    if port.scale:
        yield f"{macro}_SCALE {port.scale!r}"
        yield f"{macro}_ZERO_POINT ({port.zero_point})"
    if tensor.bounds and tensor.values.dtype.kind == "f":
        atol, rtol, qtol, scale = tensor.bounds
        yield "/* The job's tolerance: |got - want| <= ATOL + RTOL * |want| */"
        yield f"{macro}_ATOL {atol + qtol * (scale or 0.0)!r}"
        yield f"{macro}_RTOL {rtol!r}"
    yield f"extern const {_type(tensor)} oprig_{tensor.name}[{tensor.values.size or 1}];"


def source(contents: Contents) -> str:
    name = "uint8_t oprig_program[OPRIG_PROGRAM_SIZE] OPRIG_ALIGNED OPRIG_PROGRAM_SECTION"
    parts = [_array(name, list(map(str, contents.program)), BYTES_PER_LINE)]
    for tensor in contents.tensors:
        name = f"{_type(tensor)} oprig_{tensor.name}[{tensor.values.size or 1}] OPRIG_ALIGNED"
        parts.append(_array(name, list(_literals(tensor)), max(4, 16 // tensor.values.itemsize)))
    for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
        parts += [
            _array(f"void *const oprig_{side}s[]", [f"oprig_{t.name}" for t in tensors], 4),
            _array(f"size_t oprig_{side}_sizes[]", [str(t.values.nbytes) for t in tensors], 8),
        ]
    return SOURCE.format(stem=STEM, definitions="\n\n".join(parts))


def _array(declaration: str, items: Sequence[str], width: int) -> str:
    """C has no empty arrays."""
    rows = (", ".join(items[start : start + width]) for start in range(0, len(items), width))
    body = "".join(f"    {row},\n" for row in rows) or "    0,\n"
    return f"const {declaration} = {{\n{body}}};"


def _type(tensor: Bundled) -> str:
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


def _string(text: str) -> str:
    escaped = re.sub(rb"\W", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'
