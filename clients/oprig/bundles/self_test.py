"""Writes a bundle's self-test. `self_test.c.in` has its code, and this adds the vectors."""

from collections.abc import Iterator
from importlib.resources import files
from string import Template

from oprig.bundles.c_text import comment, tensor_array
from oprig.bundles.contents import Contents
from oprig.bundles.vectors import Bundled

HEADER = Template("""\
${about}
#ifndef ${P}_SELF_TEST_H
#define ${P}_SELF_TEST_H

#include "${p}_bundle.h"

#ifdef __cplusplus
extern "C" {
#endif

${macros}

/*
 * Runs one inference, and returns 0 if it ran.
 *
 * If `reset` is not 0, it first puts the program's state back to its initial values. It copies
 * ${p}_input_sizes[n] bytes from each inputs[n] into the runtime, runs the program, and copies
 * ${p}_output_sizes[n] bytes from the runtime into each outputs[n].
 */
typedef int (*${p}_inference)(void *context, const void *const inputs[], void *const outputs[],
                              int reset);

/*
 * Runs every vector, and returns how many differ. `context` is handed to `infer`. `print` is given
 * whole lines with their newline, and may be NULL.
 */
int ${p}_self_test(${p}_inference infer, void *context, void (*print)(const char *line));

#ifdef __cplusplus
}
#endif
#endif
""")
FLOAT_KINDS = ("bfloat16", "float16", "float32", "float64")


def header(contents: Contents, prefix: str) -> str:
    upper = prefix.upper()
    about = ["The self-test runs these vectors, in this order:"]
    about += [f"  {n}: {vector.description}" for n, vector in enumerate(contents.vectors)]
    vector_bytes = sum(one.values.nbytes for v in contents.vectors for one in v.tensors)
    buffer_bytes = sum(one.values.nbytes for one in contents.outputs)
    macros = [
        f"#define {upper}_VECTOR_COUNT {len(contents.vectors)}",
        f"#define {upper}_SELF_TEST_VECTOR_BYTES {vector_bytes} /* constants */",
        f"#define {upper}_SELF_TEST_BUFFER_BYTES {buffer_bytes} /* RAM */",
    ]
    text = {"about": comment(about + contents.gaps), "macros": "\n".join(macros)}
    return HEADER.substitute(text, p=prefix, P=upper)


def source(contents: Contents, prefix: str) -> str:
    template = Template(files(__package__).joinpath("self_test.c.in").read_text())
    return template.substitute(p=prefix, P=prefix.upper(), data="\n".join(_data(contents, prefix)))


def _data(contents: Contents, prefix: str) -> Iterator[str]:
    """The first vector's arrays are in the bundle's own C file."""
    section, rows = f"{prefix.upper()}_SELF_TEST", []
    for n, vector in enumerate(contents.vectors):
        stem = f"vector{n}" if n else prefix
        for tensor in vector.tensors if n else ():
            attributes = f"ALIGNED {section}_VECTOR_SECTION"
            yield "static " + tensor_array(f"{stem}_{tensor.name}", tensor, attributes)
        inputs, outputs = (
            ", ".join(f"{stem}_{tensor.name}" for tensor in side) or "NULL"
            for side in (vector.inputs, vector.outputs)
        )
        rows.append(f"{{{int(vector.resets)}, {{{inputs}}}, {{{outputs}}}}}")
    yield _table("const struct vector vectors", rows)
    for n, tensor in enumerate(contents.outputs):
        size = tensor.values.nbytes or 1
        yield f"static uint8_t buffer{n}[{size}] ALIGNED {section}_BUFFER_SECTION;"
    yield _table("void *const buffers", [f"buffer{n}" for n in range(len(contents.outputs))])
    yield _table("const struct output outputs", list(map(_output_row, contents.outputs)))


def _table(declaration: str, rows: list[str]) -> str:
    body = "".join(f"    {row},\n" for row in rows)
    return f"static {declaration}[] = {{\n{body}}};"


def _output_row(tensor: Bundled) -> str:
    values, dtype = tensor.values, tensor.port.dtype
    kind = dtype if dtype in FLOAT_KINDS else "signed" if values.dtype.kind == "i" else "unsigned"
    sizes = f"{values.itemsize}, {values.size}"
    return f"{{KIND_{kind.upper()}, {sizes}, {tensor.atol!r}, {tensor.rtol!r}}}"
