"""Writes a finished job as files for firmware."""

import re

from oprig.bundles import c_arrays, kernels, self_test
from oprig.bundles.bpte import bundled_program
from oprig.bundles.contents import Contents

DEFAULT_PREFIX = "oprig"


def bundle_files(contents: Contents, prefix: str = DEFAULT_PREFIX) -> dict[str, bytes]:
    summary = contents.summary
    texts = {
        "bundle.h": c_arrays.header(contents, prefix),
        "bundle.c": c_arrays.source(contents, prefix),
        "self_test.h": self_test.header(contents, prefix),
        "self_test.c": self_test.source(contents, prefix),
    }
    raw = {f"program.{summary.format}": contents.program}
    if summary.format == "pte":
        texts["kernels.cmake"] = kernels.kernel_selection(summary, prefix)
        raw["program.bpte"] = bundled_program(contents)
    else:
        texts["op_resolver.h"] = kernels.op_resolver(summary, prefix)
    raw |= {f"{one.name}.bin": one.values.tobytes() for one in contents.vectors[0].tensors}
    files = {f"{prefix}_{name}": text.encode() for name, text in texts.items()}
    return files | {_raw_stem(prefix) + name: data for name, data in raw.items()}


def is_own_file(name: str, prefix: str) -> bool:
    """Says whether some bundles with this prefix have such a file, and others do not."""
    raw = rf"{_raw_stem(prefix)}(program\.(b?pte|tflite)|(input|output)\d+\.bin)"
    return bool(re.fullmatch(rf"{raw}|{prefix}_(kernels\.cmake|op_resolver\.h)", name))


def _raw_stem(prefix: str) -> str:
    return "" if prefix == DEFAULT_PREFIX else f"{prefix}_"
