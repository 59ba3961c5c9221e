"""Writes a bundle's program and its first vector as one C header and one C file."""

import re
from collections import Counter
from collections.abc import Iterator
from string import Template

from oprig.bundles.c_text import array, c_type, comment, string, tensor_array
from oprig.bundles.contents import Contents
from oprig.bundles.vectors import Bundled
from oprig.protocol.programs import TITLES
from oprig.reports.programs import describe_port
from oprig.rules.banks import PROGRAM, TABLES

BYTES_PER_LINE = 24
HEADER = Template("""\
${about}
#ifndef ${P}_BUNDLE_H
#define ${P}_BUNDLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

${declarations}

#ifdef __cplusplus
}
#endif
#endif
""")
SOURCE = Template("""\
#include "${p}_bundle.h"

#include <math.h>

/* The Ethos-U driver refuses an address that is not a multiple of 16. */
#define ${P}_ALIGNED __attribute__((aligned(16)))

/* Define this to place the program, as in __attribute__((section("network_model_sec"))). */
#ifndef ${P}_PROGRAM_SECTION
${placement}
#endif

${definitions}
""")
ANY_SECTION = "OPRIG_PROGRAM_SECTION"
ON_CORTEX_M = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
NO_SECTION = (
    "The NPU may not be able to read the program where the linker puts it by default. Define {} as "
    "__attribute__((section(NAME))) with a section in {}, or as nothing if constants lie there."
)


def header(contents: Contents, prefix: str) -> str:
    upper = prefix.upper()
    lines = [
        f"#define {upper}_PROGRAM_SIZE {len(contents.program)}",
        f"extern const uint8_t {prefix}_program[{upper}_PROGRAM_SIZE];",
    ]
    if method := contents.summary.method:
        lines.append(f"#define {upper}_METHOD {string(method)}")
    lines += [f"#define {upper}_{size}" for size in _buffer_sizes(contents)]
    for tensor in contents.vectors[0].tensors:
        lines += ["", *_declare(tensor, prefix)]
    for fed, given in contents.feedback.items():
        lines += [
            f"\n/* After the first frame, input {fed} takes this output of the frame before. */",
            f"#define {upper}_INPUT{fed}_FED_FROM {given}",
        ]
    for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
        lines += [
            f"\n#define {upper}_{side.upper()}_COUNT {len(tensors)}",
            f"extern const void *const {prefix}_{side}s[];",
            f"extern const size_t {prefix}_{side}_sizes[]; /* in bytes */",
        ]
    about = [
        f"A program for {contents.target}, its inputs and its outputs, from `oprig bundle`.",
        "Each tensor is laid out as the program has it in memory.",
        *contents.origin,
    ]
    return HEADER.substitute(about=comment(about), declarations="\n".join(lines), P=upper)


def _buffer_sizes(contents: Contents) -> Iterator[str]:
    sizes, places = Counter[str](), dict[str, str]()
    for part in contents.memory:
        if part.name not in (PROGRAM, TABLES):
            name = "_".join(re.findall(r"[A-Z0-9]+", part.name.upper().replace("'", "")))
            sizes[name] += part.bytes
            places[name] = f"in {TITLES[part.memory]}" + (", estimated" if part.estimated else "")
    if arena := contents.summary.arena_bytes:
        # This includes the interpreter's tables, which the part of that name does not.
        sizes["TENSOR_ARENA"], places["TENSOR_ARENA"] = arena, "all that the interpreter is given"
    yield from (f"{name}_SIZE {size} /* {places[name]} */" for name, size in sizes.items())


def _declare(tensor: Bundled, prefix: str) -> Iterator[str]:
    macro, port = f"#define {prefix.upper()}_{tensor.name.upper()}", tensor.port
    yield f"/* {describe_port(port)} */"
    yield f"{macro}_LENGTH {tensor.values.size}"
    yield f"{macro}_SIZE {tensor.values.nbytes} /* in bytes */"
    if port.scale:
        yield f"{macro}_SCALE {port.scale!r}"
        yield f"{macro}_ZERO_POINT ({port.zero_point})"
    if tensor.rtol:
        yield "/* A board is right if |got - want| <= ATOL + RTOL * |want| */"
        yield f"{macro}_ATOL {tensor.atol!r}"
        yield f"{macro}_RTOL {tensor.rtol!r}"
    yield f"extern const {c_type(tensor)} {prefix}_{tensor.name}[{tensor.values.size or 1}];"


def source(contents: Contents, prefix: str) -> str:
    upper = prefix.upper()
    name = f"uint8_t {prefix}_program[{upper}_PROGRAM_SIZE] {upper}_ALIGNED {upper}_PROGRAM_SECTION"
    parts = [array(name, list(map(str, contents.program)), BYTES_PER_LINE)]
    for tensor in contents.vectors[0].tensors:
        parts.append(tensor_array(f"{prefix}_{tensor.name}", tensor, f"{upper}_ALIGNED"))
    for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
        parts += [
            array(f"void *const {prefix}_{side}s[]", [f"{prefix}_{t.name}" for t in tensors], 4),
            array(f"size_t {prefix}_{side}_sizes[]", [str(t.values.nbytes) for t in tensors], 8),
        ]
    placement = "\n".join(_placement(contents, f"{upper}_PROGRAM_SECTION"))
    return SOURCE.substitute(p=prefix, P=upper, placement=placement, definitions="\n\n".join(parts))


def _placement(contents: Contents, macro: str) -> Iterator[str]:
    """The macro without a prefix places every bundle's program."""
    cases = {}
    if macro != ANY_SECTION:
        cases[f"defined({ANY_SECTION})"] = f"#define {macro} {ANY_SECTION}"
    if contents.section:
        attribute = f'__attribute__((section("{contents.section}")))'
        cases[f"defined(__ELF__) || ({ON_CORTEX_M})"] = f"#define {macro} {attribute}"
    elif contents.has_npu:
        where = "external flash" if contents.is_external else "memory that the NPU can read"
        cases[ON_CORTEX_M] = f'#error "{NO_SECTION.format(macro, where)}"\n#define {macro}'
    for number, (condition, lines) in enumerate(cases.items()):
        yield f"#{'elif' if number else 'if'} {condition}\n{lines}"
    yield f"#else\n#define {macro}\n#endif" if cases else f"#define {macro}"
